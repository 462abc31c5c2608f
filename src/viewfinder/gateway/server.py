"""A single-user gateway on uvicorn, as `viewfinder serve` runs it."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any, override
from urllib.parse import urlencode

from viewfinder import Agent, UsageError
from viewfinder.extras import require_extra
from viewfinder.gateway.auth import LOCAL_USER, SingleUserToken, User

with require_extra("The gateway", "server"):
    import uvicorn

    from viewfinder.gateway.app import OPERATOR_ROLE, Gateway

_TOKEN_BYTES = 24
_LISTEN_BACKLOG = 2048
_GRACEFUL_SHUTDOWN_SECONDS = 5
_LOOPBACK_BY_WILDCARD = frozendict({"0.0.0.0": "127.0.0.1", "::": "::1"})


async def serve(
    agents: Mapping[str, Agent] | Agent,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    on_ready: Callable[[str], object] = print,
    **options: Any,
) -> None:
    """Serve agents to one user, with a chat page, until SIGINT, SIGTERM or cancellation.

    Args:
        agents: One agent, or several by the name that clients use.
        host: The address to listen on.
        port: The port to listen on. 0 selects a free port.
        token: The only accepted bearer token. By default a random one.
        on_ready: Called with the chat page's URL, which includes the token, once the port is open.
        **options: Keyword arguments for `Gateway`.

    Raises:
        UsageError: The address cannot be bound.
    """
    if token is None:
        token = secrets.token_urlsafe(_TOKEN_BYTES)
    auth = SingleUserToken({token: User(LOCAL_USER.id, roles=[OPERATOR_ROLE])})
    options.setdefault("chat_page", True)
    gateway = Gateway(agents, auth=auth, **options)
    config = uvicorn.Config(
        gateway,
        access_log=False,  # It would print the page's URL, which includes the token.
        log_level="warning",
        lifespan="off",
        timeout_graceful_shutdown=_GRACEFUL_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    # uvicorn re-raises a captured signal when `capture_signals` exits. That context must enclose
    # the lifespan, so that the gateway releases its runs before the signal ends the process.
    with _create_listener(host, port) as listener, uvicorn.Server.capture_signals(server):
        async with gateway.lifespan():
            on_ready(_format_page_url(host, listener.getsockname()[1], token))
            await _run_server(server, listener)


class _Server(uvicorn.Server):
    """A uvicorn server that leaves signal handling to its caller."""

    @override
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def _run_server(server: uvicorn.Server, listener: socket.socket) -> None:
    server_task = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(server_task)  # If cancelled, uvicorn would leave connections open.
    finally:
        server.should_exit = True
        await server_task


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error}. Choose another port.") from None
    # asyncio sets this only on sockets that it creates. Without it, each small write waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_page_url(host: str, port: int, token: str) -> str:
    address = _LOOPBACK_BY_WILDCARD.get(host, host)
    if ":" in address:
        address = f"[{address}]"
    return f"http://{address}:{port}/?{urlencode({'token': token})}"
