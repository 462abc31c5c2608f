"""An endpoint: one HTTP method and path, with a handler whose annotations define its schema."""

import annotationlib
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response

from viewfinder.gateway.auth import User, authenticate_request
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.errors import Refusal
from viewfinder.gateway.parsing import convert_value, parse_json
from viewfinder.gateway.responses import create_json_response
from viewfinder.gateway.service import Service

type Handler = Callable[..., Awaitable[Any]]

_ANONYMOUS_USER = User("nobody")


@dataclass(slots=True)
class Endpoint:
    """One operation of the HTTP API.

    Attributes:
        method: The HTTP method.
        path: A Starlette path template, such as `/conversations/{id}`.
        handler: Takes a `RequestContext`, and the parameters `query` and `body` if it declares
            them. Returns a struct or a `Response`. Its annotations and docstring are published
            in the OpenAPI document.
        operation_id: The OpenAPI `operationId`. Generated clients depend on it.
        public: Whether to skip authentication, the origin check and the request rate limit.
        large_body: Whether the body limit is `Limits.upload_bytes` instead of `body_bytes`.
        annotations: The handler's annotations.
    """

    method: str
    path: str
    handler: Handler
    _: KW_ONLY
    operation_id: str
    public: bool = False
    large_body: bool = False
    annotations: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.annotations = annotationlib.get_annotations(self.handler)

    def accepts_method(self, method: str) -> bool:
        """Whether this endpoint serves `method`. A public GET endpoint also serves HEAD."""
        return method == self.method or (method == "HEAD" and self.public and self.method == "GET")

    async def handle_request(self, service: Service, request: Request) -> Response:
        """Authenticate and parse `request`, call the handler, and return its response.

        Raises:
            Refusal: The request is unauthenticated, invalid or over a limit.
        """
        user = _ANONYMOUS_USER if self.public else await _authorize_request(service, request)
        context = RequestContext(service, request, user)
        result = await self.handler(context, **await self._parse_arguments(context))
        return result if isinstance(result, Response) else create_json_response(result)

    async def _parse_arguments(self, context: RequestContext) -> dict[str, object]:
        arguments: dict[str, object] = {}
        if "query" in self.annotations:
            query = dict(context.request.query_params)
            arguments["query"] = convert_value(query, self.annotations["query"], strict=False)
        if "body" in self.annotations:
            limits = context.service.limits
            max_bytes = limits.upload_bytes if self.large_body else limits.body_bytes
            body = parse_json(await context.read_body(max_bytes) or b"{}", limits.nesting)
            arguments["body"] = convert_value(body, self.annotations["body"])
        return arguments


async def _authorize_request(service: Service, request: Request) -> User:
    """Return the request's user, after checking the request rate and `X-Expected-User`."""
    user = await authenticate_request(service.auth, request)
    service.rate_limits.requests.acquire_tokens(user.key)
    # A page's cookie can become another user's at any time, without the page being notified.
    expected_user = request.headers.get("x-expected-user")
    if expected_user and not _is_expected_user(user, expected_user):
        raise Refusal(409, "user_changed", "Someone else has signed in.")
    return user


def _is_expected_user(user: User, header_value: str) -> bool:
    """Whether `user` matches `TENANT/ID`, or `ID` in any tenant. Both are percent-encoded."""
    if user.tenant is None and unquote(header_value) == user.id:
        return True  # Some encoders leave a slash in an id as it is.
    tenant, separator, user_id = header_value.rpartition("/")
    if separator and (unquote(tenant) or None) != user.tenant:
        return False
    return unquote(user_id) == user.id
