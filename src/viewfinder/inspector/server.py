"""Serves the inspector on the loopback interface, protected by a random token."""

import secrets
import socket
from collections.abc import Callable
from contextlib import aclosing

from viewfinder import UsageError
from viewfinder.extras import require_extra
from viewfinder.inspector.access import TenantAccess
from viewfinder.inspector.app import Inspector
from viewfinder.inspector.repository import InspectorSource

with require_extra("The inspector", "server"):
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware
    from starlette.requests import Request

_LOOPBACK_HOST = "127.0.0.1"
_TOKEN_BYTES = 24


async def serve_inspector(
    source: InspectorSource,
    *,
    port: int = 0,
    tenant: str | None = None,
    ready: Callable[[str], object] = print,
) -> None:
    """Serve the inspector on 127.0.0.1, until SIGINT, SIGTERM or cancellation.

    Args:
        source: A store, a SQLite path, a `postgresql://` URL, or one or more agents.
        port: The port to listen on, or 0 for a free one.
        tenant: The only tenant to show. By default, all are shown.
        ready: Called once the port is open, with the page's URL, which contains the token.

    Raises:
        UsageError: `source` is a path that does not exist, or `port` is unavailable.
        StoreError: A store cannot be read.
    """
    token = secrets.token_urlsafe(_TOKEN_BYTES)
    expected_header = f"Bearer {token}".encode()

    async def authorize_request(request: Request) -> TenantAccess | bool:
        actual_header = request.headers.get("authorization", "").encode()
        if not secrets.compare_digest(actual_header, expected_header):
            return False
        return True if tenant is None else TenantAccess(tenant)

    async with aclosing(Inspector(source, authorize=authorize_request)) as inspector:
        await inspector.check_stores()
        # Prevents DNS rebinding, which would give another site the page's origin.
        app = TrustedHostMiddleware(inspector, allowed_hosts=[_LOOPBACK_HOST, "localhost"])
        config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False)
        server = uvicorn.Server(config)
        with _create_listener(port) as listener:
            _, bound_port = listener.getsockname()
            # A browser does not send the fragment, so the token reaches no access log.
            ready(f"http://{_LOOPBACK_HOST}:{bound_port}/#token={token}")
            try:
                await server.serve([listener])
            finally:
                # Uvicorn shuts down on a signal, but not on cancellation.
                if server.started and not server.should_exit:
                    await server.shutdown([listener])


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK_HOST, port))
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on port {port} ({error}). Choose another.") from None
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, responses wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
