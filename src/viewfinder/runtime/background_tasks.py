"""The tasks that a session manager starts, and awaits when it closes."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any

type DoneCallback = Callable[[], None]


class BackgroundTasks:
    """Holds a strong reference to each task until it is done."""

    __slots__ = ("_callbacks", "loop")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._callbacks: dict[asyncio.Task[Any], DoneCallback | None] = {}

    def spawn[T](
        self,
        coroutine: Coroutine[Any, Any, T],
        *,
        on_done: DoneCallback | None = None,
        context: contextvars.Context | None = None,
    ) -> asyncio.Task[T]:
        """Start a task. `on_done` is called after it, even if it is cancelled before it starts."""
        # The loop's task factory is bypassed. An eager one, such as Textual's, would start the
        # coroutine before the caller has finished its own initialisation.
        task = asyncio.Task(coroutine, loop=self.loop, context=context)
        self._callbacks[task] = on_done
        task.add_done_callback(self._on_task_done, context=context)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        on_done = self._callbacks.pop(task)
        if on_done:
            on_done()

    async def aclose(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the tasks, and cancel those that are still running."""
        tasks = self._callbacks.keys() - {asyncio.current_task()}
        if tasks:
            _, unfinished = await asyncio.wait(tasks, timeout=timeout)
            for task in unfinished:
                task.cancel()
