"""The allow-list of what clients see. An event or field that is not named here is never sent."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from viewfinder import Media, Message, Pending, Reasoning, Source, events
from viewfinder.gateway import protocol
from viewfinder.gateway.attach import SOURCES_RECORD, SUGGESTIONS_RECORD
from viewfinder.gateway.auth import User
from viewfinder.gateway.files import to_attachment
from viewfinder.gateway.ids import is_runtime_input, to_message_id

FEEDBACK_RECORD = "feedback"

_INTERNAL_FAILURE = protocol.RunFailure(
    "internal", "Something went wrong on the server. Try again."
)
_DEFAULT_MODEL_FAILURE = protocol.RunFailure(
    "model_unavailable", "The model did not answer. Try again."
)
_MODEL_FAILURES_BY_KIND = frozendict(
    rate_limit=protocol.RunFailure("model_busy", "The model is busy. Try again in a moment."),
    overflow=protocol.RunFailure("context_full", "This conversation is too long. Start a new one."),
)
_DRAFT_ENDING_EVENTS = frozenset({"replied", "run_finished", "text_reset", "taken"})


@dataclass(frozen=True, slots=True)
class SharingPolicy:
    """What the application shows to clients in addition to the default.

    Attributes:
        tools: The tools whose arguments and results are shown, or a bool for all or none.
        reasoning: Whether the model's reasoning is shown.
    """

    tools: bool | Collection[str] = False
    reasoning: bool = False

    def is_tool_shared(self, tool_name: str) -> bool:
        """Whether clients see the arguments and results of `tool_name`."""
        return self.tools if isinstance(self.tools, bool) else tool_name in self.tools


class EventProjector:
    """Converts a conversation's events to the client events that `user` may see.

    Each logged event is converted independently of earlier ones, so a stream can start at any
    cursor.
    """

    def __init__(self, user: User, sharing: SharingPolicy) -> None:
        self._user = user
        self._sharing = sharing
        self._has_draft = False
        """Whether text has been streamed for a reply that is not logged yet."""

    def project_events(self, batch: Iterable[events.AnyEvent]) -> list[protocol.ClientEvent]:
        """Return the client events for `batch`, omitting those that clients do not see."""
        return [event for event in map(self._project_event, batch) if event is not None]

    def project_waits(self, waits: Iterable[Pending]) -> list[protocol.OpenWait]:
        """Return `waits` as seen by the user, who owns them or has their role."""
        return [self._project_wait(wait) for wait in waits]

    def _project_event(self, event: events.AnyEvent) -> protocol.ClientEvent | None:
        if event.type == "text_delta":
            self._has_draft = True
            return protocol.TextDelta(event.text)
        if self._has_draft and event.type in _DRAFT_ENDING_EVENTS:
            self._has_draft = False
            if event.type == "taken":  # Another process took the run, and restarts the reply.
                return protocol.TextReset()
        if event.seq is None:
            return self._project_live_event(event)
        return self._project_logged_event(event)

    def _project_live_event(self, event: events.AnyEvent) -> protocol.ClientEvent | None:
        match event.type:
            case "reasoning_delta" if self._sharing.reasoning:
                return protocol.ReasoningDelta(event.text)
            case "text_reset":
                return protocol.TextReset()
            case "retrying":
                return protocol.Retrying(attempt=event.attempt, delay=event.delay)
            case "tool_progress":
                return protocol.ToolProgress(
                    call=event.call, name=event.name, text=event.text, data=event.data
                )
            case "channel_message":
                return protocol.ChannelMessage(channel=event.channel, data=event.data)
            case "child_event" if isinstance(event.event, events.ToolStarted):
                return protocol.ChildStep(call=event.call, agent=event.agent, name=event.event.name)
        return None

    def _project_logged_event(self, event: events.AnyEvent) -> protocol.ClientEvent | None:
        match event.type:
            case "input_queued":
                return self._project_input_queued(event)
            case "input_taken":
                message_ids = [
                    to_message_id(input_id)
                    for input_id in event.ids
                    if not is_runtime_input(input_id)
                ]
                return protocol.InputTaken(event.seq, ids=message_ids)
            case "input_withdrawn":
                return protocol.InputWithdrawn(event.seq, id=to_message_id(event.id))
            case "messages_added":
                return self._project_messages_added(event)
            case "run_started":
                return protocol.RunStarted(event.seq)
            case "replied":
                return self._project_replied(event)
            case "tool_started":
                arguments = self._redact_unless_shared(event.name, event.arguments)
                return protocol.ToolStarted(
                    event.seq, call=event.call, name=event.name, arguments=arguments
                )
            case "tool_finished":
                return self._project_tool_finished(event)
            case "wait_opened":
                return protocol.WaitOpened(event.seq, wait=self._project_wait(event.wait))
            case "wait_claimed":
                return protocol.WaitClaimed(
                    event.seq, id=event.id, by=event.by, deadline=event.deadline
                )
            case "wait_answered":
                answer = event.answer
                return protocol.WaitAnswered(
                    event.seq, id=event.id, approve=answer.approve, expired=answer.expired
                )
            case "run_paused":
                return protocol.RunPaused(event.seq, error=_project_failure(event.failure))
            case "run_finished":
                return self._project_run_finished(event)
            case "renamed":
                return protocol.Renamed(event.seq, title=event.title)
            case "sections_shown":
                changes = msgspec.convert(event.changes, dict[str, protocol.ShownSection | None])
                return protocol.SectionsShown(event.seq, changes=changes)
            case "recorded":
                return _project_record(event)
        return None

    def _project_input_queued(self, event: events.InputQueued) -> protocol.InputQueued | None:
        user_messages = [message for message in event.messages if message.role == "user"]
        if not user_messages:
            return None
        text = "\n\n".join(message.text for message in user_messages)
        files = [file for message in user_messages for file in message.media]
        message = self._project_message(
            Message.of("user", [text, *files]),
            message_id=to_message_id(event.id),
            created_at=event.at,
            state="steering" if event.mode == "steer" else "queued",
        )
        return protocol.InputQueued(
            event.seq, message=message, starts=event.wakes or event.interrupts
        )

    def _project_messages_added(self, event: events.MessagesAdded) -> protocol.MessagesAdded | None:
        messages = [
            self._project_message(
                message, message_id=f"added:{event.seq}:{index}", created_at=event.at
            )
            for index, message in enumerate(event.messages)
            if message.role in ("user", "assistant") and (message.text or message.media)
        ]
        return protocol.MessagesAdded(event.seq, messages=messages) if messages else None

    def _project_replied(self, event: events.Replied) -> protocol.Replied:
        reply = event.reply
        message = self._project_message(
            reply.message, message_id=event.id, created_at=event.at, sources=reply.sources
        )
        message.tools.extend(
            protocol.ToolActivity(
                id=f"{event.id}-{index}",
                name=call.name,
                status="queued",
                arguments=self._redact_unless_shared(call.name, call.arguments),
                result=None,
                shared=None,
            )
            for index, call in enumerate(reply.tool_calls)
        )
        return protocol.Replied(
            event.seq,
            message=message,
            usage=msgspec.convert(reply.usage, protocol.TokenUsage, from_attributes=True),
            context=protocol.ContextUse(tokens=reply.usage.total_tokens, window=event.window),
        )

    def _project_tool_finished(self, event: events.ToolFinished) -> protocol.ToolFinished:
        tool_name = event.message.name or ""
        # The text of a provisional result is an instruction to the model.
        result = None if event.outcome == "pending" else event.message.text
        return protocol.ToolFinished(
            event.seq,
            call=event.call,
            name=tool_name,
            outcome=event.outcome,
            result=self._redact_unless_shared(tool_name, result),
            shared=event.shared,
            sources=_project_sources(event.sources),
        )

    def _project_run_finished(self, event: events.RunFinished) -> protocol.RunFinished:
        partial_reply = None
        if event.partial:
            partial_reply = self._project_message(
                Message.of("assistant", event.partial),
                message_id=f"partial:{event.seq}",
                created_at=event.at,
                state="aborted",
            )
        assert event.status != "waiting"  # A run that waits logs `run_paused`.
        return protocol.RunFinished(
            event.seq,
            status=event.status,
            reason=event.reason,
            error=_project_failure(event.failure),
            partial=partial_reply,
            more=event.next is not None,
        )

    def _project_wait(self, wait: Pending) -> protocol.OpenWait:
        can_answer = wait.role is None or wait.role in self._user.roles
        # An approver must see the arguments, even those of a tool that is not shared.
        is_approver = can_answer and wait.kind == "approval"
        shows_arguments = is_approver or self._sharing.is_tool_shared(wait.name)
        return protocol.OpenWait(
            id=wait.id,
            conversation=wait.conversation,
            call=wait.call,
            name=wait.name,
            kind=wait.kind,
            arguments=wait.arguments if shows_arguments else None,
            data=wait.data if can_answer else None,
            role=wait.role,
            deadline=wait.deadline,
            claimed_by=wait.claimed_by,
            can_answer=can_answer,
            owner=wait.owner,
            opened_at=wait.opened_at,
            detached=wait.detached,
        )

    def _project_message(
        self,
        message: Message,
        *,
        message_id: str,
        created_at: float,
        state: protocol.MessageState = "done",
        sources: Sequence[Source] = (),
    ) -> protocol.ChatMessage:
        reasoning = ""
        if self._sharing.reasoning:
            reasoning = "".join(part.text for part in message.parts if isinstance(part, Reasoning))
        attachments = [
            to_attachment(part) for part in message.parts if isinstance(part, Media) and part.blob
        ]
        return protocol.ChatMessage(
            id=message_id,
            role="user" if message.role == "user" else "assistant",
            text=message.text,
            created_at=created_at,
            state=state,
            reasoning=reasoning,
            attachments=attachments,
            tools=[],
            sources=_project_sources(sources),
            rating=None,
        )

    def _redact_unless_shared[T](self, tool_name: str, value: T) -> T | None:
        return value if self._sharing.is_tool_shared(tool_name) else None


def _project_record(event: events.Recorded) -> protocol.ClientEvent | None:
    try:
        if event.name == SUGGESTIONS_RECORD:
            return protocol.Suggested(event.seq, suggestions=msgspec.convert(event.data, list[str]))
        if event.name == SOURCES_RECORD:
            sources = msgspec.convert(event.data, list[Source])
            return protocol.Cited(event.seq, sources=_project_sources(sources))
        if event.name == FEEDBACK_RECORD:
            feedback = msgspec.convert(event.data, protocol.GiveFeedback)
            return protocol.Rated(event.seq, message=feedback.message or "", rating=feedback.rating)
    except msgspec.ValidationError:
        pass  # The application's own record, which has the same name as one of these.
    return None


def _project_sources(sources: Iterable[Source]) -> list[protocol.Source]:
    return [protocol.Source(title=source.title, url=source.url, id=source.id) for source in sources]


def _project_failure(failure: events.Failure | None) -> protocol.RunFailure | None:
    """Return a fixed message for `failure`, whose own message may hold secrets."""
    if failure is None:
        return None
    if failure.error != "ModelError":
        return _INTERNAL_FAILURE
    return _MODEL_FAILURES_BY_KIND.get(failure.kind or "", _DEFAULT_MODEL_FAILURE)
