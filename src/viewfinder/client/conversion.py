"""Conversion of the protocol's structs to the library's types. Withheld fields are left empty."""

import copy
from collections.abc import Iterable, Mapping
from typing import Literal, cast

import msgspec

from viewfinder import (
    Answer,
    ConversationInfo,
    Media,
    Message,
    ModelError,
    Part,
    Pending,
    Reasoning,
    Reply,
    Source,
    Text,
    ToolCall,
    Usage,
    ViewfinderError,
    events,
)
from viewfinder.gateway import protocol
from viewfinder.gateway.attach import SOURCES_RECORD, SUGGESTIONS_RECORD

type _ErrorKind = Literal["server", "rate_limit", "overflow"]

_ERROR_KINDS_BY_CODE: Mapping[str, _ErrorKind] = frozendict(
    model_unavailable="server", model_busy="rate_limit", context_full="overflow"
)


def to_message(message: protocol.ChatMessage) -> Message:
    """Convert `message`. Its files have names and types, but no content."""
    parts: list[Part] = []
    if message.reasoning:
        parts.append(Reasoning(message.reasoning))
    if message.text:
        parts.append(Text(message.text))
    parts += [
        Media("image" if file.is_image else "document", file.media_type, name=file.name)
        for file in message.attachments
    ]
    parts += [ToolCall(tool.id, tool.name, tool.arguments or {}) for tool in message.tools]
    return Message(message.role, tuple(parts))


def to_pending(wait: protocol.OpenWait) -> Pending:
    """Convert `wait`."""
    return msgspec.convert(msgspec.to_builtins(wait) | {"arguments": wait.arguments or {}}, Pending)


def to_info(summary: protocol.ConversationSummary) -> ConversationInfo:
    """Convert `summary`. Only a `ConversationStatus` supplies the cursor and the open waits."""
    info = ConversationInfo(
        id=summary.id,
        agent=summary.agent,
        title=summary.title,
        status=summary.status,
        created_at=summary.created_at,
        updated_at=summary.updated_at,
    )
    if isinstance(summary, protocol.ConversationStatus):
        pending = tuple(map(to_pending, summary.pending))
        return copy.replace(info, seq=summary.cursor, pending=pending)
    return info


def to_error(failure: events.Failure) -> ViewfinderError:
    """Return the exception for `failure`, which is part of a result of `to_event`."""
    if failure.kind:
        return ModelError(failure.message, kind=cast(_ErrorKind, failure.kind))
    return ViewfinderError(failure.message)


def to_event(event: protocol.ClientEvent) -> events.AnyEvent | None:
    """Convert `event`, or return None if it has no local equivalent."""
    if event.seq is None:
        return _to_live_event(event)
    log_event = _to_log_event(event)
    return None if log_event is None else msgspec.structs.replace(log_event, seq=event.seq)


def _to_live_event(event: protocol.ClientEvent) -> events.AnyEvent | None:
    match event.type:
        case "text_delta":
            return events.TextDelta(event.text)
        case "reasoning_delta":
            return events.ReasoningDelta(event.text)
        case "text_reset":
            return events.TextReset()
        case "retrying":
            return events.Retrying(event.attempt, event.delay, "The model call failed.")
        case "tool_progress":
            return events.ToolProgress(
                call=event.call, name=event.name, text=event.text, data=event.data
            )
        case "channel_message":
            return events.ChannelMessage(channel=event.channel, data=event.data)
        case "child_step":
            tool_started = events.ToolStarted(call="", name=event.name)
            return events.ChildEvent(
                call=event.call, conversation="", agent=event.agent, event=tool_started
            )
    return None


def _to_log_event(event: protocol.ClientEvent) -> events.LogEvent | None:
    match event.type:
        case "input_queued":
            return events.InputQueued(
                id=event.message.id,
                messages=(to_message(event.message),),
                mode="steer" if event.message.state == "steering" else "send",
                wakes=event.starts,
            )
        case "input_taken":
            return events.InputTaken(tuple(event.ids))
        case "input_withdrawn":
            return events.InputWithdrawn(event.id)
        case "messages_added":
            return events.MessagesAdded(tuple(map(to_message, event.messages)))
        case "run_started":
            return events.RunStarted()
        case "replied":
            return _to_replied(event)
        case "tool_started":
            return events.ToolStarted(
                call=event.call, name=event.name, arguments=event.arguments or {}
            )
        case "tool_finished":
            return _to_tool_finished(event)
        case "wait_opened":
            return events.WaitOpened(to_pending(event.wait))
        case "wait_claimed":
            return events.WaitClaimed(id=event.id, by=event.by, deadline=event.deadline)
        case "wait_answered":
            answer = Answer(approve=event.approve, expired=event.expired)
            return events.WaitAnswered(id=event.id, answer=answer)
        case "run_paused":
            return events.RunPaused(failure=_to_failure(event.error))
        case "run_finished":
            return events.RunFinished(
                status=event.status,
                reason=event.reason,
                failure=_to_failure(event.error),
                partial=event.partial.text if event.partial else None,
                next="queued" if event.more else None,
            )
        case "renamed":
            return events.Renamed(event.title)
        case "sections_shown":
            return events.SectionsShown(msgspec.to_builtins(event.changes))
        case "suggested":
            return events.Recorded(SUGGESTIONS_RECORD, event.suggestions)
        case "cited":
            return events.Recorded(SOURCES_RECORD, msgspec.to_builtins(event.sources))
    return None


def _to_replied(event: protocol.Replied) -> events.Replied:
    reply = Reply(
        message=to_message(event.message),
        usage=Usage(**msgspec.structs.asdict(event.usage)),
        stop="tool_calls" if event.message.tools else "end",
        sources=_to_sources(event.message.sources),
    )
    return events.Replied(id=event.message.id, reply=reply, window=event.context.window)


def _to_tool_finished(event: protocol.ToolFinished) -> events.ToolFinished:
    message = Message.of(
        "tool",
        event.result or "",
        call_id=event.call,
        name=event.name,
        is_error=event.outcome != "ok",
    )
    return events.ToolFinished(
        call=event.call,
        message=message,
        outcome=event.outcome,
        sources=_to_sources(event.sources),
        shared=event.shared,
    )


def _to_sources(sources: Iterable[protocol.Source]) -> tuple[Source, ...]:
    return tuple(Source(title=source.title, url=source.url, id=source.id) for source in sources)


def _to_failure(error: protocol.RunFailure | None) -> events.Failure | None:
    if error is None:
        return None
    kind = _ERROR_KINDS_BY_CODE.get(error.code)
    return events.Failure(
        error="ModelError" if kind else "ViewfinderError", message=error.message, kind=kind
    )
