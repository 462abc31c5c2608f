"""Exceptions that the gateway converts into HTTP error responses."""

import math

from viewfinder import ViewfinderError
from viewfinder.gateway.protocol import ErrorCode

INTERNAL_ERROR_MESSAGE = "Something went wrong on the server."
"""What a client sees of an unexpected exception, whose own message may hold secrets."""


class Refusal(ViewfinderError):
    """An error that the gateway sends to the client as a JSON response.

    Args:
        status: The HTTP status code.
        code: The value of `error.code` in the response body.
        message: The value of `error.message`. The client sees it, so it must hold no secret.
        headers: Additional response headers.
    """

    def __init__(
        self, status: int, code: ErrorCode, message: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers or {}


class BadRequestError(Refusal):
    """400: the request is malformed or invalid."""

    def __init__(self, message: str) -> None:
        super().__init__(400, "bad_request", message)


class ForbiddenError(Refusal):
    """403: the user, origin or host is not allowed to make the request."""

    def __init__(self, message: str) -> None:
        super().__init__(403, "forbidden", message)


class NotFoundError(Refusal):
    """404: the resource does not exist, or belongs to another user.

    The response is the same in both cases, so that it does not reveal which ids exist.
    """

    def __init__(self, resource_name: str) -> None:
        super().__init__(404, "not_found", f"There is no such {resource_name}.")


class WaitConflictError(Refusal):
    """409: the request answers a wait that is not open."""

    def __init__(self) -> None:
        message = "That wait is unknown, or was already answered, cancelled or expired."
        super().__init__(409, "wait_closed", message)


class TooLargeError(Refusal):
    """413: the request exceeds a size limit."""

    def __init__(self, message: str) -> None:
        super().__init__(413, "too_large", message)


class RateLimitError(Refusal):
    """429: the request exceeds a rate or count limit. `retry_after` is in seconds."""

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(429, "rate_limited", message, {"retry-after": str(math.ceil(retry_after))})
