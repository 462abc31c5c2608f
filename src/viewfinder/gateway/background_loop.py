"""Forwarding of requests to the background event loop.

Some hosts, such as Starlette's `TestClient`, create an event loop for each request. A run outlives
its request, so it cannot execute on such a loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from viewfinder.event_loops import BACKGROUND_LOOP


def is_temporary_loop(previous_loop: asyncio.AbstractEventLoop | None) -> bool:
    """Whether the running loop was created for one request, given the gateway's `previous_loop`.

    A server keeps one loop. A program that runs several loops in sequence, such as a test suite,
    runs them on its main thread.
    """
    return (
        previous_loop is not None
        and previous_loop is not asyncio.get_running_loop()
        and threading.current_thread() is not threading.main_thread()
    )


async def forward_request(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Run `app` on the background loop. `receive` and `send` still run on the caller's loop."""
    request_loop = asyncio.get_running_loop()
    background_app = _bind_to_loop(app, BACKGROUND_LOOP.get_loop())
    await background_app(
        scope, _bind_to_loop(receive, request_loop), _bind_to_loop(send, request_loop)
    )


def _bind_to_loop[**P, T](
    function: Callable[P, Awaitable[T]], loop: asyncio.AbstractEventLoop
) -> Callable[P, Awaitable[T]]:
    """Return a function that can be awaited on any loop, and that runs `function` on `loop`."""

    async def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        return await function(*args, **kwargs)

    def submit_call(*args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        future = asyncio.run_coroutine_threadsafe(call_function(*args, **kwargs), loop)
        return asyncio.wrap_future(future)

    return submit_call
