"""The runtime's one implementation of waiting for a condition."""

import asyncio
import contextlib
from collections.abc import Callable

type Condition = Callable[[], bool]


class Notifier:
    """Suspends tasks until their conditions hold.

    The code that changes what a condition reads calls `notify`. Conditions are evaluated there, so
    a change that satisfies no condition wakes no task.
    """

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Condition] = {}

    def notify(self) -> None:
        """Wake each task whose condition now holds."""
        for future, condition in self._waiters.items():
            if not future.done() and condition():
                future.set_result(None)

    async def wait_until(self, condition: Condition, timeout: float | None = None) -> None:
        """Return once `condition()` is true, or after `timeout` seconds.

        `condition` must be quick, and must not raise.
        """
        if timeout is not None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self.wait_until(condition)
            return
        while not condition():
            future = asyncio.get_running_loop().create_future()
            self._waiters[future] = condition
            try:
                await future
            finally:
                del self._waiters[future]
