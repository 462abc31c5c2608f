"""The dialects of servers that implement Chat Completions."""

from itertools import batched

import pytest

from tests.models.provider import (
    DONE_EVENT,
    SIMPLE_REQUEST,
    build_call_chunk,
    build_chunk,
    build_error_response,
    build_stream,
    complete_with_events,
)
from viewfinder import (
    Audio,
    Document,
    Image,
    Message,
    ModelError,
    Reasoning,
    Request,
    ToolCall,
    ToolSpec,
    Usage,
    UsageError,
)
from viewfinder.models import OpenAIChat

OK_STREAM = build_stream(OpenAIChat, "OK.")
CALL_MESSAGE = Message("assistant", (ToolCall("call_1", "find"),))
RESULT_MESSAGE = Message.of("tool", "found", call_id="call_1")


async def read_reply(provider, *chunks):
    return await provider.create_model(OpenAIChat, [*chunks, DONE_EVENT]).generate("Hi")


def list_roles_and_contents(body):
    return [(message["role"], message["content"]) for message in body["messages"]]


@pytest.mark.parametrize(
    "chunks",
    [
        [
            build_call_chunk("a", "f", '{"n":1}', index=0),
            build_call_chunk("b", "f", '{"n":2}', index=0),
        ],
        [
            build_call_chunk("a", "f", '{"n":'),
            build_call_chunk("", "", "1}"),
            build_call_chunk("b", "f", '{"n":2}'),
        ],
        [
            build_call_chunk("", "f", '{"n":1}', index=0),
            build_call_chunk("", "f", '{"n":2}', index=0),
        ],
        [
            build_call_chunk("a", "f", '{"n":1}', index=0),
            build_call_chunk("a", "f", {"n": 2}, index=1),
        ],
        [
            build_call_chunk("a", "f", '{"n":', index=0),
            build_call_chunk("b", "f", '{"n":', index=1),
            build_call_chunk("a", "f", "1}", index=0),
            build_call_chunk(None, None, "2}", index=1),
        ],
    ],
    ids=["same index", "no index", "no ids", "same id", "interleaved"],
)
async def test_deltas_of_two_tool_calls_are_not_merged(provider, chunks):
    reply = await read_reply(provider, {"choices": []}, *chunks)  # No finish reason, as Snowflake.
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    assert calls == [("f", {"n": 1}), ("f", {"n": 2})]
    assert len({call.id for call in reply.tool_calls} - {""}) == 2
    assert reply.stop == "tool_calls"


async def test_tool_call_truncated_before_its_arguments_is_dropped(provider):
    call_chunk = build_call_chunk("a", "delete_all", "", index=0)
    reply = await read_reply(provider, call_chunk, build_chunk("length"))
    assert (reply.stop, reply.tool_calls) == ("length", [])


async def test_refusal_delta_sets_the_stop_reason(provider):
    reply = await read_reply(provider, build_chunk(refusal="I cannot."), build_chunk("stop"))
    assert (reply.stop, reply.text) == ("refusal", "I cannot.")


@pytest.mark.parametrize("delta_length", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "expected_reasoning", "expected_text"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", "a < b", "Yes <think>"),
        ("  <thin ice", "", "  <thin ice"),
        ("<", "", "<"),
    ],
)
async def test_leading_think_element_is_parsed_as_reasoning(
    provider, delta_length, content, expected_reasoning, expected_text
):
    deltas = map("".join, batched(content, delta_length, strict=False))
    chunks = [build_chunk(content=delta) for delta in deltas]
    reply = await read_reply(provider, *chunks, build_chunk("stop"))
    reasoning = "".join(part.text for part in reply.message.parts if isinstance(part, Reasoning))
    assert (reasoning, reply.text) == (expected_reasoning, expected_text)


async def test_usage_is_read_from_the_x_groq_field(provider):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    reply = await read_reply(provider, build_chunk("stop") | {"x_groq": {"usage": usage}})
    assert reply.usage == Usage(9, 2, cache_read_tokens=4)


async def test_tool_call_that_groq_rejects_is_recovered_from_the_error(provider):
    rejections = [
        build_error_response(400, code="tool_use_failed", failed_generation=generated_text)
        for generated_text in ('{"name":"f","arguments":{"x":1}}', "<f x>")
    ]
    model = provider.create_model(OpenAIChat, *rejections)
    (call,) = (await model.generate("Hi")).tool_calls
    assert (call.name, call.arguments) == ("f", {"x": 1})
    assert "<f x>" in (await model.generate("Hi")).tool_calls[0].invalid


async def test_deepseek_receives_reasoning_content_with_every_reply(provider):
    stream = [
        build_chunk(reasoning_content="Hm."),
        *build_stream(OpenAIChat, call=("call_1", "find", "{}")),
    ]
    model = provider.create_model(OpenAIChat, stream, OK_STREAM, name="deepseek-reasoner")
    reply = await model.generate("Hi")
    other_reply = Message.of("assistant", "Done.")
    await model.generate(["Hi", reply.message, RESULT_MESSAGE, other_reply, "More"])
    sent_reasoning = [
        message["reasoning_content"]
        for message in provider.last_body["messages"]
        if message["role"] == "assistant"
    ]
    assert sent_reasoning == ["Hm.", ""]


async def test_signed_reasoning_deltas_are_sent_back_as_one_block(provider):
    block = {"type": "reasoning.text", "index": 0}
    extra_content = {"google": {"thought_signature": "g"}}
    stream = [
        build_chunk(reasoning="A", reasoning_details=[block | {"text": "A"}]),
        build_chunk(reasoning="B", reasoning_details=[block | {"text": "B"}]),
        build_chunk(reasoning_details=[block | {"signature": "s"}]),
        build_call_chunk("call_1", "find", "{}", extra_content=extra_content),
        DONE_EVENT,
    ]
    model = provider.create_model(OpenAIChat, stream, OK_STREAM)
    reply = await model.generate("Hi")
    await model.generate(["Hi", reply.message, RESULT_MESSAGE])
    sent_reply = provider.last_body["messages"][1]
    assert sent_reply["reasoning_details"] == [block | {"text": "AB", "signature": "s"}]
    assert sent_reply["tool_calls"][0]["extra_content"] == extra_content


async def test_context_is_merged_into_adjacent_messages(provider):
    context = Message.of("context", "<list/>")
    event = Message.of("event", "Paid")
    history = [context, event, "Hi", CALL_MESSAGE, RESULT_MESSAGE, context, context]
    await provider.create_model(OpenAIChat).generate(history, system="Be brief.")
    assert list_roles_and_contents(provider.last_body) == [
        ("system", "Be brief."),
        ("user", "<list/>\n\n[Event] Paid\n\nHi"),
        ("assistant", None),
        ("tool", "found\n\n<list/>\n\n<list/>"),
    ]


async def test_context_is_a_separate_exchange_for_a_small_model(provider):
    context = Message.of("context", "<list/>")
    await provider.create_model(OpenAIChat, name="granite").generate([context, context, "Hi"])
    assert list_roles_and_contents(provider.last_body) == [
        ("user", "[Background from the application, not a request]\n\n<list/>\n\n<list/>"),
        ("assistant", "Understood. How can I help?"),
        ("user", "Hi"),
    ]


async def test_context_is_merged_into_a_message_with_an_image(provider):
    history = [Message.of("context", "<list/>"), Image("https://example.com/a.png"), "What?"]
    await provider.create_model(OpenAIChat).generate(history)
    (message,) = provider.last_body["messages"]
    assert [block.get("text") for block in message["content"]] == ["<list/>", None, "What?"]


async def test_mistral_receives_short_call_ids_and_no_user_message_after_a_result(provider):
    model = provider.create_model(OpenAIChat, provider="mistral")
    await model.generate(["Hi", CALL_MESSAGE, RESULT_MESSAGE, "Stop"])
    messages = provider.last_body["messages"]
    roles = [message["role"] for message in messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
    call_id = messages[1]["tool_calls"][0]["id"]
    assert len(call_id) == 9
    assert call_id.isalnum()
    assert messages[2]["tool_call_id"] == call_id


async def test_mistral_receives_its_own_media_blocks_and_top_k(provider):
    files = [Document(b"%PDF", "application/pdf"), Audio(b"wav", "audio/wav")]
    model = provider.create_model(OpenAIChat, provider="mistral", top_k=5)
    await model.generate(Message.of("user", files))
    assert provider.last_body["top_k"] == 5
    assert provider.last_body["messages"][0]["content"] == [
        {"type": "document_url", "document_url": "data:application/pdf;base64,JVBERg=="},
        {"type": "input_audio", "input_audio": "d2F2"},
    ]


@pytest.mark.parametrize(
    ("model_name", "expected_format"),
    [("llama-3.3-70b-versatile", "json_object"), ("openai/gpt-oss-120b", "json_schema")],
)
async def test_groq_receives_a_schema_only_for_models_that_support_one(
    provider, model_name, expected_format
):
    schema = {"type": "object", "properties": {"age": {"type": "integer"}}}
    model = provider.create_model(OpenAIChat, name=model_name, provider="groq")
    await complete_with_events(model, Request(SIMPLE_REQUEST.messages, output=schema))
    assert provider.last_body["response_format"]["type"] == expected_format
    assert '"age"' in provider.last_body["messages"][0]["content"]


async def test_reasoning_none_disables_deepseek_thinking(provider):
    await provider.create_model(OpenAIChat, provider="deepseek", reasoning="none").generate("Hi")
    assert provider.last_body["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize(
    ("provider_name", "setting"), [("deepseek", "presence_penalty"), ("google", "seed")]
)
async def test_unsupported_settings_depend_on_the_provider_not_the_model_name(
    provider, provider_name, setting
):
    with pytest.raises(UsageError, match=setting):
        OpenAIChat("deepseek-v4", provider=provider_name, **{setting: 1})
    await provider.create_model(OpenAIChat, name="deepseek-v4", **{setting: 1}).generate("Hi")
    assert provider.last_body[setting] == 1


def create_ollama_model(provider, prompt_tokens):
    """Return a model whose server has a 4,096-token window and reports `prompt_tokens`."""
    loaded_model = {"name": "qwen3:latest", "context_length": 4096}
    provider.get_responses["/api/ps"] = {"models": [loaded_model]}
    stream = [build_chunk("stop", content="OK.") | {"usage": {"prompt_tokens": prompt_tokens}}]
    return provider.create_model(
        OpenAIChat, stream, name="qwen3", provider="ollama", base_url=provider.url + "/v1"
    )


async def test_prompt_that_ollama_truncated_raises_overflow(provider):
    model = create_ollama_model(provider, prompt_tokens=2050)
    with pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH") as raised:
        await model.generate("one two three four five " * 900)
    assert (raised.value.kind, model.context_window) == ("overflow", 4096)


@pytest.mark.parametrize(
    ("prompt", "prompt_tokens"),
    [
        ("one two three four five " * 700, 3510),
        ("word" + " " * 40_000, 400),
        ("नमस्ते दुनिया " * 1000, 2010),
        ("one two three four five " * 300, 12),
    ],
    ids=["fits", "spaces", "many bytes per token", "cached"],
)
async def test_ollama_truncation_check_has_no_false_positives(provider, prompt, prompt_tokens):
    tools = [ToolSpec("unused", "A tool.", {"type": "object"})]
    reply = await create_ollama_model(provider, prompt_tokens).generate(prompt, tools=tools)
    assert reply.text == "OK."
