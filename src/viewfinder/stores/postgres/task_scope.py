"""The event loop that owns the PostgreSQL connections, and tasks that run on it."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from viewfinder.event_loops import BackgroundLoop, call_on_loop, resolve_future

_STORE_LOOP = BackgroundLoop("viewfinder-postgres", loop_factory=asyncio.SelectorEventLoop)
"""Serves every `PostgresStore` and every event loop of the process.

It is separate from `BACKGROUND_LOOP`, which runs user code. A tool that blocked a shared loop would
stop the heartbeats, commits and notifications of every other run. Also, psycopg needs a selector
loop, and on Windows that cannot start the subprocesses that tools use.
"""


class TaskScope:
    """A set of tasks on the store loop that are cancelled together."""

    def __init__(self) -> None:
        self._loop = _STORE_LOOP.get_loop()
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def is_running(self) -> bool:
        """Whether the scope's loop runs in this process. It does not after a fork."""
        return self._loop is _STORE_LOOP.get_loop()

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Schedule `callback` on the store loop, from any thread."""
        # An empty context keeps long-lived tasks from retaining the caller's context variables.
        self._loop.call_soon_threadsafe(callback, context=contextvars.Context())

    def submit_operation[T](self, operation: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        """Run `operation` on the store loop, and return a future of the caller's loop.

        Cancelling the future does not cancel the operation, so a commit is never interrupted.
        """
        caller_loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = caller_loop.create_future()

        async def run_operation() -> None:
            try:
                result = await operation()
            except Exception as error:
                call_on_loop(caller_loop, resolve_future, future, None, error)
            else:
                call_on_loop(caller_loop, resolve_future, future, result)

        self.call_soon(lambda: self.start_task(run_operation()))
        return future

    def start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start `coroutine` as a task of this scope. Call this on the store loop."""
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def cancel_other_tasks(self, timeout: float) -> None:
        """Cancel every task but the current one, and wait up to `timeout` seconds for them."""
        tasks = [task for task in self._tasks if task is not asyncio.current_task()]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=timeout)
