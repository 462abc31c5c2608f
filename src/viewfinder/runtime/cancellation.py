"""How an abort, or the loss of the lease, reaches the code that is running."""

import asyncio
from collections.abc import Callable
from typing import Any

from viewfinder.records.errors import UsageError


class AgentClosedError(UsageError):
    """The agent was closed while a caller waited for one of its conversations."""


class RunAborted(BaseException):
    """The run was aborted."""


class LeaseReleased(BaseException):
    """This process must stop executing the run: it is shutting down, or it has lost the lease."""


class CancelScope:
    """A context manager for the code that may be cancelled: renders, hooks, model calls and tools.

    The loop's own writes stay outside it, so an abort never loses a finished tool's result.
    Several tasks may be inside at once.

    Args:
        raise_if_cancelled: Raises `RunAborted` or `LeaseReleased` if the run must not continue.
    """

    __slots__ = ("_cancelled_tasks", "_loop", "_raise_if_cancelled", "_tasks")

    def __init__(
        self, loop: asyncio.AbstractEventLoop, raise_if_cancelled: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._raise_if_cancelled = raise_if_cancelled
        self._tasks: set[asyncio.Task[Any] | None] = set()
        self._cancelled_tasks: set[asyncio.Task[Any]] = set()

    def has_task(self, task: asyncio.Task[Any] | None) -> bool:
        return task in self._tasks

    def schedule_cancellation(self) -> None:
        """Cancel the tasks that are inside, if the run must not continue."""
        # Deferred, so that each task is suspended at an `await` inside the scope.
        if self._tasks:
            self._loop.call_soon(self._cancel_tasks, set(self._tasks))

    def _cancel_tasks(self, tasks: set[asyncio.Task[Any] | None]) -> None:
        try:
            self._raise_if_cancelled()
        except RunAborted, LeaseReleased:
            for task in (tasks & self._tasks) - self._cancelled_tasks:
                if task and task.cancel():
                    self._cancelled_tasks.add(task)

    def __enter__(self) -> None:
        self._raise_if_cancelled()
        self._tasks.add(asyncio.current_task(self._loop))

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        task = asyncio.current_task(self._loop)
        self._tasks.discard(task)
        if task and task in self._cancelled_tasks:
            self._cancelled_tasks.remove(task)
            other_cancel_count = task.uncancel()
            if error_type is not None and not other_cancel_count:
                self._raise_if_cancelled()  # Replaces the `CancelledError` with its reason.


def is_current_task_cancelling() -> bool:
    """Whether the calling task itself was cancelled, rather than something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
