"""HTTP connection pools. Each event loop has one, which all models share and which ends with it."""

import asyncio
import atexit
import concurrent.futures
import os
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress

import aiohttp

_KEEPALIVE_TIMEOUT = 60
_CONNECT_TIMEOUT = 30
_EXIT_TIMEOUT = 1

_pools_by_loop: dict[asyncio.AbstractEventLoop, ConnectionPool] = {}
_inherited_pools: list[ConnectionPool] = []
"""The pools of the parent process. The references prevent finalizers from closing its sockets."""


class ConnectionPool:
    """A reference-counted aiohttp session. It closes once it is unregistered and unreferenced."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
        )
        self.connected_origins: set[str] = set()
        """The origins of the servers to which a keep-alive connection may be open."""
        self._loop = loop
        self._reference_count = 0
        # An event loop has no shutdown hook, but it closes the async generators started on it.
        self._shutdown_hook = self._close_on_shutdown()
        _advance_without_loop(anext(self._shutdown_hook))

    def add_reference(self) -> None:
        """Keep the session open until the matching `release_reference`."""
        self._reference_count += 1

    async def release_reference(self) -> None:
        """Release a reference, and close the session if the pool is unregistered and idle."""
        self._reference_count -= 1
        if not self._is_registered:
            await self.close_if_idle()

    async def close_if_idle(self) -> None:
        """Close the session unless a request holds a reference."""
        if not self._reference_count:
            await self.close_session()

    def close_session(self) -> Awaitable[None]:
        """Unregister the pool and close the session, even if requests are in flight."""
        return self._shutdown_hook.aclose()

    @property
    def _is_registered(self) -> bool:
        return _pools_by_loop.get(self._loop) is self

    async def _close_on_shutdown(self) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            if self._is_registered:
                del _pools_by_loop[self._loop]
            await self.session.close()


def acquire_pool() -> ConnectionPool:
    """Return the running loop's pool. The caller must call its `release_reference`."""
    loop = asyncio.get_running_loop()
    pool = _pools_by_loop.get(loop)
    if pool is None:
        _close_orphaned_pools()
        pool = _pools_by_loop[loop] = ConnectionPool(loop)
    pool.add_reference()
    return pool


async def close_pool_when_idle() -> None:
    """Close the running loop's pool once its requests finish. Later requests get a new pool."""
    pool = _pools_by_loop.pop(asyncio.get_running_loop(), None)
    if pool is not None:
        await pool.close_if_idle()


def _close_orphaned_pools() -> None:
    """Close the pools of loops that were closed without shutting down their async generators."""
    for loop, pool in list(_pools_by_loop.items()):
        if loop.is_closed():
            _advance_without_loop(pool.close_session())


def _advance_without_loop(awaitable: Awaitable[None]) -> None:
    """Run `awaitable` until it finishes, suspends, or fails for lack of an event loop."""
    with suppress(StopIteration, RuntimeError, ValueError):
        awaitable.__await__().send(None)


@atexit.register
def _close_pools_at_exit() -> None:
    for loop, pool in list(_pools_by_loop.items()):
        if loop.is_closed():
            _advance_without_loop(pool.close_session())
        elif loop.is_running():  # In a daemon thread.
            future = asyncio.run_coroutine_threadsafe(close_pool_when_idle(), loop)
            concurrent.futures.wait([future], timeout=_EXIT_TIMEOUT)
        else:
            loop.run_until_complete(pool.close_session())


def _detach_inherited_pools() -> None:
    """Unregister all pools in a forked child, which must not use or close its parent's sockets."""
    _inherited_pools.extend(_pools_by_loop.values())
    _pools_by_loop.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_inherited_pools)
