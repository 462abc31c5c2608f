"""Formats JSON Schema validation errors for a model."""

from collections.abc import Iterable
from itertools import islice

lazy from jsonschema_rs import ValidationError

_MAX_REPORTED_ERRORS = 10
_MAX_MESSAGE_LENGTH = 300


def describe_schema_errors(errors: Iterable[ValidationError]) -> str:
    """Return the first ten of `errors` as one line, or an empty string if there are none."""
    return "; ".join(_describe_error(error) for error in islice(errors, _MAX_REPORTED_ERRORS))


def _describe_error(error: ValidationError) -> str:
    # The message quotes the whole value before it gives the reason, so keep its end.
    message = error.message[-_MAX_MESSAGE_LENGTH:]
    location = ".".join(map(str, error.instance_path))
    return f"{location}: {message}" if location else message
