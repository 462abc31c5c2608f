"""Helpers for tests that run workers."""

import asyncio
import contextlib

from tests.waiting import wait_until
from viewfinder import ConversationInfo, work


@contextlib.asynccontextmanager
async def run_worker(agent):
    worker = asyncio.create_task(work(agent))
    try:
        yield
    finally:
        worker.cancel()
        await asyncio.wait([worker])


async def has_worker(agent):
    """Return whether the PostgreSQL store of `agent` has a live worker for its name."""
    return await agent.store.dispatch(ConversationInfo("probe", agent.name))


async def wait_for_worker(agent):
    await wait_until(lambda: has_worker(agent))
