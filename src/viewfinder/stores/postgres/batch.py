"""Batching of concurrent requests into one round trip."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from viewfinder.event_loops import resolve_future

_MAX_BATCH_ITEMS = 250
_MAX_BATCH_BYTES = 8 * 2**20


class _Request[Item, Result](NamedTuple):
    item: Item
    byte_count: int
    future: asyncio.Future[Result]


class Batcher[Item, Result]:
    """Groups the items that arrive while the previous batch runs. It adds no delay.

    Args:
        execute_batch: Returns one result for each item, in order. If it raises, every item of
            that batch fails.
    """

    def __init__(self, execute_batch: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._execute_batch = execute_batch
        self._requests: deque[_Request[Item, Result]] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    def submit_item(self, item: Item, byte_count: int = 0) -> asyncio.Future[Result]:
        """Queue `item`, whose payload has `byte_count` bytes, and return its future result."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._requests.append(_Request(item, byte_count, future))
        if self._drain_task is None:
            self._drain_task = asyncio.create_task(self._drain_queue())
        return future

    async def _drain_queue(self) -> None:
        while self._requests:
            batch = self._dequeue_batch()
            try:
                results = await self._execute_batch([request.item for request in batch])
                for request, result in zip(batch, results, strict=True):
                    resolve_future(request.future, result)
            except Exception as error:
                for request in batch:
                    resolve_future(request.future, None, error)
        self._drain_task = None

    def _dequeue_batch(self) -> list[_Request[Item, Result]]:
        """Remove as many requests as fit the limits, and always at least one."""
        batch = [self._requests.popleft()]
        batch_bytes = batch[0].byte_count
        while self._requests and len(batch) < _MAX_BATCH_ITEMS:
            batch_bytes += self._requests[0].byte_count
            if batch_bytes > _MAX_BATCH_BYTES:
                break
            batch.append(self._requests.popleft())
        return batch
