"""The timeline's filters, limits and render function."""

from itertools import pairwise

from tests.support import assert_valid_request, create_scripted_chat
from viewfinder import Assistant, Image, Message, Timeline, ToolCall, User, component, tool
from viewfinder.testing import call, render

HISTORY = [Message.of(("user", "assistant")[n % 2], f"message {n}") for n in range(10)]


async def render_message_texts(history=HISTORY, **options):
    request = await render(Timeline(**options), "New", history=history)
    assert_valid_request(request)
    return [message.text for message in request.messages]


async def test_roles_filters_and_limits_keep_the_pending_input():
    assert await render_message_texts(
        roles=["assistant"], filter=lambda message: "9" in message.text
    ) == ["message 9", "New"]
    assert await render_message_texts(limit=2, slack=0) == ["message 8", "message 9", "New"]
    assert (
        await render_message_texts(limit=0) == await render_message_texts(max_tokens=1) == ["New"]
    )


async def test_a_budget_applies_preserve_on_evict_and_strategy():
    evicted = []
    kept = await render_message_texts(
        max_tokens=40, preserve=lambda message: "0" in message.text, on_evict=evicted.extend
    )
    assert kept[0] == "message 0"
    assert sorted(kept[:-1] + [message.text for message in evicted]) == [
        message.text for message in HISTORY
    ]
    assert await render_message_texts(
        max_tokens=40, strategy=lambda messages, budget: messages[:1]
    ) == [
        "message 0",
        "New",
    ]


async def test_a_budget_counts_arguments_and_media():
    large_call = Message("assistant", (ToolCall("c", "write", {"text": "x" * 4000}),))
    for large_messages in [
        [large_call, Message.of("tool", "OK", call_id="c")],
        [Message.of("user", Image(b"png", "image/png"))],
    ]:
        history = [*large_messages, *HISTORY[:2]]
        assert await render_message_texts(history, max_tokens=500) == [
            "message 0",
            "message 1",
            "New",
        ]


async def test_a_budget_evicts_in_batches_and_keeps_the_users_request():
    ping = tool(lambda: "pong " * 20, name="ping")
    chat, model = create_scripted_chat(
        Timeline(max_tokens=1000), *[call("ping")] * 90, "Done.", tools=[ping]
    )
    await chat.send("The task.")
    for request in model.requests:
        assert_valid_request(request)
        assert request.messages[0].text == "The task."
        assert sum(message.tokens for message in request.messages) <= 1000
    cut_count = sum(
        b.messages[: len(a.messages)] != a.messages for a, b in pairwise(model.requests)
    )
    assert 1 <= cut_count <= 9
    assert len(await chat.messages()) == 182


async def test_a_render_function_replaces_the_default_rendering():
    def render_last_characters(history):
        roles = {"user": User, "assistant": Assistant}
        return [
            [roles[message.role](message.text[-1]) for message in history.messages],
            history.pending,
        ]

    assert await render_message_texts(HISTORY[:2], render=render_last_characters) == [
        "0",
        "1",
        "New",
    ]


async def test_a_call_whose_result_is_filtered_gets_a_placeholder():
    @component
    def Root():
        return [
            tool(lambda: "SECRET", name="ping"),
            Timeline(filter=lambda message: message.role != "tool"),
        ]

    chat, model = create_scripted_chat(Root, call("ping"), "OK.")
    await chat.send("Go.")
    assert_valid_request(model.requests[1])
    assert "SECRET" not in model.requests[1].text
