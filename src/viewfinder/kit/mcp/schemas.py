"""Validates a model's arguments against a server's JSON Schema."""

from collections.abc import Callable
from typing import Any

import jsonschema_rs

from viewfinder import ToolError
from viewfinder.kit.schema_errors import describe_schema_errors


def create_validator(schema: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return a function that returns arguments that match `schema`, or raises `ToolError`.

    Raises:
        ValueError: `schema` is invalid, so a provider would reject any request that has it.
    """
    # Offline, because otherwise a `$ref` could fetch any URL or read any file.
    validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)

    def validate_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
        if description := describe_schema_errors(validator.iter_errors(arguments)):
            raise ToolError(f"Not run: the arguments are invalid. {description}")
        return arguments

    return validate_arguments
