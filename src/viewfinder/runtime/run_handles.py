"""The bookkeeping for the `Run` handles that wait on one conversation in this process."""

import contextlib
import contextvars
import logging
from collections.abc import Awaitable, Callable, Iterator

from viewfinder.runtime.background_tasks import BackgroundTasks
from viewfinder.runtime.event_log import EventLog
from viewfinder.runtime.queued_runs import QueuedRuns
from viewfinder.runtime.run_subscription import RunSubscription, RunTarget
from viewfinder.runtime.state import ConversationState

logger = logging.getLogger("viewfinder")

type ExecuteUntil = Callable[[Callable[[ConversationState], bool]], Awaitable[None]]
type ReaderCheck = Callable[[int], bool]
"""Whether a handle is being awaited or iterated, and is for the run with the given `seq`."""


class RunHandles:
    """Decides when each handle's subscription starts, and keeps a failed run's error for it.

    Args:
        execute_until: `Session.execute_until`. One task calls it on behalf of all queued handles.
    """

    __slots__ = (
        "_execute_until",
        "_failed_run_error",
        "_failed_run_seq",
        "_log",
        "_queued_runs",
        "_reader_checks",
        "_tasks",
    )

    def __init__(self, log: EventLog, tasks: BackgroundTasks, execute_until: ExecuteUntil) -> None:
        self._log = log
        self._tasks = tasks
        self._execute_until = execute_until
        self._queued_runs: QueuedRuns | None = None
        self._reader_checks: set[ReaderCheck] = set()
        """One for each handle that is waiting."""
        self._failed_run_seq = 0
        self._failed_run_error: Exception | None = None

    def attach_subscription(self, subscription: RunSubscription, target: RunTarget) -> None:
        """Point `subscription` at `target`, and activate it unless other handles are ahead."""
        subscription.set_target(self._log, target)
        queue = self._log.state.inputs.queue
        is_behind_others = bool(self._reader_checks) and len(queue) > 1
        if is_behind_others and target.input_id is not None and target.input_id in queue:
            self._get_queued_runs().add_subscription(target.input_id, subscription)
        else:
            subscription.activate()

    @contextlib.contextmanager
    def register_handle(self, is_reading_run: ReaderCheck) -> Iterator[None]:
        """Record, within the block, that a handle is waiting for its run."""
        self._reader_checks.add(is_reading_run)
        try:
            yield
        finally:
            self._reader_checks.remove(is_reading_run)

    def get_run_error(self, run_seq: int) -> Exception | None:
        """Return the exception of the run with `run_seq`, if it was the last to fail here."""
        return self._failed_run_error if run_seq == self._failed_run_seq else None

    def set_run_error(self, run_seq: int, error: Exception) -> None:
        """Keep `error` for the run's handles. If nobody is reading one, send it to the logger."""
        self._failed_run_seq = run_seq
        self._failed_run_error = error
        if not any(is_reading_run(run_seq) for is_reading_run in self._reader_checks):
            logger.error("A run of %s failed", self._log.id, exc_info=error)

    def _get_queued_runs(self) -> QueuedRuns:
        if self._queued_runs is None:
            queued_runs = self._queued_runs = QueuedRuns(self._log)
            self._tasks.spawn(
                self._execute_queued_runs(queued_runs),
                on_done=lambda: self._close_queued_runs(queued_runs),
                context=contextvars.Context(),  # It may take over any sender's run.
            )
        return self._queued_runs

    async def _execute_queued_runs(self, queued_runs: QueuedRuns) -> None:
        try:
            await self._execute_until(queued_runs.is_finished)
        except Exception as error:
            self._close_queued_runs(queued_runs, error)
        else:
            self._close_queued_runs(queued_runs)

    def _close_queued_runs(self, queued_runs: QueuedRuns, error: Exception | None = None) -> None:
        if self._queued_runs is queued_runs:
            self._queued_runs = None
            queued_runs.close(error)
