"""A mock provider on loopback, and builders for its responses in each provider API's format."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from tests.waiting import wait_forever
from viewfinder import Message, Request
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses

MODEL_CLASSES = [OpenAIChat, OpenAIResponses, Anthropic, Gemini]
API_KEY = "sk-test-0123456789abcdef"
SIMPLE_REQUEST = Request([Message.of("user", "Hi")])
DONE_EVENT = b"data: [DONE]\n\n"

STALL = sentinel("STALL")
"""In a stream: keep the connection open, and send nothing more."""
DISCONNECT = sentinel("DISCONNECT")
"""In a stream or instead of a response: close the connection."""

_DEFAULT_MODEL_NAMES = frozendict(
    {
        OpenAIChat: "gpt-5",
        OpenAIResponses: "gpt-5",
        Anthropic: "claude-opus-5",
        Gemini: "gemini-3-pro",
    }
)


class RawResponse(NamedTuple):
    """A response with an explicit status. A `body` that is not a string is encoded as JSON."""

    status: int
    body: object
    headers: dict[str, str] | None = None


class MockProvider:
    """Returns the responses in `script` in order, and repeats the last.

    A response is a dict (a JSON body), a `RawResponse`, `DISCONNECT`, or a list (a stream). An
    item of a stream is an event's payload, raw bytes, an async function to await, `STALL` or
    `DISCONNECT`.
    """

    def __init__(self):
        self.url = ""
        self.script = []
        self.get_responses = {}  # The JSON bodies for GET requests, by path.
        self.requests = []
        self.raw_bodies = []
        self._request_arrived = asyncio.Condition()

    @property
    def bodies(self):
        return [json.loads(raw_body) for raw_body in self.raw_bodies]

    @property
    def last_body(self):
        return json.loads(self.raw_bodies[-1])

    def create_model(self, model_class, *script, name=None, **options):
        """Return a model that calls this provider, which replays `script` or else "OK."."""
        self.script = list(script) or [build_stream(model_class, "OK.")]
        options = {"base_url": self.url, "api_key": API_KEY, "max_retries": 0} | options
        return model_class(name or _DEFAULT_MODEL_NAMES[model_class], **options)

    async def wait_for_requests(self, count):
        async with self._request_arrived:
            await self._request_arrived.wait_for(lambda: len(self.requests) >= count)

    async def handle_request(self, request):
        if request.method == "GET":
            return web.json_response(self.get_responses.get(request.path))
        self.raw_bodies.append(await request.read())
        self.requests.append(request)
        response = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        async with self._request_arrived:
            self._request_arrived.notify_all()
        if response is DISCONNECT:
            request.transport.close()
            return web.Response()
        if isinstance(response, dict):
            return web.json_response(response)
        if isinstance(response, tuple):
            status, body, headers = response
            text = body if isinstance(body, str) else json.dumps(body)
            return web.Response(status=status, body=text.encode(), headers=headers)
        return await _send_stream(request, response)


async def _send_stream(request, items):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for item in items:
        if item is DISCONNECT:
            request.transport.close()
        elif item is STALL:
            await wait_forever()
        elif callable(item):
            await item()
        else:
            await response.write(item if isinstance(item, bytes) else encode_event(item))
    return response


@asynccontextmanager
async def serve_provider():
    """Run a `MockProvider` on a free loopback port."""
    provider = MockProvider()
    app = web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", provider.handle_request)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
    _, port = runner.addresses[0]
    provider.url = f"http://127.0.0.1:{port}"
    try:
        yield provider
    finally:
        await runner.cleanup()


async def complete_with_events(model, request=SIMPLE_REQUEST):
    """Return the reply of `model` to `request`, and the events that it emitted."""
    events = []
    reply = await model.complete(request, events.append)
    return reply, events


def encode_event(payload):
    return b"data: %b\n\n" % json.dumps(payload).encode()


def build_error_response(status, message="No.", headers=None, **fields):
    return RawResponse(status, {"error": {"message": message, **fields}}, headers)


def build_chunk(finish_reason=None, **delta):
    """Return a Chat Completions chunk."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def build_call_chunk(call_id=None, name=None, arguments=None, **fields):
    """Return a Chat Completions chunk with one tool call delta."""
    function = {"name": name, "arguments": arguments}
    return build_chunk(tool_calls=[{"id": call_id, "function": function, **fields}])


class _Call(NamedTuple):
    id: str
    name: str
    arguments: str


def build_stream(model_class, *texts, call=None, signature=None):
    """Return the events of a reply with 10 input tokens and 15 output tokens.

    Args:
        model_class: Selects the provider API.
        *texts: The text deltas.
        call: The id, name and JSON arguments of a tool call that follows the text.
        signature: The signature of the reply's reasoning.
    """
    builders = {
        OpenAIChat: _build_chat_stream,
        OpenAIResponses: _build_responses_stream,
        Anthropic: _build_anthropic_stream,
        Gemini: _build_gemini_stream,
    }
    return builders[model_class](texts, call and _Call(*call), signature)


def build_truncated_stream(model_class, *texts):
    """Return the events of `build_stream` up to the last text delta."""
    events = build_stream(model_class, *texts)
    last_text = json.dumps(texts[-1])
    last_index = next(index for index, event in enumerate(events) if last_text in json.dumps(event))
    return events[: last_index + 1]


def _build_chat_stream(texts, call, signature):
    events = []
    if signature:
        detail = {"type": "reasoning.encrypted", "data": signature, "format": "anthropic-claude-v1"}
        events.append(build_chunk(reasoning_details=[detail]))
    events += [build_chunk(content=text) for text in texts]
    if call:
        events.append(build_call_chunk(call.id, call.name, "", index=0))
        events.append(build_call_chunk(arguments=call.arguments, index=0))
    events.append(build_chunk("tool_calls" if call else "stop"))
    events.append({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 15}})
    return [*events, DONE_EVENT]


def _build_responses_stream(texts, call, signature):
    items = []
    if signature:
        items.append(
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signature}
        )
    if texts:
        content = [{"type": "output_text", "text": "".join(texts), "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    if call:
        fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        items.append({"type": "function_call", "id": "fc_1", **fields})
    usage = {"input_tokens": 10, "output_tokens": 15}
    return [
        *({"type": "response.output_text.delta", "delta": text} for text in texts),
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"status": "completed", "usage": usage}},
    ]


def _build_anthropic_stream(texts, call, signature):
    blocks_with_deltas = []
    if signature:
        block = {"type": "thinking", "thinking": "", "signature": ""}
        blocks_with_deltas.append((block, [{"type": "signature_delta", "signature": signature}]))
    if texts:
        deltas = [{"type": "text_delta", "text": text} for text in texts]
        blocks_with_deltas.append(({"type": "text", "text": ""}, deltas))
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        blocks_with_deltas.append((block, [delta]))

    usage = {"input_tokens": 10, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, (block, deltas) in enumerate(blocks_with_deltas):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for delta in deltas:
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
    final_delta = {"stop_reason": "tool_use" if call else "end_turn"}
    events.append({"type": "message_delta", "delta": final_delta, "usage": {"output_tokens": 15}})
    return [*events, {"type": "message_stop"}]


def _build_gemini_stream(texts, call, signature):
    last_part = {"text": ""}
    if call:
        arguments = json.loads(call.arguments or "{}")
        last_part = {"functionCall": {"id": call.id, "name": call.name, "args": arguments}}
    if signature:
        last_part["thoughtSignature"] = signature
    parts = [*({"text": text} for text in texts), last_part]
    partial_usage = {"promptTokenCount": 10, "candidatesTokenCount": 1}
    events = [
        {"candidates": [{"content": {"parts": [part]}}], "usageMetadata": partial_usage}
        for part in parts
    ]
    final_usage = {"promptTokenCount": 10, "candidatesTokenCount": 15}
    return [*events, {"candidates": [{"finishReason": "STOP"}], "usageMetadata": final_usage}]
