"""The background event loop, and helpers for code that crosses threads."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any


def find_running_loop() -> asyncio.AbstractEventLoop | None:
    """Return the calling thread's running event loop, or None if it has none."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def call_on_loop(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object
) -> None:
    """Call `callback(*arguments)` on `loop` from any thread.

    The call is immediate if `loop` is the running loop, and is dropped if `loop` is closed.
    """
    if loop is find_running_loop():
        callback(*arguments)
        return
    try:
        loop.call_soon_threadsafe(callback, *arguments)
    except RuntimeError:
        if not loop.is_closed():
            raise


def resolve_future(
    future: asyncio.Future[Any], result: object, error: BaseException | None = None
) -> None:
    """Set `error`, or else `result`, on `future`, unless it is already done or cancelled."""
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


class BackgroundLoop:
    """An event loop in a daemon thread. It starts on first use, and again after a fork.

    Args:
        thread_name: The name of the thread.
        loop_factory: Creates the event loop. The default is the platform's default loop.
    """

    def __init__(
        self,
        thread_name: str,
        loop_factory: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
    ) -> None:
        self._thread_name = thread_name
        self._loop_factory = loop_factory
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def is_current_thread(self) -> bool:
        """Whether the caller runs in this loop's thread."""
        return self._thread is threading.current_thread()

    def owns_loop(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Whether `loop` is this one, and its thread is running. It never starts the thread."""
        return loop is self._loop and self._thread is not None and self._thread.is_alive()

    def get_loop(self) -> asyncio.AbstractEventLoop:
        """Return the event loop, starting its thread if it is not running."""
        with self._lock:
            if self._loop is None or self._thread is None or not self._thread.is_alive():
                self._loop = self._loop_factory()
                self._thread = threading.Thread(
                    target=self._loop.run_forever,
                    name=self._thread_name,
                    daemon=True,
                    context=contextvars.Context(),
                )
                self._thread.start()
            return self._loop

    def submit[T](self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Run `coroutine` on the loop. Cancelling the returned future cancels it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.get_loop())


BACKGROUND_LOOP = BackgroundLoop("viewfinder")
"""Runs agents for callers that have no long-lived event loop of their own."""
