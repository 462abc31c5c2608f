"""Event streams: server-sent event encoding, heartbeats, and the conditions that end a stream."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Protocol

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from viewfinder import ConversationDeletedError, LaggingError
from viewfinder.gateway.auth import UserKey
from viewfinder.gateway.errors import RateLimitError, Refusal
from viewfinder.gateway.limits import Limits

logger = logging.getLogger("viewfinder")

HEARTBEAT_INTERVAL = 15.0
CREDENTIAL_CHECK_INTERVAL = 60.0

_FINAL_WRITE_TIMEOUT = 1
_SSE_HEADERS = frozendict(
    {
        "content-type": "text/event-stream; charset=utf-8",
        "cache-control": "no-store, no-transform",
        "x-accel-buffering": "no",
        "x-content-type-options": "nosniff",
    }
)
_SSE_HEARTBEAT = b": ping\n\n"
_encode_json = msgspec.json.Encoder().encode


class StreamRegistry:
    """Enforces each user's stream limit, and closes all streams at shutdown."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.is_closed = False
        self._counts_by_user = Counter[UserKey]()
        self._close_callbacks: set[Callable[[], object]] = set()

    @contextlib.contextmanager
    def register_stream(self, user_key: UserKey, close: Callable[[], object]) -> Iterator[None]:
        """Count a stream of `user_key` for the duration of the block. Shutdown calls `close`.

        Raises:
            RateLimitError: The user has reached `Limits.streams`.
        """
        self.check_stream_limit(user_key)
        self._counts_by_user[user_key] += 1
        self._close_callbacks.add(close)
        try:
            if self.is_closed:
                close()
            yield
        finally:
            self._close_callbacks.discard(close)
            self._counts_by_user[user_key] -= 1
            if not self._counts_by_user[user_key]:
                del self._counts_by_user[user_key]

    def check_stream_limit(self, user_key: UserKey) -> None:
        """Raise `RateLimitError` if `user_key` may not open another stream."""
        max_count = self.limits.streams
        if self._counts_by_user[user_key] >= max_count:
            raise RateLimitError(f"The limit is {max_count} open streams. Close one first.")

    def close_streams(self) -> None:
        """Close every open stream, and each new one until `accept_streams` is called."""
        self.is_closed = True
        for close in list(self._close_callbacks):
            close()

    def accept_streams(self) -> None:
        """Let new streams stay open again after `close_streams`."""
        self.is_closed = False


class StreamTransport(Protocol):
    """The connection that carries a stream. Writes raise `OSError` once it is closed."""

    async def start_stream(self) -> None:
        """Send whatever precedes the first batch."""

    async def send_batch(self, batch: Sequence[Any]) -> None:
        """Send the events in `batch`."""

    async def send_heartbeat(self) -> None:
        """Keep an idle connection open."""

    async def wait_for_disconnect(self) -> None:
        """Return when the client ends the stream."""


class EventStream(Response):
    """A response that streams batches of JSON values, as server-sent events or over a WebSocket.

    Args:
        batches: The values. A value's `seq` is its event id, and `bytes` are sent unencoded.
        registry: Counts the stream against the user's limit.
        user_key: The user who reads the stream.
        check_credentials: Raises `Refusal` if the user's credentials are no longer valid.
        headers: Additional response headers.
    """

    def __init__(
        self,
        batches: AsyncGenerator[Sequence[object]],
        *,
        registry: StreamRegistry,
        user_key: UserKey,
        check_credentials: Callable[[], Awaitable[object]],
        headers: Mapping[str, str],
    ) -> None:
        self.status_code = 200
        self.init_headers({**_SSE_HEADERS, **headers})
        self._batches = batches
        self._registry = registry
        self._user_key = user_key
        self._check_credentials = check_credentials
        self._write_started_at: float | None = None
        """The monotonic time at which the write in progress started, if there is one."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        transport = _SSETransport(self.raw_headers, receive, send)
        with contextlib.suppress(OSError):  # The client disconnected, or a write timed out.
            await self.send_events(transport)
            await transport.end_response()

    async def send_events(self, transport: StreamTransport) -> None:
        """Send the batches over `transport` until the client or the server ends the stream.

        Raises:
            RateLimitError: The user has too many open streams. Nothing has been sent.
        """
        disconnect_task = asyncio.create_task(transport.wait_for_disconnect())
        tasks = [disconnect_task]
        try:
            with self._registry.register_stream(self._user_key, disconnect_task.cancel):
                await transport.start_stream()
                tasks.append(asyncio.create_task(self._forward_batches(transport)))
                await self._monitor_stream(tasks, transport)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _forward_batches(self, transport: StreamTransport) -> None:
        try:
            async with aclosing(self._batches) as batches:
                async for batch in batches:
                    if batch:
                        self._write_started_at = time.monotonic()
                        await transport.send_batch(batch)
                        self._write_started_at = None
        except LaggingError, OSError, ConversationDeletedError:
            pass  # The client reconnects from its cursor, which gives a 404 after a deletion.
        except Exception:
            logger.exception("A stream failed")

    async def _monitor_stream(
        self, tasks: Sequence[asyncio.Task[None]], transport: StreamTransport
    ) -> None:
        """Send heartbeats until a task ends, a write stalls, or the credentials are rejected."""
        stall_timeout = self._registry.limits.stall_seconds
        checked_at = time.monotonic()
        while True:
            done_tasks, _ = await asyncio.wait(
                tasks,
                timeout=min(HEARTBEAT_INTERVAL, stall_timeout),
                return_when=asyncio.FIRST_COMPLETED,
            )
            now = time.monotonic()
            write_duration = now - (self._write_started_at or now)
            if done_tasks or write_duration >= stall_timeout:
                return
            if now - checked_at >= CREDENTIAL_CHECK_INTERVAL:
                checked_at = now
                if not await self._has_valid_credentials():
                    return
            if self._write_started_at is None:
                async with asyncio.timeout(stall_timeout):
                    await transport.send_heartbeat()

    async def _has_valid_credentials(self) -> bool:
        try:
            await self._check_credentials()
        except Refusal:
            return False
        except Exception:
            logger.exception("Checking a stream's credentials failed")
            return False
        return True


class _SSETransport:
    """A `StreamTransport` that writes server-sent events to an HTTP response."""

    def __init__(self, headers: list[tuple[bytes, bytes]], receive: Receive, send: Send) -> None:
        self._headers = headers
        self._receive = receive
        self._send = send

    async def start_stream(self) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": self._headers})

    async def send_batch(self, batch: Sequence[Any]) -> None:
        await self._write_body(_encode_events(batch))

    async def send_heartbeat(self) -> None:
        await self._write_body(_SSE_HEARTBEAT)

    async def wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def end_response(self) -> None:
        async with asyncio.timeout(_FINAL_WRITE_TIMEOUT):
            await self._write_body(b"", more_body=False)

    def _write_body(self, body: bytes, *, more_body: bool = True) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": body, "more_body": more_body})


def _encode_events(batch: Sequence[object]) -> bytes:
    lines = []
    for event in batch:
        if seq := getattr(event, "seq", None):
            lines.append(b"id: %d\n" % seq)
        data = event if type(event) is bytes else _encode_json(event)
        lines.append(b"data: %b\n\n" % data)
    return b"".join(lines)
