"""Routing of HTTP requests to endpoints, and conversion of exceptions to JSON errors."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from viewfinder import ConversationDeletedError, StoreError
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import (
    INTERNAL_ERROR_MESSAGE,
    BadRequestError,
    NotFoundError,
    Refusal,
)
from viewfinder.gateway.origins import OriginPolicy
from viewfinder.gateway.responses import create_error_response
from viewfinder.gateway.service import Service

logger = logging.getLogger("viewfinder")


class EndpointRouter:
    """The ASGI app that serves `endpoints` over HTTP.

    The WebSocket transport serves the same endpoints, and needs each response as an object. A
    route therefore passes its `Response` to `send` whole, and `get_response` returns it.
    """

    def __init__(
        self, endpoints: Sequence[Endpoint], service: Service, origin_policy: OriginPolicy
    ) -> None:
        endpoints_by_path = defaultdict[str, list[Endpoint]](list)
        for endpoint in endpoints:
            endpoints_by_path[endpoint.path].append(endpoint)
        # One route for each path, so that a 405 response lists all of the path's methods.
        routes = [
            Route(path, _MethodDispatcher(path_endpoints, service, origin_policy))
            for path, path_endpoints in endpoints_by_path.items()
        ]
        self._router = Router(routes, redirect_slashes=False, default=_raise_not_found)
        self._origin_policy = origin_policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self.get_response(scope, receive)
        try:
            await response(scope, receive, send)
        except Refusal as refusal:  # An `EventStream` checks the stream limit when it starts.
            await create_error_response(refusal)(scope, receive, send)

    async def get_response(self, scope: Scope, receive: Receive) -> Response:
        """Handle one HTTP request and return its unsent response, which may be an error."""
        try:
            return await self._route_request(scope, receive)
        except Exception as error:
            return create_error_response(_convert_exception(error))

    async def _route_request(self, scope: Scope, receive: Receive) -> Response:
        self._origin_policy.check_host(Headers(scope=scope))
        responses: list[Response] = []

        async def capture_response(message: Message) -> None:
            responses.append(message["response"])

        # The router writes to the scope, which belongs to the host application.
        await self._router(dict(scope), receive, capture_response)
        return responses[0]


@dataclass(frozen=True, slots=True)
class _MethodDispatcher:
    """The ASGI app of one path, which selects an endpoint by the request's method."""

    endpoints: Sequence[Endpoint]
    service: Service
    origin_policy: OriginPolicy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        endpoint = self._select_endpoint(request.method)
        if not endpoint.public:
            self.origin_policy.check_origin(request.headers)
        response = await endpoint.handle_request(self.service, request)
        await send({"type": "viewfinder.response", "response": response})

    def _select_endpoint(self, method: str) -> Endpoint:
        for endpoint in self.endpoints:
            if endpoint.accepts_method(method):
                return endpoint
        methods = ", ".join(endpoint.method for endpoint in self.endpoints)
        raise Refusal(405, "method_not_allowed", f"Use {methods}.", {"allow": methods})


async def _raise_not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFoundError("route")


def _convert_exception(error: Exception) -> Refusal:
    """Return what the client may see of `error`. An unexpected error goes only to the log."""
    match error:
        case Refusal():
            return error
        case ConversationDeletedError():
            return NotFoundError("conversation")
        case ClientDisconnect():
            return BadRequestError("The body was cut short.")
        case StoreError():
            logger.error("The store failed", exc_info=error)
            return Refusal(503, "unavailable", "The server is busy. Try again.")
        case _:
            logger.error("A request failed", exc_info=error)
            return Refusal(500, "internal", INTERNAL_ERROR_MESSAGE)
