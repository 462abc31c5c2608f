"""The exceptions that Viewfinder raises."""

from string.templatelib import Template
from typing import Literal

from viewfinder.records.text import render_text

type ModelErrorKind = Literal[
    "auth",  # The API key is missing or was rejected.
    "not_found",  # The model or the endpoint does not exist.
    "invalid_request",
    "overflow",  # The prompt exceeds the context window.
    "quota",
    "rate_limit",
    "server",
    "connection",
    "timeout",
    "stream",  # The response was malformed or truncated.
]
_RETRYABLE_KINDS = frozenset({"rate_limit", "server", "connection", "timeout", "stream"})


class ViewfinderError(Exception):
    """The base class of all Viewfinder exceptions. The message may be a t-string."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(render_text(arg) if isinstance(arg, Template) else arg for arg in args))


class UsageError(ViewfinderError):
    """The calling code used the API incorrectly. The message names the cause and the fix."""


class RenderError(UsageError):
    """A component or a hook failed.

    Attributes:
        path: The component's path in the tree. It also prefixes the message.
    """

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(f"{path}: {message}" if path else message)
        self.path = path


class StateError(UsageError):
    """A state value cannot be serialized, or a stored value does not match its type."""


class ToolError(ViewfinderError):
    """Raise this in a tool to fail the call. The model receives the message."""


class ModelError(ViewfinderError):
    """A model call failed, after any retries. The conversation remains usable.

    Attributes:
        kind: The category of the failure.
        status: The HTTP status code, if there was a response.
        retry_after: The delay that the provider requested, in seconds.
        retryable: Whether the same request may succeed later. By default `kind` determines it.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: ModelErrorKind = "server",
        status: int | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.retryable = kind in _RETRYABLE_KINDS if retryable is None else retryable


class OutputError(ViewfinderError):
    """The model's answer does not match the schema, even after the repair attempts.

    Attributes:
        text: The model's last answer.
    """

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class StoreError(ViewfinderError):
    """The store cannot be read or written."""


class ConflictError(StoreError):
    """Another writer appended to the log first. The runtime reads the new events and retries."""


class WaitClosedError(UsageError):
    """The wait does not exist, or was already answered, cancelled or expired."""


class TenantMismatchError(UsageError):
    """A handle that names a tenant was used on a conversation of another tenant."""


class ConversationDeletedError(UsageError):
    """The conversation was deleted during the operation, or after its handle was pinned."""


class NotAllowedError(ViewfinderError):
    """The user is not authorized to answer this wait."""


class LaggingError(ViewfinderError):
    """A subscriber's buffer overflowed. It can resubscribe from its last `seq`."""
