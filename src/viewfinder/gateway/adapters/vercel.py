"""The Vercel AI SDK's UI message stream, which `useChat` and `DefaultChatTransport` consume."""

from collections.abc import Mapping, Sequence
from typing import Any, override

from msgspec import Struct

from viewfinder import Media, Pending
from viewfinder.gateway import protocol
from viewfinder.gateway.adapters.encoder import (
    NO_INPUT_MESSAGE,
    Block,
    StreamEncoder,
    get_visible_result,
)
from viewfinder.gateway.adapters.turn import Turn
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import BadRequestError, WaitConflictError
from viewfinder.gateway.files import DEFAULT_FILE_NAME
from viewfinder.gateway.streams import EventStream

_STREAM_HEADERS = frozendict({"x-vercel-ai-ui-message-stream": "v1"})
_FINISH_REASONS = frozendict(
    end="stop", length="length", refusal="content-filter", waiting="tool-calls"
)


class UIApproval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class UIPart(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Any = None
    error_text: str | None = None
    approval: UIApproval | None = None


class UIMessage(Struct):
    id: protocol.Id
    role: str
    parts: list[UIPart] = []


class UIChat(Struct):
    id: protocol.Id
    messages: list[UIMessage]


async def handle_ai_sdk_request(context: RequestContext, body: UIChat) -> EventStream:
    """Stream one turn of `useChat`.

    Only the last message is read: a user message, or an assistant message with answers to waits.
    """
    if not body.messages:
        raise BadRequestError(NO_INPUT_MESSAGE)
    turn = await Turn.from_thread(context, context.get_path_param("name"), body.id)
    message = body.messages[-1]
    parts_by_call: dict[str, UIPart] = {}
    if message.role == "user":
        text = "\n\n".join(part.text for part in message.parts if part.type == "text")
        files = [_decode_file(turn, part) for part in message.parts if part.type == "file"]
        await turn.send_message(message.id, text, files)
    else:
        parts_by_call = {part.tool_call_id: part for part in message.parts if part.tool_call_id}
        await _answer_waits(turn, parts_by_call)
    return _AISDKEncoder(turn, parts_by_call).create_response(_STREAM_HEADERS)


AI_SDK_ENDPOINT = Endpoint(
    "POST", "/agents/{name}/ai-sdk", handle_ai_sdk_request, operation_id="ai_sdk", large_body=True
)


async def _answer_waits(turn: Turn, parts_by_call: Mapping[str, UIPart]) -> None:
    """Log the answers in the tool parts. Raise `WaitConflictError` if none matches an open wait."""
    for wait in turn.initial_info.pending:
        part = parts_by_call.get(wait.call)
        if part is None or wait.kind == "page":
            continue
        if answer := _extract_answer(wait, part):
            await turn.answer_wait(answer)
    if not turn.has_answered:
        raise WaitConflictError()


def _extract_answer(wait: Pending, part: UIPart) -> protocol.AnswerWait | None:
    if wait.kind == "approval":
        approval = part.approval
        if approval and approval.id == wait.id and approval.approved is not None:
            return protocol.AnswerWait(wait.id, approve=approval.approved, reason=approval.reason)
    elif part.state in ("output-available", "output-error"):
        return protocol.AnswerWait(
            wait.id,
            approve=part.state == "output-available",
            value=part.output,
            reason=part.error_text,
        )
    return None


def _decode_file(turn: Turn, part: UIPart) -> Media:
    header, _, encoded_data = part.url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise BadRequestError("A file needs a base64 data URL. Any other URL is not fetched.")
    return turn.decode_file(encoded_data, part.filename or DEFAULT_FILE_NAME, part.media_type)


class _AISDKEncoder(StreamEncoder):
    def __init__(self, turn: Turn, parts_by_call: Mapping[str, UIPart]) -> None:
        super().__init__(turn, known_call_ids=parts_by_call.keys())
        self._answered_call_ids = {
            call_id for call_id, part in parts_by_call.items() if part.state == "output-available"
        }
        self._is_step_open = False

    @override
    def on_stream_start(self) -> None:
        # Without a message id, the client continues the assistant message that it answered.
        self.emit_event("start")

    @override
    def on_reply_start(self) -> None:
        self._finish_step()
        self.emit_event("start-step")
        self._is_step_open = True

    @override
    def on_reply_reset(self) -> None:
        self.emit_event("data-text_reset", data=True)  # Version 6 of `ai` cannot remove text.

    @override
    def on_block_start(self, block: Block) -> None:
        self.emit_event(f"{block.kind}-start", id=block.id)

    @override
    def on_block_delta(self, block: Block, text: str) -> None:
        self.emit_event(f"{block.kind}-delta", id=block.id, delta=text)

    @override
    def on_block_end(self, block: Block) -> None:
        self.emit_event(f"{block.kind}-end", id=block.id)

    @override
    def on_tool_call(self, call_id: str, name: str, arguments: protocol.Json) -> None:
        self.emit_event("tool-input-available", toolCallId=call_id, toolName=name, input=arguments)

    @override
    def on_tool_result(self, event: protocol.ToolFinished) -> None:
        if event.outcome == "denied":
            self.emit_event("tool-output-denied", toolCallId=event.call)
        elif event.outcome != "ok":
            text = event.result or f"The call ended as: {event.outcome}."
            self.emit_event("tool-output-error", toolCallId=event.call, errorText=text)
        elif event.call not in self._answered_call_ids:
            output = get_visible_result(event)
            self.emit_event("tool-output-available", toolCallId=event.call, output=output)

    @override
    def on_sources(self, sources: Sequence[protocol.Source]) -> None:
        for source in sources:
            fields = {"sourceId": source.id or source.url or source.title, "title": source.title}
            if source.url:
                self.emit_event("source-url", url=source.url, **fields)
            else:
                self.emit_event("source-document", mediaType="text/plain", **fields)

    @override
    def on_custom_event(self, name: str, value: object) -> None:
        self.emit_event(f"data-{name}", data=value, transient=name == "tool_progress")

    @override
    def on_run_error(self, error: protocol.RunFailure) -> None:
        self._emit_final_event("error", errorText=error.message)

    @override
    async def on_run_end(self, reason: str, waits: Sequence[protocol.OpenWait]) -> None:
        for wait in waits:
            if wait.kind == "approval" and wait.can_answer:
                self.emit_event("tool-approval-request", approvalId=wait.id, toolCallId=wait.call)
            else:
                self.emit_event("data-wait", id=wait.id, data=wait)
        if reason == "aborted":
            self._emit_final_event("abort")
        else:
            self._emit_final_event("finish", finishReason=_FINISH_REASONS.get(reason, "other"))

    def _finish_step(self) -> None:
        if self._is_step_open:
            self.emit_event("finish-step")
            self._is_step_open = False

    def _emit_final_event(self, event_type: str, **fields: object) -> None:
        self._finish_step()
        self.emit_event(event_type, **fields)
        self.emit_raw_data(b"[DONE]")
