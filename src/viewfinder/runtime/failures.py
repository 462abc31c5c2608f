"""Conversions between exceptions and what a log, or a model, is told about them.

The text of an exception from the application's own code may contain a secret, so it is neither
logged nor sent to a model.
"""

import logging
from typing import cast

from viewfinder.records import errors
from viewfinder.records.errors import (
    ModelError,
    ModelErrorKind,
    OutputError,
    RenderError,
    StateError,
    ToolError,
    ViewfinderError,
)
from viewfinder.records.events import Failure
from viewfinder.records.text import replace_surrogates

logger = logging.getLogger("viewfinder")

_DETAILS_OMITTED = "The process that ran it raised or logged the details."


def build_failure(error: Exception) -> Failure:
    """Return the form of `error` that is safe to store in a log."""
    cause = error.__cause__
    if isinstance(error, RenderError) and cause and not isinstance(cause, ViewfinderError):
        message = f"{error.path}: {type(cause).__name__}. {_DETAILS_OMITTED}"
    elif isinstance(error, ViewfinderError):
        message = replace_surrogates(str(error))
    else:
        message = _DETAILS_OMITTED
    kind = str(error.kind) if isinstance(error, ModelError) and error.kind else None
    return Failure(error=type(error).__name__, message=message, kind=kind)


def rebuild_exception(failure: Failure, reply_text: str) -> Exception:
    """Rebuild the exception of a run that failed in another process."""
    if failure.error == "ModelError":
        return ModelError(failure.message, kind=cast(ModelErrorKind, failure.kind))
    if failure.error == "OutputError":
        return OutputError(failure.message, reply_text)
    error_class = getattr(errors, failure.error, None)
    if isinstance(error_class, type) and issubclass(error_class, ViewfinderError):
        return error_class(failure.message)
    return ViewfinderError(f"{failure.error}: {failure.message}")


def is_fully_logged(error: Exception) -> bool:
    """Whether the `Failure` of `error` includes its details."""
    return isinstance(error.__cause__ or error, ViewfinderError)


def describe_error_for_model(error: BaseException, subject: str) -> str:
    """Return the text that the model gets when `subject` raises `error`.

    Any error but a `ToolError` or `StateError` is reduced to its type, and sent to the logger.
    """
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ToolError | StateError):
        return str(error)
    logger.error("%s failed", subject, exc_info=error)
    return f"{subject} failed with {type(error).__name__}. Try other arguments, or tell the user."
