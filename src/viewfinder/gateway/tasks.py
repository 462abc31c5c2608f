"""Tasks that outlive the request that starts them."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from viewfinder import ConversationDeletedError

logger = logging.getLogger("viewfinder")


class BackgroundTasks:
    """Keeps references to running tasks, and logs their exceptions."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `coroutine` until it returns or `cancel_tasks` is called, and return its task."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._remove_task)
        return task

    async def cancel_tasks(self) -> None:
        """Cancel the tasks of the running event loop, and wait until they have ended."""
        loop = asyncio.get_running_loop()
        tasks = [task for task in self._tasks if task.get_loop() is loop]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _remove_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        # The deletion of a conversation is the normal end of a task that works on it.
        if error and not isinstance(error, ConversationDeletedError):
            logger.error("A background task of the gateway failed", exc_info=error)
