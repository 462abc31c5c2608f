"""The connection that an agent's conversations share. It opens a new session when it needs one."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import httpx2
import mcp
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from viewfinder.kit.mcp.catalog import Catalog, fetch_catalog
from viewfinder.kit.mcp.errors import MCPError
from viewfinder.kit.mcp.server import ServerConfig
from viewfinder.kit.mcp.session import Session

logger = logging.getLogger("viewfinder.mcp")

_CATALOG_RETRY_DELAY = 15
_UNKNOWN_EFFECT_MESSAGE = "The request may or may not have taken effect."


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """The timeouts of a connection, in seconds."""

    request: float
    connect: float
    idle: float


class _SessionLostError(MCPError):
    """The server rejected the request without processing it, so it is safe to send again."""


class Connection:
    """Sends requests to `server`, and caches its catalog."""

    def __init__(self, server: ServerConfig, timeouts: Timeouts) -> None:
        self.server = server
        self._timeouts = timeouts

        self._session: Session | None = None
        self._session_tasks: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._active_request_count = 0

        self._catalog: Catalog | None = None
        self._catalog_lock = asyncio.Lock()
        self._is_catalog_stale = True
        self._catalog_error_time = -math.inf
        self._catalog_error_message = ""
        self._called_tool_names: set[str] = set()
        """The tools that have been called since the catalog last changed."""

    async def get_catalog(self, *, optional: bool) -> Catalog:
        """Return the catalog, refreshing it if it is stale.

        While the server is unreachable, return the last catalog. If there is none and the server
        is `optional`, return an empty one.

        Raises:
            MCPError: No catalog was ever fetched, and the server is not `optional`.
        """
        requested_at = time.monotonic()
        async with self._catalog_lock:
            has_fallback = optional or self._catalog is not None
            retry_delay = _CATALOG_RETRY_DELAY if has_fallback else 0
            # A caller that waited for the lock during a failed refresh shares that failure.
            if self._is_catalog_stale and requested_at > self._catalog_error_time + retry_delay:
                await self._refresh_catalog(logging.WARNING if has_fallback else logging.DEBUG)
        if self._catalog is None and not optional:
            raise MCPError(self._catalog_error_message)
        return self._catalog or Catalog()

    async def call_tool(
        self, name: str, arguments: dict[str, Any], on_progress: ProgressFnT
    ) -> mcp.types.CallToolResult:
        """Call the server's tool `name`, or raise `MCPError`."""

        async def send_call(client: mcp.Client) -> mcp.types.CallToolResult:
            result = await client.call_tool(name, arguments, progress_callback=on_progress)
            # A call may change the tool list, and the notification may arrive after the result,
            # even from a server that does not declare `listChanged`. A refresh after every call
            # would be slow, so refresh only after a tool's first call since the last change.
            if name not in self._called_tool_names:
                self._called_tool_names.add(name)
                self._invalidate_catalog()
            return result

        return await self.execute_request(send_call)

    async def execute_request[T](self, send: Callable[[mcp.Client], Awaitable[T]]) -> T:
        """Call `send` with a connected client, or raise `MCPError`.

        A request that the server may have processed is never sent twice.
        """
        self._active_request_count += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            return await self._attempt_request(send)
        except _SessionLostError:
            return await self._attempt_request(send)
        finally:
            self._active_request_count -= 1
            if self._session and not self._active_request_count:
                loop = asyncio.get_running_loop()
                self._idle_timer = loop.call_later(self._timeouts.idle, self._session.request_close)

    async def aclose(self) -> None:
        """Close the session, and wait until every session has ended."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._session:
            self._session.request_close()
        if self._session_tasks:
            await asyncio.wait(self._session_tasks)

    async def _refresh_catalog(self, error_log_level: int) -> None:
        """Fetch the catalog. Record and log an `MCPError` instead of raising it."""

        async def send_list_requests(client: mcp.Client) -> Catalog:
            # Cleared first, so that a notification during the requests causes another refresh.
            self._is_catalog_stale = False
            return await fetch_catalog(client)

        try:
            catalog = await self.execute_request(send_list_requests)
        except MCPError as error:
            self._invalidate_catalog()
            self._catalog_error_time = time.monotonic()
            self._catalog_error_message = str(error)
            logger.log(error_log_level, "%s", error)
        except BaseException:
            self._invalidate_catalog()
            raise
        else:
            if catalog != self._catalog:  # Tools are cached by the catalog's identity.
                self._catalog = catalog
                self._called_tool_names = set()

    async def _attempt_request[T](self, send: Callable[[mcp.Client], Awaitable[T]]) -> T:
        session = self._ensure_session()
        client = await session.wait_for_client()
        timeout = self._timeouts.request
        try:
            async with asyncio.timeout(timeout):
                return await send(client)
        except SessionNotFoundError:
            session.request_close()
            raise _SessionLostError(f"{self.server} has lost its session.") from None
        except TimeoutError:
            failure = f"did not answer within {timeout:g} s. {_UNKNOWN_EFFECT_MESSAGE}"
        except ConnectionClosedError as error:
            self._invalidate_catalog()
            if isinstance(error.__cause__, httpx2.ConnectError):
                session.request_close()
                failure = f"could not be reached: {session.describe_error(error)}"
            else:
                failure = f"closed the connection. {_UNKNOWN_EFFECT_MESSAGE}"
        except Exception as error:  # The SDK raises many types for a malformed response.
            failure = f"failed: {session.describe_error(error)}"
        # Raised outside the handlers, so that the unredacted exception is not chained to it.
        raise MCPError(f"{self.server} {failure}")

    def _ensure_session(self) -> Session:
        if self._session is None or self._session.is_closing:
            self._session = Session(self.server, self._timeouts.connect, self._invalidate_catalog)
            self._session_tasks.add(self._session.task)
            self._session.task.add_done_callback(self._session_tasks.discard)
            self._invalidate_catalog()
        return self._session

    def _invalidate_catalog(self) -> None:
        self._is_catalog_stale = True
