"""AG-UI 1.0. A thread is a conversation, front-end tools are a page, and waits are interrupts."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, override

import msgspec
from msgspec import Struct

from viewfinder import Media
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
from viewfinder.gateway.parsing import convert_value
from viewfinder.gateway.protocol import AnswerWait, Json, OpenWait
from viewfinder.gateway.streams import EventStream
from viewfinder.kit.page import refresh_manifest

_TAB_ID = "ag-ui"
_FRONTEND_TOOL_TIMEOUT = 24 * 3600
"""Long, because a front-end tool may wait for a person's answer."""
_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _CamelCaseStruct(Struct, rename="camel"):
    pass


class AguiSource(_CamelCaseStruct):
    type: str
    value: str = ""
    mime_type: str = ""


class AguiPart(_CamelCaseStruct):
    type: str
    text: str = ""
    source: AguiSource | None = None


class AguiCall(_CamelCaseStruct):
    id: str


class AguiMessage(_CamelCaseStruct):
    id: protocol.Id
    role: str
    content: Any = None
    tool_calls: list[AguiCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class AguiTool(_CamelCaseStruct):
    name: str
    description: str = ""
    parameters: Any = None


class AguiContext(_CamelCaseStruct):
    description: str
    value: Any


class AguiResume(_CamelCaseStruct):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AguiInput(_CamelCaseStruct):
    """AG-UI's `RunAgentInput`. Its `state` and `forwardedProps` are not read."""

    thread_id: protocol.Id
    run_id: protocol.Id
    messages: list[Json] = []
    tools: list[AguiTool] | None = None
    context: list[AguiContext] | None = None
    resume: list[AguiResume] | None = None


class _ApprovalPayload(_CamelCaseStruct):
    approved: bool
    reason: str | None = None
    edited_args: Json | None = None


async def handle_agui_request(context: RequestContext, body: AguiInput) -> EventStream:
    """Stream an AG-UI run.

    Of `messages`, only a final user message and the results of pending front-end tools are read.
    """
    messages = convert_value(body.messages, list[AguiMessage])
    last_role = messages[-1].role if messages else None
    page = _build_page(body)
    turn = await Turn.from_thread(context, context.get_path_param("name"), body.thread_id)

    answers = _collect_answers(turn, messages, body.resume or ())
    if answers:
        await refresh_manifest(turn.chat, _TAB_ID, page, by_call=True)
    for answer in answers:
        await turn.answer_wait(answer)

    if last_role == "user":
        parts = _parse_content(messages[-1])
        files = [_decode_file(turn, part) for part in parts if part.type != "text"]
        await turn.send_message(messages[-1].id, _join_text(parts), files, page)
    elif not answers:
        if body.resume or last_role == "tool":
            raise WaitConflictError()
        raise BadRequestError(NO_INPUT_MESSAGE)

    known_call_ids = [call.id for message in messages for call in message.tool_calls or ()]
    return _AguiEncoder(turn, body, known_call_ids).create_response()


AG_UI_ENDPOINT = Endpoint(
    "POST", "/agents/{name}/ag-ui", handle_agui_request, operation_id="ag_ui", large_body=True
)


def _build_page(body: AguiInput) -> Json:
    """Return the request's tools and context in the format in which a browser tab sends them."""
    actions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters or {}}
        for tool in body.tools or ()
    ]
    context = [
        {"name": f"context {number}", "description": entry.description, "data": entry.value}
        for number, entry in enumerate(body.context or (), start=1)
    ]
    return {"tab": _TAB_ID, "actions": actions, "context": context}


def _collect_answers(
    turn: Turn, messages: Sequence[AguiMessage], resumes: Sequence[AguiResume]
) -> list[AnswerWait]:
    """Match the request's tool messages and `resumes` to the conversation's open waits."""
    results_by_call = {
        message.tool_call_id: message for message in messages if message.role == "tool"
    }
    resumes_by_wait = {resume.interrupt_id: resume for resume in resumes}
    answers = []
    for wait in turn.context.create_projector().project_waits(turn.initial_info.pending):
        if wait.kind == "page":
            if wait.claimed_by == _TAB_ID and wait.call in results_by_call:
                answers.append(_convert_tool_message(wait, results_by_call[wait.call]))
        elif resume := resumes_by_wait.get(wait.id):
            # A client may cancel all of its interrupts, including those that it cannot answer.
            if resume.status == "cancelled" and not wait.can_answer:
                continue
            answers.append(_convert_resume(wait, resume))
    return answers


def _convert_tool_message(wait: OpenWait, message: AguiMessage) -> AnswerWait:
    return AnswerWait(
        wait.id,
        approve=not message.error,
        value=_join_text(_parse_content(message)),
        reason=message.error,
    )


def _convert_resume(wait: OpenWait, resume: AguiResume) -> AnswerWait:
    if resume.status == "cancelled":
        return AnswerWait(wait.id, approve=False)
    if wait.kind != "approval":
        return AnswerWait(wait.id, value=resume.payload)
    if isinstance(resume.payload, bool):
        return AnswerWait(wait.id, approve=resume.payload)
    approval = convert_value(resume.payload, _ApprovalPayload)
    return AnswerWait(
        wait.id, approve=approval.approved, reason=approval.reason, arguments=approval.edited_args
    )


def _parse_content(message: AguiMessage) -> list[AguiPart]:
    content = message.content or ""
    if isinstance(content, str):
        return [AguiPart(type="text", text=content)]
    return convert_value(content, list[AguiPart])


def _join_text(parts: Sequence[AguiPart]) -> str:
    return "\n\n".join(part.text for part in parts if part.text)


def _decode_file(turn: Turn, part: AguiPart) -> Media:
    if part.source is None or part.source.type != "data":
        raise BadRequestError('A file needs a source of the type "data". A URL is not fetched.')
    return turn.decode_file(part.source.value, name=part.type, content_type=part.source.mime_type)


class _AguiEncoder(StreamEncoder):
    def __init__(self, turn: Turn, body: AguiInput, known_call_ids: Sequence[str]) -> None:
        client_tool_names = [tool.name for tool in body.tools or ()]
        super().__init__(turn, known_call_ids, client_tool_names)
        self._run_ids = {"threadId": body.thread_id, "runId": body.run_id}
        self._request_messages = body.messages
        self._answered_call_ids = {message.get("toolCallId") for message in body.messages}
        self._streamed_messages: dict[str, Json] = {}
        """By id, the messages that the client has built from this stream."""
        self._deltas_by_block: dict[str, list[str]] = {}
        """The deltas of each block of the current reply."""

    @override
    def on_stream_start(self) -> None:
        self.emit_event("RUN_STARTED", **self._run_ids, protocolVersion="1.0")

    @override
    def on_reply_start(self) -> None:
        self._deltas_by_block = {}

    @override
    def on_reply_reset(self) -> None:
        # A snapshot is the protocol's only way to remove text that was streamed.
        for block_id in self._deltas_by_block:
            del self._streamed_messages[block_id]
        messages = [*self._request_messages, *self._streamed_messages.values()]
        self.emit_event("MESSAGES_SNAPSHOT", messages=messages)

    @override
    def on_block_start(self, block: Block) -> None:
        role = "assistant" if block.kind == "text" else "reasoning"
        self._streamed_messages[block.id] = {"id": block.id, "role": role}
        self._deltas_by_block[block.id] = []
        if block.kind == "reasoning":
            self.emit_event("REASONING_START", messageId=block.id)
        self.emit_event(f"{block.kind.upper()}_MESSAGE_START", messageId=block.id, role=role)

    @override
    def on_block_delta(self, block: Block, text: str) -> None:
        self._deltas_by_block[block.id].append(text)
        self.emit_event(f"{block.kind.upper()}_MESSAGE_CONTENT", messageId=block.id, delta=text)

    @override
    def on_block_end(self, block: Block) -> None:
        self._streamed_messages[block.id]["content"] = "".join(self._deltas_by_block[block.id])
        self.emit_event(f"{block.kind.upper()}_MESSAGE_END", messageId=block.id)
        if block.kind == "reasoning":
            self.emit_event("REASONING_END", messageId=block.id)

    @override
    def on_tool_call(self, call_id: str, name: str, arguments: Json) -> None:
        encoded_arguments = _encode_json(arguments)
        reply = self._streamed_messages.setdefault(
            self.reply_id, {"id": self.reply_id, "role": "assistant"}
        )
        function = {"name": name, "arguments": encoded_arguments}
        tool_calls = reply.setdefault("toolCalls", [])
        tool_calls.append({"id": call_id, "type": "function", "function": function})
        self.emit_event(
            "TOOL_CALL_START", toolCallId=call_id, toolCallName=name, parentMessageId=self.reply_id
        )
        self.emit_event("TOOL_CALL_ARGS", toolCallId=call_id, delta=encoded_arguments)
        self.emit_event("TOOL_CALL_END", toolCallId=call_id)

    @override
    def on_tool_result(self, event: protocol.ToolFinished) -> None:
        if event.call in self._answered_call_ids:
            return
        message_id = f"{event.call}:result"
        result = get_visible_result(event)
        content = result if isinstance(result, str) else _encode_json(result)
        fields = {"role": "tool", "toolCallId": event.call, "content": content}
        self._streamed_messages[message_id] = {"id": message_id, **fields}
        self.emit_event("TOOL_CALL_RESULT", messageId=message_id, **fields)

    @override
    def on_sources(self, sources: Sequence[protocol.Source]) -> None:
        if sources:
            self.on_custom_event("sources", sources)

    @override
    def on_custom_event(self, name: str, value: object) -> None:
        self.emit_event("CUSTOM", name=name, value=value)

    @override
    def on_run_error(self, error: protocol.RunFailure) -> None:
        self.emit_event("RUN_ERROR", message=error.message, code=error.code)

    @override
    async def on_run_end(self, reason: str, waits: Sequence[OpenWait]) -> None:
        frontend_waits = [
            wait for wait in waits if wait.kind == "page" and wait.data["tab"] == _TAB_ID
        ]
        for wait in frontend_waits:
            await self.turn.chat.claim(wait.id, _TAB_ID, timeout=_FRONTEND_TOOL_TIMEOUT)
        outcome: Json = {"type": "cancelled" if reason == "aborted" else "success"}
        if interrupts := [_build_interrupt(wait) for wait in waits if wait.kind != "page"]:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif frontend_waits:
            outcome["pendingToolCallIds"] = [wait.call for wait in frontend_waits]
        self.emit_event("RUN_FINISHED", **self._run_ids, outcome=outcome)


def _build_interrupt(wait: OpenWait) -> Json:
    interrupt: Json = {"id": wait.id, "toolCallId": wait.call, "metadata": {"wait": wait}}
    if wait.kind == "approval":
        message = f"Approve {wait.name}?" if wait.can_answer else f"Waiting for {wait.role}."
        interrupt |= {"reason": "tool_call", "message": message, "responseSchema": _APPROVAL_SCHEMA}
    else:
        interrupt["reason"] = "input_required"
        if isinstance(wait.data, str):
            interrupt["message"] = wait.data
        elif wait.kind == "form" and isinstance(wait.data, dict) and "schema" in wait.data:
            interrupt["responseSchema"] = wait.data["schema"]
    if wait.deadline:
        interrupt["expiresAt"] = datetime.fromtimestamp(wait.deadline, UTC).isoformat()
    return interrupt


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
