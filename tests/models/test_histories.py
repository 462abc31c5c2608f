"""A history is valid with every provider API, and signatures are sent only where they are valid."""

import json
import random
from copy import replace
from itertools import chain, pairwise

import pytest
from pydantic import BaseModel

from tests.models.oracles import validate_body
from tests.models.provider import MODEL_CLASSES, SIMPLE_REQUEST, build_error_response, build_stream
from viewfinder import Agent, Document, Image, Message, ToolCall, ToolSpec
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from viewfinder.stores import MemoryStore, SQLiteStore

CALL_IDS = ["call_0", "toolu_01AbC", "x" * 43, "y" * 200, "functions.find:0", "naïve id|1"]
TOOL_NAMES = ["find", "docs.find", "docs_find", "9 lives", "n" * 100]
TEXTS = ["", " \n", "Hello", 'a "quoted" \\', "snow ☃ \u2028 \x00", "\ud83d", '"}']
MEDIA = [
    Image(b"png", "image/png"),
    Document(b"pdf", "application/pdf"),
    Document(b"", name="a.txt"),
]
SIGNATURE = "c2lnbmVk"
CLOSING_CHARACTERS = b'"]}'


def generate_content(rng):
    return rng.choices(TEXTS * 3 + MEDIA, k=rng.randint(0, 3))


async def generate_reply(provider, rng):
    """Return a random assistant message, from one of the provider APIs or with no origin."""
    model_class = rng.choice([*MODEL_CLASSES, None])
    if model_class is None:
        calls = [
            ToolCall(
                id=rng.choice(CALL_IDS),
                name=rng.choice(TOOL_NAMES),
                invalid=rng.choice([None, '{"a']),
            )
            for _ in range(rng.randint(0, 3))
        ]
        return Message.of("assistant", [rng.choice(TEXTS), *calls])
    call = rng.choice([None, (rng.choice(CALL_IDS), rng.choice(TOOL_NAMES), '{"a": 1}')])
    texts = rng.choices(TEXTS, k=rng.randint(0, 2))
    stream = build_stream(model_class, *texts, call=call, signature=SIGNATURE)
    reply = await provider.create_model(model_class, stream).generate("Hi")
    return replace(reply.message, stale=rng.random() < 0.3)


async def generate_turns(provider, rng):
    """Return random turns, which alternate between input messages and a reply with its results."""
    turns = []
    for _ in range(rng.randint(1, 6)):
        roles = rng.choices(["user", "event", "context"], k=rng.randint(0, 3))
        turns.append([Message.of(role, generate_content(rng)) for role in roles])
        reply = await generate_reply(provider, rng)
        results = [
            Message.of("tool", generate_content(rng), call_id=call.id) for call in reply.tool_calls
        ]
        turns.append([reply, *results])
    return turns


@pytest.mark.parametrize("seed", range(60))
async def test_random_history_is_valid_for_every_api(provider, seed):
    turns = await generate_turns(provider, random.Random(seed))
    history = list(chain.from_iterable(turns))
    history_prefix = list(chain.from_iterable(turns[:-2]))
    tools = [ToolSpec(name, "A tool.", {"type": "object", "properties": {}}) for name in TOOL_NAMES]
    for model_class in MODEL_CLASSES:
        model = provider.create_model(model_class)
        await model.generate(history_prefix, system="S", tools=tools)
        prefix_call_ids = validate_body(model_class, provider.last_body)

        await model.generate(history, system="S", tools=tools)
        call_ids = validate_body(model_class, provider.last_body)
        assert len(call_ids) == sum(len(message.tool_calls) for message in history)
        assert call_ids[: len(prefix_call_ids)] == prefix_call_ids

        uncached_history = [replace(message) for message in history]  # Copies cache no encoding.
        await model.generate(uncached_history, system="S", tools=tools)
        assert provider.raw_bodies[-1] == provider.raw_bodies[-2]


async def test_body_method_returns_the_bytes_that_a_call_sends(provider, model_class):
    model = provider.create_model(model_class, seed=None, max_tokens=9)
    await model.generate("Hi")
    assert model.body(SIMPLE_REQUEST) == provider.raw_bodies[0]


async def test_appending_messages_preserves_the_body_prefix(provider, model_class):
    context = Message.of("context", "<list/>")
    call = Message("assistant", (ToolCall("c", "find"),))
    result = Message.of("tool", "found", call_id="c")
    additions = [
        [context, Message.of("user", "Hi")],
        [call, result],
        [context],
        [call, result],
        [Message.of("user", "Stop")],
        [Message.of("user", "Now")],
    ]
    model = provider.create_model(model_class)
    history = []
    for messages in additions:
        history += messages
        await model.generate(history, tools=[ToolSpec("find", "", {})])
    for previous_body, body in pairwise(provider.raw_bodies):
        assert body.startswith(previous_body.rstrip(CLOSING_CHARACTERS))


async def create_signed_exchange(provider, model_class):
    """Return a signed reply with a tool call, and the result of that call."""
    stream = build_stream(model_class, call=("c1", "find", "{}"), signature=SIGNATURE)
    reply = await provider.create_model(model_class, stream).generate("Hi")
    return reply.message, Message.of("tool", "found", call_id="c1")


async def is_signature_sent(provider, model_class, *messages, **options):
    await provider.create_model(model_class, **options).generate(["Hi", *messages])
    validate_body(model_class, provider.last_body)
    return SIGNATURE.encode() in provider.raw_bodies[-1]


async def test_signature_is_sent_only_to_its_origin(provider, model_class):
    exchange = await create_signed_exchange(provider, model_class)
    for target_class in MODEL_CLASSES:
        is_sent = await is_signature_sent(provider, target_class, *exchange)
        assert is_sent == (target_class is model_class)
    assert not await is_signature_sent(provider, model_class, *exchange, name="another-model")


async def test_stale_reasoning_is_omitted_except_for_gemini(provider, model_class):
    reply, result = await create_signed_exchange(provider, model_class)
    is_sent = await is_signature_sent(provider, model_class, replace(reply, stale=True), result)
    assert is_sent == (model_class is Gemini)
    # The Responses API rejects an item id without its reasoning.
    assert b"fc_1" not in provider.raw_bodies[-1]


@pytest.mark.parametrize("model_class", [OpenAIResponses, Anthropic])
async def test_reasoning_without_a_following_part_is_omitted(provider, model_class):
    reply, _ = await create_signed_exchange(provider, model_class)
    reasoning_only_reply = replace(reply, parts=reply.parts[:1])
    assert not await is_signature_sent(provider, model_class, reasoning_only_reply, "Next")


async def test_request_is_retried_without_a_rejected_signature(provider, model_class):
    exchange = await create_signed_exchange(provider, model_class)
    rejection = build_error_response(400, "Invalid `signature` in `thinking` block.")
    model = provider.create_model(model_class, rejection, build_stream(model_class, "OK."))
    reply = await model.generate(["Hi", *exchange])
    assert reply.text == "OK."
    assert [SIGNATURE.encode() in body for body in provider.raw_bodies[1:]] == [True, False]


def find_item() -> str:
    """Find the item."""
    return "found"


async def test_signature_is_restored_from_the_store(provider, model_class, tmp_path):
    call_stream = build_stream(model_class, call=("c1", "find_item", "{}"), signature=SIGNATURE)
    for script in ([call_stream, build_stream(model_class, "Done.")], []):
        model = provider.create_model(model_class, *script)
        store = SQLiteStore(tmp_path / "log.db")
        async with Agent(model=model, tools=[find_item], store=store) as agent:
            await agent.conversation("c").send("Go")
    validate_body(model_class, provider.last_body)
    _, body_before_restart, body_after_restart = provider.raw_bodies
    assert SIGNATURE.encode() in body_before_restart
    assert body_after_restart.startswith(body_before_restart.rstrip(CLOSING_CHARACTERS))


async def test_conversation_can_switch_apis_between_runs(provider, tmp_path):
    for run_count, model_class in enumerate([*MODEL_CLASSES, OpenAIChat], start=1):
        call = ("call_0", "find_item", "{}")
        call_stream = build_stream(model_class, call=call, signature=SIGNATURE)
        model = provider.create_model(model_class, call_stream, build_stream(model_class, "Done."))
        store = SQLiteStore(tmp_path / "log.db")
        async with Agent(model=model, tools=[find_item], store=store) as agent:
            assert (await agent.conversation("c").send("Go")).text == "Done."
        assert len(validate_body(model_class, provider.last_body)) == run_count
        assert json.dumps(provider.last_body).count("found") == run_count


async def test_prefix_change_omits_earlier_thinking_but_not_later_thinking(provider):
    runs = [("Be brief.", "b2xk"), ("Be kind.", "bmV3"), ("Be kind.", "bGFzdA==")]
    store = MemoryStore()
    for instructions, signature in runs:
        stream = build_stream(Anthropic, "OK.", signature=signature)
        model = provider.create_model(Anthropic, stream)
        async with Agent(model=model, instructions=instructions, store=store) as agent:
            await agent.conversation("c").send("Go")
    assert [b"b2xk" in body for body in provider.raw_bodies] == [False, False, False]
    assert b"bmV3" in provider.raw_bodies[2]


class SearchResult(BaseModel):
    count: int


async def test_run_can_have_both_tools_and_typed_output(provider, model_class):
    call_stream = build_stream(model_class, call=("c1", "find_item", ""), signature=SIGNATURE)
    answer_stream = build_stream(model_class, '{"count"', ": 1}")
    model = provider.create_model(model_class, call_stream, answer_stream)
    async with Agent(model=model, tools=[find_item]) as agent:
        assert await agent.task("Go", schema=SearchResult) == SearchResult(count=1)
    assert len(validate_body(model_class, provider.last_body)) == 1
