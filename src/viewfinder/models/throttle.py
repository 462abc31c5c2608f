"""A concurrency limit and a rate-limit pause for model calls."""

import asyncio
import math
import threading
import time
from collections import deque
from concurrent.futures import Future


class Throttle:
    """An async FIFO semaphore that can be paused, and that works across threads and event loops.

    Args:
        max_concurrency: The maximum number of concurrent calls, or None for no limit.
    """

    def __init__(self, max_concurrency: int | None) -> None:
        self._free_slot_count = max_concurrency or math.inf
        self._waiters: deque[Future[None]] = deque()
        self._lock = threading.Lock()
        self._resume_time = 0.0

    def pause_calls(self, seconds: float) -> None:
        """Prevent any call from starting for `seconds`."""
        self._resume_time = max(self._resume_time, time.monotonic() + seconds)

    async def __aenter__(self) -> None:
        waiter: Future[None] | None = None
        with self._lock:
            if self._free_slot_count:
                self._free_slot_count -= 1
            else:
                waiter = Future()
                self._waiters.append(waiter)
        try:
            if waiter:
                await asyncio.wrap_future(waiter)
            while (delay := self._resume_time - time.monotonic()) > 0:
                await asyncio.sleep(delay)
        except asyncio.CancelledError:
            # `cancel` fails if a slot has already been transferred to the waiter.
            holds_slot = waiter is None or not waiter.cancel()
            if holds_slot:
                self._release_slot()
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        self._release_slot()

    def _release_slot(self) -> None:
        """Transfer a slot to the first waiter that is not cancelled, or else mark it free."""
        with self._lock:
            while self._waiters:
                waiter = self._waiters.popleft()
                if waiter.set_running_or_notify_cancel():
                    waiter.set_result(None)
                    return
            self._free_slot_count += 1
