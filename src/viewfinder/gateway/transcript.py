"""The reducer from client events to a conversation's view, and a cache of its results."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from viewfinder import Conversation, ConversationInfo, events
from viewfinder.gateway import protocol
from viewfinder.gateway.errors import NotFoundError
from viewfinder.gateway.projector import EventProjector

_MAX_CACHE_BYTES = 32 * 2**20
_EMPTY_TRANSCRIPT_BYTES = 16 * 2**10
"""The size attributed to an empty transcript, which bounds the number of cached transcripts."""


class _CallLocation(NamedTuple):
    message: protocol.ChatMessage
    tool_index: int


class Transcript:
    """A conversation as its owner sees it, up to `info.seq`. Clients compute the same state.

    Attributes:
        size_bytes: An estimate of the memory that the transcript uses.
        input_cursors: For each input id, in log order, the cursor before the input. If a run was
            open when the input was queued, it is the cursor before that run.
    """

    def __init__(self, conversation_id: str) -> None:
        self.info = ConversationInfo(conversation_id)
        self.size_bytes = _EMPTY_TRANSCRIPT_BYTES
        self.input_cursors: dict[str, int] = {}
        self.messages: list[protocol.ChatMessage] = []
        self.queued_messages: dict[str, protocol.ChatMessage] = {}
        self.suggestions: list[str] = []
        self.sections: dict[str, protocol.ShownSection] = {}
        self.context_use = protocol.ContextUse(tokens=0, window=None)
        self.error: protocol.RunFailure | None = None
        self._call_locations: dict[str, _CallLocation] = {}
        self._reply_indexes: dict[str, int] = {}
        self._last_run_cursor: int | None = None
        self._open_run_cursor: int | None = None

    @property
    def last_reply(self) -> protocol.ChatMessage | None:
        """The last assistant message, if there is one."""
        if not self._reply_indexes:
            return None
        return self.messages[next(reversed(self._reply_indexes.values()))]

    def find_reply(self, message_id: str) -> protocol.ChatMessage | None:
        """Return the assistant message with `message_id`, if there is one."""
        index = self._reply_indexes.get(message_id)
        return None if index is None else self.messages[index]

    def get_replay_cursor(self, input_id: str | None) -> int:
        """Return a cursor before the run that takes `input_id`, or before the latest run for None.

        `input_id` may belong to a message that has not been sent yet.
        """
        if input_id is None:
            cursor = self._last_run_cursor
        else:
            cursor = self.input_cursors.get(input_id, self._open_run_cursor)
        return self.info.seq if cursor is None else cursor

    def apply_log(self, log: Sequence[events.LogEvent], projector: EventProjector) -> None:
        """Apply the events in `log` that follow `info.seq`."""
        new_events = [event for event in log if event.seq > self.info.seq]
        if not new_events:
            return
        client_events = projector.project_events(new_events)
        self.info = self.info.after(new_events)
        self.size_bytes += len(msgspec.json.encode(client_events))
        for event in new_events:
            self._update_cursors(event)
        for client_event in client_events:
            self._apply_event(client_event)

    def _update_cursors(self, event: events.LogEvent) -> None:
        match event.type:
            case "run_started":
                self._last_run_cursor = self._open_run_cursor = event.seq - 1
            case "run_finished":
                self._open_run_cursor = None
            case "input_queued":
                self.input_cursors[event.id] = self._open_run_cursor or event.seq - 1

    def _apply_event(self, event: protocol.ClientEvent) -> None:
        match event.type:
            case "input_queued":
                self.queued_messages[event.message.id] = event.message
                self.suggestions = []
            case "input_taken":
                self._dequeue_messages(event.ids)
            case "input_withdrawn":
                self.queued_messages.pop(event.id, None)
            case "messages_added":
                for message in event.messages:
                    self._append_message(message)
            case "run_started":
                self.error = None
            case "replied":
                self._append_message(event.message)
                self.context_use = event.context
            case "tool_started":
                self._update_call(event.call, status="running", arguments=event.arguments)
            case "wait_opened":
                status = "pending" if event.wait.detached else "waiting"
                self._update_call(event.wait.call, status=status)
            case "tool_finished" if event.call in self._call_locations:
                self._update_call(
                    event.call, status=event.outcome, result=event.result, shared=event.shared
                )
                self._call_locations[event.call].message.sources.extend(event.sources)
            case "run_paused":
                self.error = event.error
            case "run_finished":
                self.error = event.error
                if event.partial:
                    self._append_message(event.partial)
            case "sections_shown":
                merged = self.sections | event.changes
                self.sections = {key: section for key, section in merged.items() if section}
            case "cited" if self.last_reply:
                self.last_reply.sources.extend(event.sources)
            case "suggested":
                self.suggestions = event.suggestions
            case "rated" if event.message in self._reply_indexes:
                index = self._reply_indexes[event.message]
                self.messages[index] = replace(self.messages[index], rating=event.rating)

    def _dequeue_messages(self, message_ids: Iterable[str]) -> None:
        for message_id in message_ids:
            if message := self.queued_messages.pop(message_id, None):
                self._append_message(replace(message, state="done"))

    def _append_message(self, message: protocol.ChatMessage) -> None:
        if message.role == "assistant":
            self._reply_indexes[message.id] = len(self.messages)
        for index, activity in enumerate(message.tools):
            self._call_locations[activity.id] = _CallLocation(message, index)
        self.messages.append(message)

    def _update_call(self, call_id: str, **changes: object) -> None:
        # The wait of a background sub-agent belongs to no call in this conversation.
        if call_id in self._call_locations:
            message, index = self._call_locations[call_id]
            message.tools[index] = replace(message.tools[index], **changes)


class TranscriptCache:
    """An LRU cache of transcripts, so that a repeated read loads only the new part of the log."""

    def __init__(self) -> None:
        self._transcripts: dict[str, Transcript] = {}
        self._size_bytes = 0

    async def load_transcript(
        self, chat: Conversation, info: ConversationInfo, projector: EventProjector
    ) -> Transcript:
        """Return the transcript of `chat`, at least up to `info.seq`.

        The result is shared: the next call for the same conversation updates it in place.

        Raises:
            NotFoundError: The conversation was deleted after `info` was read.
        """
        transcript = self._transcripts.get(chat.id)
        # A different `created_at` means that the id was deleted and then reused.
        if transcript is None or transcript.info.created_at != info.created_at:
            transcript = Transcript(chat.id)
        log = await chat.log(transcript.info.seq) if transcript.info.seq < info.seq else ()
        self.evict_transcript(chat.id)  # Before its size changes.
        transcript.apply_log(log, projector)
        if transcript.info.created_at != info.created_at or transcript.info.seq < info.seq:
            raise NotFoundError("conversation")
        self._insert_transcript(chat.id, transcript)
        return transcript

    def evict_transcript(self, conversation_id: str) -> None:
        """Remove the transcript of `conversation_id`, if it is cached."""
        if transcript := self._transcripts.pop(conversation_id, None):
            self._size_bytes -= transcript.size_bytes

    def _insert_transcript(self, conversation_id: str, transcript: Transcript) -> None:
        while self._transcripts and self._size_bytes + transcript.size_bytes > _MAX_CACHE_BYTES:
            self.evict_transcript(next(iter(self._transcripts)))
        self._transcripts[conversation_id] = transcript
        self._size_bytes += transcript.size_bytes
