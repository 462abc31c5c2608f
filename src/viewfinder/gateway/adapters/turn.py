"""One request and its run, for protocols that have no cursor."""

import base64
import hashlib
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Self

from viewfinder import Conversation, ConversationInfo, Media, events
from viewfinder.gateway import protocol
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.errors import BadRequestError
from viewfinder.gateway.files import to_media
from viewfinder.gateway.ids import to_input_id

_CONTENT_HASH_LENGTH = 8


class Turn:
    """Submits answers, a message or both, and then reads the resulting run with `iter_batches`.

    Attributes:
        context: The request.
        chat: The conversation.
        initial_info: The conversation's info before the turn submitted anything.
        has_answered: Whether the turn has answered a wait.
    """

    def __init__(
        self, context: RequestContext, chat: Conversation, initial_info: ConversationInfo
    ) -> None:
        self.context = context
        self.chat = chat
        self.initial_info = initial_info
        self.has_answered = False
        self._start_cursor = initial_info.seq
        self._message_id: str | None = None
        """The message whose run the turn reads. With None, it reads the run in progress."""

    @classmethod
    async def from_thread(
        cls, context: RequestContext, agent_key: str | None, thread_id: str
    ) -> Self:
        """Start a turn in the user's conversation for `thread_id` with the agent `agent_key`.

        Raises:
            RateLimitError: The user has too many open streams.
            NotFoundError: No agent has `agent_key`.
        """
        # Checked here as well as when the stream starts, so that a rejected request logs nothing.
        context.service.streams.check_stream_limit(context.user.key)
        chat = await context.service.registry.resolve_thread(context.user, agent_key, thread_id)
        return cls(context, chat, await chat.info())

    async def answer_wait(self, answer: protocol.AnswerWait) -> None:
        """Log the user's `answer` to an open wait."""
        await self.context.service.answer_wait(self.context.user, self.chat, answer)
        self.has_answered = True

    async def send_message(
        self, message_id: str, text: str, files: Sequence[Media] = (), page: object = None
    ) -> None:
        """Log the user's message. The parameters are those of `Service.send_message`.

        A repeated message replays its original run, or resumes that run if it is the latest and it
        failed or was aborted.
        """
        # These clients keep a message's id when the user edits it, so the id includes the content.
        message_id = f"{message_id}:{_hash_content(text, files)}"
        self.chat = await self.context.service.send_message(
            self.context.user, self.chat, message_id=message_id, text=text, files=files, page=page
        )
        if await self._is_new_message(message_id):
            self._message_id = message_id
        elif not self.has_answered:
            await self._replay_or_resume_run(message_id)

    async def _is_new_message(self, message_id: str) -> bool:
        """Whether the message was logged during this turn."""
        if not self.initial_info.seq:
            return True
        input_id = to_input_id(message_id)
        new_events = await self.chat.log(self._start_cursor)
        return any(event.type == "input_queued" and event.id == input_id for event in new_events)

    async def _replay_or_resume_run(self, message_id: str) -> None:
        input_id = to_input_id(message_id)
        transcript = await self.context.load_transcript(await self.chat.info())
        is_latest_input = next(reversed(transcript.input_cursors)) == input_id
        if is_latest_input and await self._is_last_run_resumable():
            await self.context.service.resume_run(self.context.user, self.chat)
        else:
            self._message_id = message_id
            self._start_cursor = transcript.input_cursors[input_id]

    async def _is_last_run_resumable(self) -> bool:
        if self.initial_info.status != "idle":
            return False
        runs = await self.chat.runs()
        return bool(runs) and runs[-1].status in ("failed", "aborted")

    def decode_file(self, encoded_data: str, name: str, content_type: str) -> Media:
        """Decode a base64 file, and count it against the user's upload rate.

        Raises:
            Refusal: The data is not base64, its type is unsupported, or the rate is exceeded.
        """
        try:
            data = base64.b64decode(encoded_data)
        except ValueError:
            raise BadRequestError("A file's data is not base64.") from None
        self.context.service.rate_limits.uploads.acquire_tokens(self.context.user.key, len(data))
        return to_media(data, name, content_type)

    async def iter_batches(
        self, *, ignore_pauses: bool = False
    ) -> AsyncGenerator[list[protocol.ClientEvent]]:
        """Yield the run's events until it finishes or, unless `ignore_pauses`, until it pauses.

        With `ignore_pauses`, a run whose calls are detached ends with the run that reports them.
        """
        projector = self.context.create_projector()
        info = await self.chat.info()
        run_filter = _RunFilter(
            message_id=self._message_id,
            head_cursor=info.seq,
            ignore_pauses=ignore_pauses,
            has_started=self._message_id is None,
        )
        is_waiting = info.status == "waiting" or any(wait.detached for wait in info.pending)
        expects_events = info.status == "running" or (ignore_pauses and is_waiting)
        source = self.chat.batches(self._start_cursor) if expects_events else self._replay_log()
        async with aclosing(source) as batches:
            async for batch in batches:
                yield run_filter.select_events(projector.project_events(batch))
                if run_filter.has_ended:
                    return

    async def _replay_log(self) -> AsyncGenerator[Sequence[events.AnyEvent]]:
        yield await self.chat.log(self._start_cursor)

    async def load_open_waits(self) -> list[protocol.OpenWait]:
        """Return the waits that block the conversation now, as the user sees them."""
        waits = [wait for wait in await self.chat.pending() if not wait.detached]
        return self.context.create_projector().project_waits(waits)


@dataclass(slots=True, kw_only=True)
class _RunFilter:
    """Selects the events of the run that takes `message_id` from a conversation's events."""

    message_id: str | None
    head_cursor: int
    """The end of the log when reading began. Events up to it are replayed."""
    ignore_pauses: bool
    has_started: bool
    has_ended: bool = False
    detached_call_ids: set[str] = field(default_factory=set)
    """With `ignore_pauses`, the run's calls that are detached and have no final result yet."""
    has_run_finished: bool = False

    def select_events(self, batch: Sequence[protocol.ClientEvent]) -> list[protocol.ClientEvent]:
        selected = []
        for event in batch:
            if event.type == "input_taken" and self.message_id in event.ids:
                self.has_started = True
            if self.ignore_pauses and self.has_started:
                self._track_detached_calls(event)
                if self.detached_call_ids:
                    continue
            self.has_ended = self._is_final_event(event)
            if self.has_started or self.has_ended:
                selected.append(event)
            if self.has_ended:
                break
        return selected

    def _track_detached_calls(self, event: protocol.ClientEvent) -> None:
        match event.type:
            case "run_finished":
                self.has_run_finished = True
            case "tool_finished" if event.outcome != "pending":
                self.detached_call_ids.discard(event.call)
            case "tool_finished" if not self.has_run_finished:
                self.detached_call_ids.add(event.call)

    def _is_final_event(self, event: protocol.ClientEvent) -> bool:
        match event.type:
            case "run_paused" if not self.ignore_pauses:
                return event.seq > self.head_cursor  # A replayed pause may have been answered.
            case "input_withdrawn":
                return event.id == self.message_id
            case "run_finished":
                # If an earlier run ends and starts no other, the message stays in the queue.
                return self.has_started or (event.seq > self.head_cursor and not event.more)
        return False


def _hash_content(text: str, files: Sequence[Media]) -> str:
    content = text + "".join(file.blob.hash for file in files if file.blob)
    return hashlib.sha256(content.encode()).hexdigest()[:_CONTENT_HASH_LENGTH]
