"""JSON responses for results and errors."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from viewfinder.gateway.errors import Refusal
from viewfinder.gateway.protocol import ErrorBody, ErrorDetail

_JSON_HEADERS = frozendict({"cache-control": "no-store", "x-content-type-options": "nosniff"})


def create_json_response(
    value: object, status: int = 200, headers: Mapping[str, str] = frozendict()
) -> Response:
    """Return an uncacheable response with `value` as its JSON body, and any extra `headers`."""
    return Response(
        msgspec.json.encode(value),
        status_code=status,
        headers={**_JSON_HEADERS, **headers},
        media_type="application/json",
    )


def create_error_response(refusal: Refusal) -> Response:
    """Return the response that reports `refusal` to the client."""
    body = ErrorBody(ErrorDetail(code=refusal.code, message=str(refusal)))
    return create_json_response(body, refusal.status, refusal.headers)
