"""The inspector's ASGI app: routing, authorization, security headers and error responses."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from viewfinder import StoreError, UsageError
from viewfinder.extras import require_extra
from viewfinder.inspector.access import TenantAccess
from viewfinder.inspector.repository import ConversationRepository, InspectorSource
from viewfinder.stores import Query

with require_extra("The inspector", "server"):
    from starlette.applications import Starlette
    from starlette.datastructures import MutableHeaders
    from starlette.exceptions import HTTPException
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Mount, Route
    from starlette.staticfiles import StaticFiles
    from starlette.types import Message, Receive, Scope, Send

    from viewfinder.inspector.api import InspectorAPI

type Authorizer = Callable[[Request], Awaitable[bool | TenantAccess]]
type Endpoint = Callable[[InspectorAPI, Request], Awaitable[Response]]

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_SECURITY_HEADERS = frozendict(
    {
        "content-security-policy": (
            "default-src 'none'; script-src 'self'; style-src 'self'; "
            "connect-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
            "frame-ancestors 'none'; require-trusted-types-for 'script'"
        ),
        "cache-control": "no-store",
        "referrer-policy": "no-referrer",
        "x-content-type-options": "nosniff",
    }
)


class Inspector:
    """An ASGI app that shows raw logs. It can be mounted under any prefix.

    Args:
        source: A store, a SQLite path or a `postgresql://` URL. Or one or more agents: then only
            their conversations are shown, and their models build the provider's JSON.
        authorize: Called with each API request, and returns `True` for access to every tenant, or
            a `TenantAccess` for one. Any other result rejects the request. The static files
            contain no data, and are public.

    Raises:
        UsageError: `source` is a SQLite path that does not exist.
    """

    def __init__(self, source: InspectorSource, *, authorize: Authorizer) -> None:
        repository = self._repository = ConversationRepository(source)

        def create_route(path: str, endpoint: Endpoint, method: str = "GET") -> Route:
            async def handle_request(request: Request) -> Response:
                access = await _authorize_request(authorize, request)
                return await endpoint(InspectorAPI(repository, access), request)

            return Route(path, handle_request, methods=[method])

        routes = [
            create_route("/api/conversations", InspectorAPI.list_conversations),
            create_route("/api/feedback", InspectorAPI.list_feedback),
            create_route("/api/outline", InspectorAPI.get_outline),
            create_route("/api/tick", InspectorAPI.get_tick),
            create_route("/api/parts", InspectorAPI.get_request_parts),
            create_route("/api/body", InspectorAPI.get_provider_body),
            create_route("/api/file", InspectorAPI.get_file),
            create_route("/api/recording", InspectorAPI.get_recording),
            create_route("/api/fork", InspectorAPI.fork_conversation, method="POST"),
            Mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True)),
        ]
        handlers = dict.fromkeys([HTTPException, StoreError, UsageError], _create_error_response)
        self._app = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await self._app(scope, receive, send_with_security_headers)

    async def check_stores(self) -> None:
        """Query each store once.

        Raises:
            StoreError: A store cannot be read.
        """
        await self._repository.list_conversations(Query(limit=1))

    async def aclose(self) -> None:
        """Close the store, if `source` was a path or a URL."""
        await self._repository.aclose()


async def _authorize_request(authorize: Authorizer, request: Request) -> TenantAccess | None:
    """Return the one tenant that `request` may read, or None if it may read all."""
    result = await authorize(request)
    if isinstance(result, TenantAccess):
        return result
    if result is not True:
        raise HTTPException(403, "The inspector is for operators only.")
    return None


async def _create_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    status_code = 503 if isinstance(error, StoreError) else 400
    return JSONResponse({"error": str(error)}, status_code)
