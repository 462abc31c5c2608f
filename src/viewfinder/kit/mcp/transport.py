"""The stdio and HTTP transports, with the diagnostics that the SDK's errors omit."""

import asyncio
import contextlib
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from viewfinder.kit.mcp.server import ServerConfig

logger = logging.getLogger("viewfinder.mcp")

type _Streams = tuple[Any, Any]
"""The SDK's read stream and write stream."""

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_STDERR_TAIL_LINES = 5
_MAX_STDERR_LINE_LENGTH = 500
_MAX_STDERR_READ_SIZE = 2**16
_STDERR_DRAIN_TIMEOUT = 1
# Reads have no timeout here, because `Connection` applies one to each request.
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None, pool=None)


class Transport:
    """Opens the message streams to `server`, and records its stderr and HTTP errors."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._stderr_tail = deque[str](maxlen=_STDERR_TAIL_LINES)
        self._http_error_status: int | None = None

    @contextlib.asynccontextmanager
    async def open_streams(self, on_end: Callable[[], None]) -> AsyncIterator[_Streams]:
        """Open the streams for an SDK client, and call `on_end` when the read stream ends.

        The SDK itself reports the end only by failing a later request.
        """
        relay_sender, relay_receiver = anyio.create_memory_object_stream[Any]()

        async def relay_messages(messages: AsyncIterator[Any]) -> None:
            with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await relay_sender.send(message)
            relay_sender.close()
            on_end()

        streams = self._open_stdio() if self._server.command else self._open_http()
        with relay_sender, relay_receiver:
            async with streams as (read_stream, write_stream), anyio.create_task_group() as tasks:
                tasks.start_soon(relay_messages, read_stream)
                yield relay_receiver, write_stream
                tasks.cancel_scope.cancel()

    def pop_http_error_status(self) -> int | None:
        """Return and clear the status of the last POST response, if it was an error."""
        status = self._http_error_status
        self._http_error_status = None
        return status

    def format_stderr_tail(self) -> str:
        """Return the end of the process's stderr as a suffix for an error message, if any."""
        lines = self._stderr_tail.copy()  # The reader thread may be appending.
        if not lines:
            return ""
        return f"\nLast {_STDERR_TAIL_LINES} lines of the server's stderr:\n" + "\n".join(lines)

    @contextlib.asynccontextmanager
    async def _open_stdio(self) -> AsyncIterator[_Streams]:
        program, *arguments = self._server.command
        parameters = mcp.StdioServerParameters(
            command=program, args=arguments, env=dict(self._server.env), cwd=self._server.cwd
        )
        read_fd, write_fd = os.pipe()
        reader = threading.Thread(target=self._read_stderr, args=[read_fd], daemon=True)
        reader.start()
        try:
            with open(write_fd, "w") as stderr:
                async with mcp.stdio_client(parameters, stderr) as streams:
                    yield streams
        except Exception:
            # The last lines of stderr usually explain the failure, so let the reader finish.
            await asyncio.to_thread(reader.join, _STDERR_DRAIN_TIMEOUT)
            raise

    def _read_stderr(self, read_fd: int) -> None:
        with open(read_fd, errors="replace") as pipe:
            while raw_line := pipe.readline(_MAX_STDERR_READ_SIZE):
                line = self._server.redact_all_values(raw_line.rstrip())[:_MAX_STDERR_LINE_LENGTH]
                self._stderr_tail.append(line)
                logger.debug("%s: %s", self._server, line)

    @contextlib.asynccontextmanager
    async def _open_http(self) -> AsyncIterator[_Streams]:
        url = self._server.url
        if self._server.uses_sse:
            async with sse_client(url, httpx_client_factory=self._create_http_client) as streams:
                yield streams
            return
        async with (
            self._create_http_client() as client,
            streamable_http_client(
                url, http_client=client, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _create_http_client(self, *_args: object, **_kwargs: object) -> httpx2.AsyncClient:
        """Create the HTTP client, ignoring the settings that the SDK passes to a factory."""
        return httpx2.AsyncClient(
            headers=[(name, value.strip()) for name, value in self._server.headers],
            timeout=_HTTP_TIMEOUT,
            event_hooks={"response": [self._record_http_status]},
            trust_env=urlsplit(self._server.url).hostname not in _LOOPBACK_HOSTS,
        )

    async def _record_http_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._http_error_status = response.status_code if response.is_error else None
