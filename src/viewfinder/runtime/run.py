"""The handle on a run: iterate it for events, await it for the result, or both."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any, Self

from viewfinder.records.events import AbortRequested, InputWithdrawn, LogEvent, RunFinished
from viewfinder.records.result import RunResult
from viewfinder.runtime.deletion import is_same_log
from viewfinder.runtime.event_log import AnyEvent
from viewfinder.runtime.failures import is_fully_logged, rebuild_exception
from viewfinder.runtime.notifier import Notifier
from viewfinder.runtime.output import OutputParser, PartialOutputIterator
from viewfinder.runtime.run_subscription import NO_RUN, RunSubscription, RunTarget
from viewfinder.runtime.session import Session
from viewfinder.runtime.state import ConversationState, RunState

type AttachHandle = Callable[[Session, RunTarget], None]
type StartRun = Callable[[AttachHandle], Awaitable[None]]
"""Commits whatever starts the run, and then calls its argument without awaiting in between."""


class Run[T]:
    """A run, as `Conversation.send`, `resume` and `answer` return it.

    It starts at once, and continues whether or not anyone reads it. `await run` returns its
    `RunResult`, or raises the error that it failed with. `async for` yields its events from the
    start. Cancelling `await run` aborts the run, as it would a task. Leaving `async for` does not.
    If it fails while nobody awaits or iterates it, the error goes to the `viewfinder` logger.
    """

    def __init__(self, session: Session, start: StartRun, parser: OutputParser | None) -> None:
        self._session = session
        self._parser = parser
        self._notifier = Notifier()
        self._subscription = RunSubscription(session.log, self._notifier)
        self._is_accepted = False
        self._has_reader = False
        self._log_created_at: float | None = None
        self._has_unlogged_error = False
        self._task: asyncio.Task[RunResult[Any]] = session.spawn_writer(
            self._follow_run(start), self._on_task_done
        )

    async def accepted(self) -> None:
        """Return once the input or the answer is in the log, or raise the reason why it is not."""
        await self._notifier.wait_until(lambda: self._is_accepted or self._subscription.is_closed)
        if not self._is_accepted:
            self._task.result()

    async def abort(self, *, marker: bool = True) -> None:
        """Abort this run. If its input is still queued behind another run, withdraw the input.

        Args:
            marker: Whether the model is told, in the next run, that it was interrupted.
        """
        await self.accepted()
        events = await self._session.commit(lambda state: self._decide_abort(state, marker))
        if events and events[0].type == "abort_requested":
            await self._session.wait_until_aborted()

    async def wait_for_call_error(self) -> str | None:
        """For the run of `answer`: return why the approved call did not run, or None.

        It returns as soon as the call starts or is refused, and at the latest when the run stops.
        For a sub-agent's call, it waits for the sub-agent. Cancelling it does not abort the run.
        """
        await self.accepted()
        await self._notifier.wait_until(
            lambda: self._subscription.is_closed or not self._is_answer_unused()
        )
        return self._get_call_error()

    def __await__(self) -> Generator[Any, None, RunResult[T]]:
        self._has_reader = True
        return self._wait_for_task().__await__()

    def __aiter__(self) -> AsyncIterator[AnyEvent]:
        self._has_reader = True
        events = _EventIterator(self._subscription, self._notifier, self._task)
        return PartialOutputIterator(events, self._parser) if self._parser else events

    def _decide_abort(self, state: ConversationState, marker: bool) -> list[LogEvent]:
        target = self._subscription.target
        if target.is_deleted or not is_same_log(state.info, self._log_created_at):
            return []
        return _build_abort_events(state, target, marker)

    async def _wait_for_task(self) -> RunResult[T]:
        if not self._task.done():
            self._session.check_not_reentrant()
            try:
                await self._notifier.wait_until(lambda: self._subscription.is_closed)
            except asyncio.CancelledError:
                is_ending = self._task.done() or self._task.cancelling()
                if not (is_ending or self._session.services.closing.is_set()):
                    await self.abort()
                raise
        return self._task.result()

    async def _follow_run(self, start: StartRun) -> RunResult[Any]:
        """Nothing is awaited after the subscription closes, so its waiters find this task done."""
        with self._session.log.watch_store():
            try:
                await start(self._attach_handle)
                self._subscription.add_streamed_text()
                self._is_accepted = True
                self._notifier.notify()
                result = await self._wait_for_result()
            finally:
                self._subscription.close()
        if self._parser and result.status == "done":
            return copy.replace(result, _output=self._parser.parse_answer(result.text))
        return result

    def _attach_handle(self, session: Session, target: RunTarget) -> None:
        self._session = session
        self._log_created_at = session.state.info.created_at
        if target.input_id is not None and target.input_id in session.state.inputs.queue:
            session.local.inputs.save_context(target.input_id)
        session.handles.attach_subscription(self._subscription, target)

    async def _wait_for_result(self) -> RunResult[Any]:
        session = self._session
        subscription = self._subscription
        input_id = subscription.target.input_id
        self._share_parser()
        try:
            with session.handles.register_handle(self._is_reading_run):
                await self._notifier.wait_until(
                    lambda: subscription.is_active or subscription.error is not None
                )
                if subscription.error:
                    raise subscription.error
                await session.execute_until(self._has_result, input_id)
                while self._follow_answer_to_next_run():
                    await session.execute_until(self._has_result)
            return self._build_result(session.state)
        finally:
            if input_id and input_id not in session.state.inputs.queue:
                session.local.inputs.pop_context(input_id)  # Unused if another process ran it.

    def _is_reading_run(self, run_seq: int) -> bool:
        run = self._subscription.target.find_run(self._session.state)
        return self._has_reader and run is not None and run.seq == run_seq

    def _share_parser(self) -> None:
        """Give the loop the type of the answer, so that it can ask the model for repairs."""
        target = self._subscription.target
        run = target.find_run(self._session.state)
        if self._parser and not (run and run.ending):
            send_id = run.send_id if run else target.input_id
            self._session.local.inputs.set_parser(send_id or "", self._parser)

    def _has_result(self, state: ConversationState) -> bool:
        target = self._subscription.target
        run = target.find_run(state)
        if run is None:
            return target.is_deleted or state.info.status != "running"
        return run.ending is not None or state.info.status == "waiting"

    def _build_result(self, state: ConversationState) -> RunResult[Any]:
        target = self._subscription.target
        run = target.find_run(state) or _build_unstarted_run(state, target)
        result = state.build_result(run)
        if run.failure is None:
            return self._add_call_error(result)
        if error := self._session.handles.get_run_error(run.seq):
            self._has_unlogged_error = self._has_reader and not is_fully_logged(error)
            raise error
        raise rebuild_exception(run.failure, result.text)

    def _follow_answer_to_next_run(self) -> bool:
        """Select the next run, if this one ended before it could use the answer."""
        target = self._subscription.target
        run = target.find_run(self._session.state)
        has_next_run = run is not None and run.ending is not None and run.ending.next is not None
        if target.run_index is None or not (has_next_run and self._is_answer_unused()):
            return False
        next_target = copy.replace(target, run_index=target.run_index + 1)
        self._subscription.set_target(self._session.log, next_target)
        return True

    def _is_answer_unused(self) -> bool:
        wait_id = self._subscription.target.wait_id
        return wait_id is not None and self._session.state.runs.is_answer_unused(wait_id)

    def _get_call_error(self) -> str | None:
        wait_id = self._subscription.target.wait_id
        return self._session.state.runs.unused_approvals.get(wait_id) if wait_id else None

    def _add_call_error(self, result: RunResult[Any]) -> RunResult[Any]:
        """Keep whoever approved a call that did not run from reading the result as a success."""
        call_error = self._get_call_error()
        if call_error is None:
            return result
        if result.status == "done":
            return copy.replace(result, status="stopped", reason="not_run", call_error=call_error)
        return copy.replace(result, call_error=call_error)

    def _on_task_done(self) -> None:
        self._subscription.close()  # In case the task was cancelled before it started.
        # An error whose details are in the log or the logger need not be raised. Any other is left
        # unretrieved, so that asyncio reports it if the reader left `async for` early.
        if not (self._task.cancelled() or self._has_unlogged_error):
            self._task.exception()


class _EventIterator:
    """One reader's position in a run's events. After the last one, it raises the run's error."""

    __slots__ = ("_index", "_notifier", "_subscription", "_task")

    def __init__(
        self, subscription: RunSubscription, notifier: Notifier, task: asyncio.Task[Any]
    ) -> None:
        self._subscription = subscription
        self._notifier = notifier
        self._task = task
        self._index = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyEvent:
        events = self._subscription.events
        if self._index == len(events):
            await self._notifier.wait_until(self._is_readable)
            if self._index == len(events):
                self._task.result()
                raise StopAsyncIteration
        self._index += 1
        return events[self._index - 1]

    def _is_readable(self) -> bool:
        return self._index < len(self._subscription.events) or self._subscription.is_closed


def _build_abort_events(
    state: ConversationState, target: RunTarget, marker: bool
) -> list[LogEvent]:
    run = target.find_run(state)
    current = state.runs.current
    if run is None:
        is_active = current is None and state.get_next_input_id() == target.input_id
    else:
        is_active = run is current
    if is_active and state.info.status != "idle":
        return [] if state.runs.abort_request else [AbortRequested(marker)]
    if target.input_id is not None and target.input_id in state.inputs.queue:
        return [InputWithdrawn(target.input_id)]
    return []


def _build_unstarted_run(state: ConversationState, target: RunTarget) -> RunState:
    """Return a stand-in for a run that did not start, to build a result from."""
    if target.is_deleted:
        return RunState(0, ending=RunFinished("aborted", "deleted"))
    if state.info.status != "idle":  # The input is queued behind a run that waits.
        return RunState(0)
    if target == NO_RUN:  # There was nothing to resume.
        return RunState(0, ending=RunFinished("done", "end"))
    return RunState(0, ending=RunFinished("aborted", "aborted"))  # The run before it was aborted.
