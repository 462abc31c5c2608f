"""The reducer from a conversation's events to the state that the chat screen shows."""

import copy
from collections.abc import Iterable
from typing import Any

from viewfinder import ContextInfo, Message, Pending
from viewfinder.events import AnyEvent, Replied, RunFinished, ToolFinished
from viewfinder.tui.entries import Entry, NoticeEntry, ToolCallEntry, UserEntry
from viewfinder.tui.markdown import MarkdownBlock, split_markdown
from viewfinder.tui.text import (
    DETAIL_WIDTH,
    PENDING_DETAIL,
    format_arguments,
    format_event,
    format_stop_reason,
    truncate_line,
)

_MAX_DETAIL_LINES = 4
_MAX_REASONING_LENGTH = 400
_MAX_USER_TEXT_LENGTH = 10_000


class ChatState:
    """The display state of one conversation. Pass it each event, in order, with `apply`.

    Attributes:
        seq: The sequence number of the last logged event that was applied.
        status: "idle", "running" or "waiting".
        activity: A short label for the current step of the run, such as "Thinking".
        queued: The messages that the model has not yet read, by input id.
        pending: The open waits, by id, including detached ones.
        sections: The sections whose audience includes the user, by id.
        context: The context usage at the last model call.
    """

    def __init__(self) -> None:
        self.seq = 0
        self.status = "idle"
        self.activity = ""
        self.queued: dict[str, tuple[Message, ...]] = {}
        self.pending: dict[str, Pending] = {}
        self.sections: dict[str, dict[str, Any]] = {}
        self.context = ContextInfo()
        self._entries: list[Entry] = []
        self._draft = _DraftReply()
        self._entry_index_by_call_id: dict[str, int] = {}
        self._arguments_by_call_id: dict[str, dict[str, Any]] = {}
        self._last_failure: NoticeEntry | None = None

    @property
    def entries(self) -> list[Entry]:
        """The transcript, followed by the reply that is streaming."""
        return [*self._entries, *self._draft.build_entries()]

    def add_entry(self, entry: Entry) -> None:
        """Append `entry` to the transcript. It need not correspond to an event."""
        self._entries.append(entry)

    def add_failure(self, message: str) -> None:
        """Append the error `message` of a failed run, replacing a directly preceding failure."""
        if self._entries and self._entries[-1] is self._last_failure:
            self._entries.pop()
        self._last_failure = NoticeEntry(f"{message}\nType /retry to try again.", style="red")
        self.add_entry(self._last_failure)

    def apply(self, event: AnyEvent) -> None:
        """Update the state with `event`, the next logged or streamed event."""
        self.seq = event.seq or self.seq
        match event.type:
            case "text_delta":
                self._draft.append_text(event.text)
                self.activity = "Writing"
            case "reasoning_delta":
                self._draft.append_reasoning(event.text)
            case "text_reset":
                self._draft = _DraftReply()
            case "retrying" | "compacted":
                self.add_entry(NoticeEntry(format_event(event) or ""))
            case "input_queued":
                self.queued[event.id] = event.messages
            case "input_taken":
                for input_id in event.ids:
                    self._add_messages(self.queued.pop(input_id, ()))
            case "input_withdrawn":
                self.queued.pop(event.id, None)
            case "messages_added":
                self._add_messages(event.messages)
            case "run_started":
                self.status = "running"
                self.activity = "Thinking"
            case "replied":
                self._apply_replied(event)
            case "tool_started":
                self._arguments_by_call_id[event.call] = event.arguments
                self._upsert_call_entry(event.call, event.name, status="running")
                self.activity = f"Running {event.name}"
            case "tool_progress":
                self._add_progress(event.call, event.text)
            case "child_event":
                if line := format_event(event):
                    self._add_progress(event.call, line.strip())
            case "tool_finished":
                self._apply_tool_finished(event)
            case "wait_opened":
                self._apply_wait_opened(event.wait)
            case "wait_answered":
                wait = self.pending.pop(event.id, None)
                if self.status == "waiting" or (wait and wait.detached):
                    self.status = "running"
            case "sections_shown":
                merged = self.sections | event.changes
                self.sections = {key: section for key, section in merged.items() if section}
            case "run_paused":
                self.status = "waiting"
                if event.failure:
                    self.add_failure(event.failure.message)
            case "run_finished":
                self._apply_run_finished(event)

    def _apply_replied(self, event: Replied) -> None:
        self._draft = _DraftReply()
        self._add_markdown(event.reply.text)
        self._arguments_by_call_id = {
            f"{event.id}-{index}": call.arguments
            for index, call in enumerate(event.reply.tool_calls)
        }
        usage = event.reply.usage
        self.context = ContextInfo(
            tokens=usage.total_tokens, window=event.window, usage=self.context.usage + usage
        )

    def _apply_wait_opened(self, wait: Pending) -> None:
        self.pending[wait.id] = wait
        if wait.detached:
            self._mark_call_pending(wait.call, wait.name)
        elif not wait.child:
            self._upsert_call_entry(wait.call, wait.name, status="waiting")

    def _mark_call_pending(self, call_id: str, tool_name: str) -> None:
        self._upsert_call_entry(call_id, tool_name, status="pending", details=(PENDING_DETAIL,))
        for wait in self.pending.values():
            if wait.call == call_id:
                self.pending[wait.id] = copy.replace(wait, detached=True)

    def _apply_tool_finished(self, event: ToolFinished) -> None:
        if event.outcome == "pending":
            self._mark_call_pending(event.call, event.message.name or "")
            return
        self._upsert_call_entry(
            event.call,
            event.message.name or "",
            status=event.outcome,
            details=_summarize_result(event.message.text),
        )
        self.pending = {wait.id: wait for wait in self.pending.values() if wait.call != event.call}
        self.activity = "Thinking"

    def _apply_run_finished(self, event: RunFinished) -> None:
        self._draft = _DraftReply()
        self._add_markdown(event.partial)
        self.status = "idle"
        if event.failure:
            self.add_failure(event.failure.message)
        elif event.status == "aborted":
            self.add_entry(NoticeEntry("Aborted."))
        elif event.status == "stopped" and event.reason != "interrupted":
            self.add_entry(NoticeEntry(format_stop_reason(event.reason), style="yellow"))

    def _add_markdown(self, text: str | None) -> None:
        if text and not text.isspace():
            self._entries += split_markdown(text)

    def _add_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            match message.role:
                case "user":
                    self.add_entry(UserEntry(_format_user_message(message)))
                case "assistant":
                    self._add_markdown(message.text)
                case "event" if message.name != "interrupted":
                    self.add_entry(NoticeEntry(truncate_line(message.text, DETAIL_WIDTH)))

    def _find_call_entry(self, call_id: str) -> ToolCallEntry | None:
        index = self._entry_index_by_call_id.get(call_id)
        entry = None if index is None else self._entries[index]
        return entry if isinstance(entry, ToolCallEntry) else None

    def _upsert_call_entry(self, call_id: str, tool_name: str, **changes: Any) -> None:
        """Apply `changes` to the entry of `call_id`, appending the entry if there is none."""
        entry = self._find_call_entry(call_id)
        if entry is None:
            arguments = self._arguments_by_call_id.get(call_id, {})
            entry = ToolCallEntry(name=tool_name, arguments=format_arguments(arguments))
            self._entry_index_by_call_id[call_id] = len(self._entries)
            self.add_entry(entry)
        self._entries[self._entry_index_by_call_id[call_id]] = copy.replace(entry, **changes)

    def _add_progress(self, call_id: str, text: str) -> None:
        """Append the lines of `text` to the call's details, keeping the last distinct ones."""
        entry = self._find_call_entry(call_id)
        if entry is None:
            return
        new_lines = [truncate_line(line) for line in text.splitlines()[-_MAX_DETAIL_LINES:]]
        distinct_lines = tuple(dict.fromkeys([*entry.details, *filter(None, new_lines)]))
        self._upsert_call_entry(call_id, entry.name, details=distinct_lines[-_MAX_DETAIL_LINES:])


class _DraftReply:
    """The reply that is streaming. Its deltas are split into blocks only when they are read."""

    def __init__(self) -> None:
        self._blocks: list[MarkdownBlock] = []
        self._buffered_deltas: list[str] = []
        self._reasoning = ""

    def append_text(self, delta: str) -> None:
        self._buffered_deltas.append(delta)

    def append_reasoning(self, delta: str) -> None:
        self._reasoning = (self._reasoning + delta)[-_MAX_REASONING_LENGTH:]

    def build_entries(self) -> list[Entry]:
        """Return the blocks of the text, or the end of the reasoning if there is no text yet."""
        if self._buffered_deltas:
            last_block = self._blocks.pop() if self._blocks else MarkdownBlock("")
            text = last_block.text + "".join(self._buffered_deltas)
            self._blocks += split_markdown(text, is_continuation=last_block.is_continuation)
            self._buffered_deltas.clear()
        if self._reasoning and not self._blocks:
            return [NoticeEntry(self._reasoning.strip(), style="dim italic")]
        return list(self._blocks)


def _summarize_result(text: str) -> tuple[str, ...]:
    """Return the first lines of a tool result. If it is longer, the last one counts the rest."""
    lines = text.strip().splitlines()
    details = [truncate_line(line, DETAIL_WIDTH) for line in lines[:_MAX_DETAIL_LINES]]
    if len(lines) > _MAX_DETAIL_LINES:
        omitted_count = len(lines) - _MAX_DETAIL_LINES + 1
        details[-1] = f"… {omitted_count:,} more lines"
    return tuple(details)


def _format_user_message(message: Message) -> str:
    text = message.text
    omitted_count = len(text) - _MAX_USER_TEXT_LENGTH
    if omitted_count > 0:
        text = f"{text[:_MAX_USER_TEXT_LENGTH]}… ({omitted_count:,} more characters)"
    attachments = [f"[{media.name or media.media_type}]" for media in message.media]
    return "\n".join(filter(None, [text, *attachments]))
