"""One session with a server, from its handshake until it closes."""

import asyncio
import contextvars
import logging
import math
from collections.abc import Callable

import anyio
import mcp
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.types import ResourceListChangedNotification, ToolListChangedNotification

from viewfinder.kit.mcp.errors import MCPError
from viewfinder.kit.mcp.server import ServerConfig
from viewfinder.kit.mcp.transport import Transport

logger = logging.getLogger("viewfinder.mcp")

_RESUBSCRIBE_DELAY = 5
_MAX_ERROR_LENGTH = 2000


class Session:
    """Starts to connect when it is created.

    The session runs in its own `task`, because the SDK's cancel scopes must be entered and exited
    in the same task.

    Args:
        server: The server to connect to.
        connect_timeout: Seconds for the connection and the handshake.
        on_list_changed: Called whenever the server's tools or resources may have changed.
    """

    def __init__(
        self, server: ServerConfig, connect_timeout: float, on_list_changed: Callable[[], None]
    ) -> None:
        self._server = server
        self._on_list_changed = on_list_changed
        self._transport = Transport(server)
        self._client: mcp.Client | None = None
        self._failure_reason = "it was closed"
        self._connect_finished = asyncio.Event()
        self._closing = asyncio.Event()
        self._connect_scope = anyio.CancelScope()
        # With a copy of the current context, the task would retain the calling conversation.
        self.task = asyncio.create_task(
            self._run_client(connect_timeout), context=contextvars.Context()
        )

    @property
    def is_closing(self) -> bool:
        """Whether the session has ended or is ending, and so takes no more requests."""
        return self._closing.is_set()

    async def wait_for_client(self) -> mcp.Client:
        """Return the SDK client once it has connected, or raise `MCPError`."""
        await self._connect_finished.wait()
        if self._client is None:
            raise MCPError(f"{self._server} could not be reached: {self._failure_reason}")
        return self._client

    def request_close(self) -> None:
        """Start closing the session. `task` finishes when it is closed."""
        self._closing.set()
        if self._client is None:
            self._connect_scope.cancel()

    def describe_error(self, error: BaseException) -> str:
        """Return the root cause of `error`, redacted, and the HTTP status if there is one."""
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, mcp.MCPError) and error.__cause__:
            error = error.__cause__
        message = str(error).strip() or type(error).__name__
        message = self._server.redact_all_values(message)[:_MAX_ERROR_LENGTH]
        status = self._transport.pop_http_error_status()
        return f"{message} (HTTP {status})" if status else message

    async def _run_client(self, connect_timeout: float) -> None:
        client = mcp.Client(
            self._transport.open_streams(on_end=self._closing.set),
            message_handler=self._handle_message,
            cache=None,
            validate_tool_results=False,
        )
        try:
            with self._connect_scope:
                self._connect_scope.deadline = anyio.current_time() + connect_timeout
                async with client, anyio.create_task_group() as tasks:
                    self._connect_scope.deadline = math.inf
                    self._client = client
                    self._connect_finished.set()
                    tasks.start_soon(self._subscribe_to_changes, client)
                    await self._closing.wait()
                    tasks.cancel_scope.cancel()
            # The reason is read only if the client never connected: the scope was cancelled.
            self._failure_reason = f"it did not answer within {connect_timeout:g} s."
        except Exception as error:
            self._failure_reason = self.describe_error(error)
        finally:
            self._failure_reason += self._transport.format_stderr_tail()
            self._closing.set()
            self._connect_finished.set()

    async def _handle_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification | ResourceListChangedNotification):
            self._on_list_changed()

    async def _subscribe_to_changes(self, client: mcp.Client) -> None:
        """Keep a subscription open. Since protocol 2026-07-28, only subscribers are notified."""
        while _supports_list_changed(client):
            try:
                async with client.listen(
                    tools_list_changed=True, resources_list_changed=True
                ) as notifications:
                    self._on_list_changed()  # A change may have preceded the subscription.
                    async for _ in notifications:
                        self._on_list_changed()
            except ListenNotSupportedError:
                return
            except Exception as error:
                logger.debug("%s ended the change subscription: %s", self._server, type(error))
            self._on_list_changed()
            await anyio.sleep(_RESUBSCRIBE_DELAY)


def _supports_list_changed(client: mcp.Client) -> bool:
    capabilities = client.server_capabilities
    return any(
        capability and capability.list_changed
        for capability in (capabilities.tools, capabilities.resources)
    )
