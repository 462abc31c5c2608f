"""Reading of valid and malformed replies, with every provider API."""

import asyncio
import json
from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.provider import (
    DISCONNECT,
    SIMPLE_REQUEST,
    STALL,
    RawResponse,
    build_stream,
    build_truncated_stream,
    complete_with_events,
    encode_event,
)
from tests.waiting import simulate_latency, yield_to_event_loop
from viewfinder import ModelError, ToolSpec
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses, transport
from viewfinder.models.sse import SSEParser


async def test_stream_with_text_and_a_tool_call(provider, model_class):
    stream = build_stream(model_class, "Let me ", "see.", call=("c1", "find", '{"q": "x"}'))
    model = provider.create_model(model_class, stream)
    reply, events = await complete_with_events(model)
    assert [event.text for event in events] == ["Let me ", "see."]
    assert (reply.text, reply.stop, reply.model) == ("Let me see.", "tool_calls", model.name)
    (call,) = reply.tool_calls
    assert (call.id, call.name, call.arguments) == ("c1", "find", {"q": "x"})
    # The counts in the events are cumulative, and must not be summed.
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 15)


def build_json_response(model_class, stream):
    """Return the non-streaming equivalent of `stream`, which is "Looking." and a call to `find`."""
    if model_class is OpenAIChat:
        call = {"id": "c1", "function": {"name": "find", "arguments": '{"q":1}'}}
        return {"choices": [{"message": {"content": "Looking.", "tool_calls": [call]}}]}
    if model_class is OpenAIResponses:
        items = [event["item"] for event in stream if "item" in event]
        return {"status": "completed", "output": items}
    if model_class is Anthropic:
        tool_use = {"type": "tool_use", "id": "c1", "name": "find", "input": {"q": 1}}
        return {"content": [{"type": "text", "text": "Looking."}, tool_use]}
    assert model_class is Gemini
    return RawResponse(200, stream)


async def test_json_response_yields_the_same_message_and_events_as_a_stream(provider, model_class):
    stream = build_stream(model_class, "Looking.", call=("c1", "find", '{"q":1}'))
    model = provider.create_model(model_class, stream, build_json_response(model_class, stream))
    stream_reply, stream_events = await complete_with_events(model)
    json_reply, json_events = await complete_with_events(model)
    assert json_reply.message == stream_reply.message
    assert json_events == stream_events


async def test_empty_arguments_and_id_get_defaults(provider, model_class):
    stream = build_stream(model_class, call=("", "now", ""))
    reply = await provider.create_model(model_class, stream).generate("Hi")
    (call,) = reply.tool_calls
    assert (call.arguments, call.invalid) == ({}, None)
    assert call.id


@pytest.mark.parametrize("model_class", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_malformed_arguments_are_marked_invalid(provider, model_class):
    stream = build_stream(model_class, call=("c", "rm", '{"path": "a'))
    reply = await provider.create_model(model_class, stream).generate("Hi")
    assert reply.tool_calls[0].invalid == '{"path": "a'


async def test_unicode_line_separators_do_not_end_an_event_line(provider, model_class):
    def encode_without_escapes(event):
        if isinstance(event, bytes):
            return event
        return f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n".encode()

    text = "a\u2028b\u0085c\u2029"
    stream = list(map(encode_without_escapes, build_stream(model_class, text)))
    reply = await provider.create_model(model_class, stream).generate("Hi")
    assert reply.text == text


async def test_lone_surrogates_are_replaced(provider, model_class):
    model = provider.create_model(model_class, build_stream(model_class, "a\ud83db"))
    reply = await model.generate("x\ud83d", system="y\ud83d", tools=[ToolSpec("t", "\ud83d", {})])
    assert reply.text == "a\ufffdb"
    assert b"ud83d" not in provider.raw_bodies[0]


@pytest.mark.parametrize("ending", [[], [DISCONNECT], [b'data: {"half'], [b"data: [1]\n\n"]])
async def test_truncated_stream_raises_a_retryable_error(provider, model_class, ending):
    stream = build_truncated_stream(model_class, "Half ", "an") + ending
    with pytest.raises(ModelError) as raised:
        await provider.create_model(model_class, stream).generate("Hi")
    assert (raised.value.kind, raised.value.retryable) == ("stream", True)


async def test_error_event_resets_the_text_before_the_retry(provider, model_class):
    error_event = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    failing_stream = [*build_truncated_stream(model_class, "Hel"), error_event]
    model = provider.create_model(
        model_class, failing_stream, build_stream(model_class, "Hello"), max_retries=1
    )
    reply, events = await complete_with_events(model)
    event_types = [event.type for event in events]
    assert event_types == ["text_delta", "text_reset", "retrying", "text_delta"]
    assert "Overloaded" in events[2].error
    assert reply.text == "Hello"


async def test_stalled_stream_times_out(provider, model_class):
    stream = [*build_truncated_stream(model_class, "a"), STALL]
    with pytest.raises(ModelError, match=r"silent for 0\.1 s") as raised:
        await provider.create_model(model_class, stream, timeout=0.1).generate("Hi")
    assert raised.value.kind == "timeout"


async def test_timeout_does_not_limit_the_duration_of_an_active_stream(provider):
    keepalives = [b": busy\n\n", partial(simulate_latency, 0.05)] * 30
    stream = keepalives + build_stream(OpenAIChat, "Done")
    reply = await provider.create_model(OpenAIChat, stream, timeout=1).generate("Hi")
    assert reply.text == "Done"


async def test_long_burst_is_read_completely_and_its_connection_is_reused(provider, model_class):
    texts = [f"w{index} " for index in range(500)]
    burst = []
    for event in build_stream(model_class, *texts):
        burst += [event, yield_to_event_loop]
    model = provider.create_model(model_class, burst)
    for _ in range(2):
        _, deltas = await complete_with_events(model)
        assert [delta.text for delta in deltas] == texts
    assert provider.requests[0].protocol is provider.requests[1].protocol


async def test_cancellation_ends_a_stalled_stream(provider, model_class):
    delta_received = asyncio.Event()
    model = provider.create_model(model_class, [*build_truncated_stream(model_class, "a"), STALL])
    task = asyncio.create_task(model.complete(SIMPLE_REQUEST, lambda event: delta_received.set()))
    await delta_received.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("model_class", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_reply_returns_if_the_response_stalls_after_its_last_event(provider, model_class):
    stream = [*build_stream(model_class, "a"), STALL]
    reply = await provider.create_model(model_class, stream).generate("Hi")
    assert reply.text == "a"


@pytest.mark.parametrize(
    "body",
    ["", "<html>Sign in</html>", "{}", "[]", "[" * 100_000, "null"],
    ids=["empty", "html", "object", "array", "deep nesting", "null"],
)
async def test_status_200_without_a_reply_raises(provider, model_class, body):
    with pytest.raises(ModelError) as raised:
        await provider.create_model(model_class, RawResponse(200, body)).generate("Hi")
    assert raised.value.kind == "stream"


@pytest.mark.parametrize(
    "response",
    [
        [{"type": "content_block_delta", "index": 3, "delta": {"text": "a"}}],
        {"content": [{"type": "tool_use"}]},
    ],
    ids=["delta without a block", "tool use without a name"],
)
async def test_malformed_block_raises_model_error(provider, response):
    with pytest.raises(ModelError, match="malformed"):
        await provider.create_model(Anthropic, response).generate("Hi")


async def test_oversized_event_and_reply_raise_without_a_retry(provider, monkeypatch):
    oversized_event = [b"data: ", *[b"x" * (1 << 20)] * 65, STALL]
    with pytest.raises(ModelError, match="larger than 64 MB"):
        await provider.create_model(OpenAIChat, oversized_event, max_retries=3).generate("Hi")
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1 << 20)
    oversized_reply = [encode_event({"choices": [], "pad": "x" * 100_000})] * 11 + [STALL]
    with pytest.raises(ModelError, match="larger than 1 MB"):
        await provider.create_model(OpenAIChat, oversized_reply, max_retries=3).generate("Hi")
    assert len(provider.requests) == 2


def parse_chunks(chunks):
    parser = SSEParser()
    payloads = [payload for chunk in chunks for payload in parser.parse_chunk(chunk)]
    return payloads + parser.flush_buffer()


@given(st.sampled_from([b"\n", b"\r", b"\r\n"]), st.sets(st.integers(1, 70)))
def test_payloads_do_not_depend_on_chunk_boundaries(newline, offsets):
    text = b"\xef\xbb\xbfdata: a\n\n: hi\nevent: x\ndata: b\ndata:c\n\ndata: d"
    data = text.replace(b"\n", newline)
    boundaries = [0, *sorted(offset for offset in offsets if offset < len(data)), len(data)]
    chunks = [data[start:end] for start, end in pairwise(boundaries)]
    assert parse_chunks(chunks) == [b"a", b"b\nc", b"d"]


@given(st.lists(st.sampled_from([b"data: a\n\n", b"data:b\n", b"\n", b": c\n", b"event: data:\n"])))
def test_one_chunk_yields_the_same_payloads_as_single_bytes(lines):
    data = b"".join(lines)
    payloads = parse_chunks([data])
    assert payloads == parse_chunks(bytes([byte]) for byte in data)
    expected_letters = bytes(line.strip()[-1] for line in lines if line.startswith(b"data:"))
    assert b"".join(b"".join(payloads).split()) == expected_letters
