"""A run on a gateway, selected from its conversation's event stream."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol

from viewfinder import Pending, RunResult, Usage, UsageError
from viewfinder.client.connection import GatewayConnection
from viewfinder.client.conversion import to_error
from viewfinder.events import AnyEvent, Failure, RunFinished, RunPaused, TextDelta


@dataclass(frozen=True, slots=True, kw_only=True)
class RunLocator:
    """Identifies a run in the log, once the request that starts it has been accepted.

    Attributes:
        is_start_event: Whether an event shows that the current run is the one to read.
        after: The cursor from which to read.
        until: The end of the log, if the conversation was not running after the request.
        message_id: The message that starts the run, if there is one.
        sent_at: The end of the log before the message was sent. For a repeated message, a pause
            up to this cursor may have been answered since.
        call_error: For an answer, why the approved call cannot run.
    """

    is_start_event: Callable[[AnyEvent], bool]
    after: int
    until: int | None = None
    message_id: str | None = None
    sent_at: int = 0
    call_error: str | None = None


class _Conversation(Protocol):
    """The part of `RemoteConversation` that a run uses."""

    id: str

    def events(self, after: int, *, until: int | None) -> AsyncGenerator[AnyEvent]: ...

    async def pending(self) -> list[Pending]: ...

    async def abort(self, *, message: str | None) -> bool: ...


class RemoteRun:
    """A run on a gateway. As with `Run`, iterate it for events, await it for the result, or both.

    Get one from `send`, `answer` or `resume`. Cancelling the `await` aborts the run.
    """

    def __init__(
        self,
        chat: _Conversation,
        connection: GatewayConnection,
        submission: Coroutine[Any, Any, RunLocator],
    ) -> None:
        self._chat = chat
        self._events: list[AnyEvent] = []
        self._changed = asyncio.Event()
        """Set when `_events` grows or `_reader_task` ends."""
        self._submission_task = connection.start_task(submission)
        self._reader_task = connection.start_task(self._read_run())
        self._reader_task.add_done_callback(lambda _: self._changed.set())

    async def accepted(self) -> None:
        """Wait until the message or answer is in the log."""
        await asyncio.shield(self._submission_task)

    async def wait_for_call_error(self) -> str | None:
        """For the run of `answer`: return why the approved call did not run, or None."""
        return (await asyncio.shield(self._submission_task)).call_error

    async def abort(self) -> None:
        """Abort this run, or withdraw its message if that is still queued."""
        locator = await asyncio.shield(self._submission_task)
        if not self._reader_task.done():
            await self._chat.abort(message=locator.message_id)

    def __await__(self) -> Generator[Any, None, RunResult[str]]:
        return self._wait_for_result().__await__()

    async def __aiter__(self) -> AsyncIterator[AnyEvent]:
        index = 0
        while index < len(self._events) or not self._reader_task.done():
            if index < len(self._events):
                yield self._events[index]
                index += 1
            else:
                self._changed.clear()
                await self._changed.wait()
        self._reader_task.result()  # Raises if the run failed.

    async def _wait_for_result(self) -> RunResult[str]:
        try:
            return await asyncio.shield(self._reader_task)
        except asyncio.CancelledError:
            if not self._reader_task.done():
                await self.abort()
            raise

    async def _read_run(self) -> RunResult[str]:
        locator = await self._submission_task
        state = _RunState(self._chat.id, locator)
        async with aclosing(self._chat.events(locator.after, until=locator.until)) as events:
            async for event in events:
                if run_events := state.apply_event(event):
                    self._events += run_events
                    self._changed.set()
                if state.has_ended:
                    break
        if not state.has_ended and locator.until is None:
            raise UsageError(f"The conversation {self._chat.id!r} was deleted.")
        if state.failure:
            raise to_error(state.failure)
        result = state.result
        if state.is_withdrawn:
            return result
        pending = tuple(await self._chat.pending()) if result.status == "waiting" else ()
        if locator.call_error is not None and result.status == "done":
            result = copy.replace(result, status="stopped", reason="not_run")
        return copy.replace(
            result, pending=pending, call_error=locator.call_error, _output=result.text
        )


class _RunState:
    """Reduces a conversation's events to the events and the result of one run."""

    def __init__(self, conversation_id: str, locator: RunLocator) -> None:
        self._locator = locator
        self._empty_result: RunResult[str] = RunResult(
            conversation=conversation_id, status="done", reason="end", text="", usage=Usage()
        )
        self.result = self._empty_result
        self.failure: Failure | None = None
        self.has_ended = False
        self.is_withdrawn = False
        self._has_started = False
        self._is_message_queued = False
        self._previous_event: AnyEvent | None = None
        self._streamed_length = 0
        """The number of characters of the current reply that arrived as deltas."""

    def apply_event(self, event: AnyEvent) -> list[AnyEvent]:
        """Update the state, and return the events to add to the run."""
        run_events = self._select_events(event)
        self._previous_event = event
        self.result = _reduce_result(self.result, event)
        match event.type:
            case "run_started":
                self.result = self._empty_result
            case "input_queued" if event.id == self._locator.message_id:
                self._is_message_queued = True
            case "input_withdrawn" if event.id == self._locator.message_id:
                self.result = copy.replace(self._empty_result, status="aborted", reason="aborted")
                self.failure = None
                self.is_withdrawn = True
                self.has_ended = True
            case "run_finished" | "run_paused":
                self.failure = event.failure
                self.has_ended = self._is_final_event(event)
        return run_events

    def _select_events(self, event: AnyEvent) -> list[AnyEvent]:
        run_events: list[AnyEvent] = []
        if not self._has_started:
            if not self._locator.is_start_event(event):
                return run_events
            self._has_started = True
            if self._previous_event and self._previous_event.type == "run_started":
                run_events.append(self._previous_event)
        match event.type:
            case "text_delta":
                self._streamed_length += len(event.text)
            case "text_reset":
                self._streamed_length = 0
            case "replied":
                # A reply that finished before the stream opened has no deltas.
                if missing_text := event.reply.text[self._streamed_length :]:
                    run_events.append(TextDelta(missing_text))
                self._streamed_length = 0
        run_events.append(event)
        return run_events

    def _is_final_event(self, event: RunFinished | RunPaused) -> bool:
        if event.type == "run_paused" and event.seq <= self._locator.sent_at:
            return False
        if self._has_started:
            return True
        # A message that is queued behind a paused or aborted run stays in the queue.
        starts_next_run = event.type == "run_finished" and bool(event.next)
        return self._is_message_queued and not starts_next_run


def _reduce_result(result: RunResult[str], event: AnyEvent) -> RunResult[str]:
    match event.type:
        case "replied":
            return copy.replace(
                result,
                text=event.reply.text,
                usage=result.usage + event.reply.usage,
                ticks=result.ticks + 1,
                sources=result.sources + event.reply.sources,
            )
        case "tool_finished":
            return copy.replace(result, sources=result.sources + event.sources)
        case "run_paused":
            return copy.replace(result, status="waiting", reason="waiting")
        case "run_finished":
            text = event.partial or result.text
            return copy.replace(result, status=event.status, reason=event.reason, text=text)
    return result
