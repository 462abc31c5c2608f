"""Parsing and validation of the JSON that clients send."""

import json
from typing import Any

import msgspec

from viewfinder import to_json
from viewfinder.gateway.errors import BadRequestError, TooLargeError

_MAX_VALUE_COUNT = 1_000_000
"""Large bodies are allowed for files. One full of small values would block the loop for seconds."""
_MAX_ERROR_LENGTH = 300


def parse_json(data: bytes, max_depth: int) -> Any:
    """Parse `data` into JSON that a store can hold.

    Lone surrogates, which browsers do send, are replaced.

    Raises:
        BadRequestError: `data` is not JSON.
        TooLargeError: `data` has too many values, or nests deeper than `max_depth`.
    """
    # Each value after the first follows one of these bytes, so their count is an upper bound.
    if len(data) > _MAX_VALUE_COUNT and sum(map(data.count, b",[{")) > _MAX_VALUE_COUNT:
        raise TooLargeError(f"The JSON has over {_MAX_VALUE_COUNT:,} values.")
    try:
        value = json.loads(data)
    except RecursionError:
        raise _create_depth_error(max_depth) from None
    except ValueError as error:
        raise BadRequestError(f"The body is not JSON: {error}.") from None
    if _is_deeper_than(value, max_depth):
        raise _create_depth_error(max_depth)
    return to_json(value)


def _is_deeper_than(value: Any, max_depth: int) -> bool:
    """Whether `value` has more than `max_depth` levels of arrays and objects."""
    containers = [value] if type(value) in (dict, list) else []
    for _ in range(max_depth):
        if not containers:
            return False
        containers = [
            child
            for container in containers
            for child in (container.values() if type(container) is dict else container)
            if type(child) in (dict, list)
        ]
    return bool(containers)


def _create_depth_error(max_depth: int) -> TooLargeError:
    return TooLargeError(f"The JSON nests deeper than the limit of {max_depth}.")


def convert_value[T](value: Any, target_type: type[T], *, strict: bool = True) -> T:
    """Convert parsed JSON to `target_type`. Unless `strict`, strings convert to numbers.

    Raises:
        BadRequestError: `value` does not match `target_type`.
    """
    try:
        return msgspec.convert(value, target_type, strict=strict)
    except msgspec.ValidationError as error:
        raise BadRequestError(f"{str(error)[:_MAX_ERROR_LENGTH]}.") from None
