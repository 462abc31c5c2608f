"""Validates arguments against an untrusted JSON Schema that a browser sent."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import msgspec
lazy import jsonschema_rs

from viewfinder import ToolError, UsageError
from viewfinder.extras import describe_missing_extra
from viewfinder.kit.schema_errors import describe_schema_errors

type JsonObject = dict[str, Any]

_MAX_NODES = 2000
_MAX_DEPTH = 32
_NODES_PER_PATTERN = 30
"""A regular expression counts as this many nodes, because it is slow to compile."""
_MAX_REGEX_BACKTRACKS = 100_000
_MAX_REGEX_BYTES = 1_000_000
_MAX_QUOTED_REFERENCE_LENGTH = 80
_MAX_ERROR_LENGTH = 200

_SUBSCHEMA_KEYWORDS = frozenset(
    {"items", "additionalProperties", "not", "if", "then", "else", "propertyNames"}
)
_SUBSCHEMA_LIST_KEYWORDS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
_BROWSER_CHECKED_KEYWORDS = frozenset({"type", "enum", "required", "minimum", "maximum"})
_ASSERTION_KEYWORDS = _BROWSER_CHECKED_KEYWORDS | {
    "const",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "maxItems",
    "maxLength",
    "maxProperties",
    "minItems",
    "minLength",
    "minProperties",
    "multipleOf",
    "pattern",
    "uniqueItems",
}


def check_schema(schema: JsonObject) -> None:
    """Check that `schema` is a valid schema for an object, within the size limits.

    Raises:
        ValueError: It is not. The message is a clause that gives the reason.
        UsageError: The `server` extra is not installed.
    """
    if schema.get("type", "object") != "object":
        raise ValueError("its type is not 'object'")
    with _require_server_extra():
        try:
            jsonschema_rs.meta.validate(_flatten_schema(schema))
        except jsonschema_rs.ValidationError as error:
            raise ValueError(error.message[:_MAX_ERROR_LENGTH]) from None


def validate_arguments(
    schema: JsonObject, arguments: JsonObject, *, lenient: bool = False
) -> JsonObject:
    """Return `arguments` if they match `schema`.

    With `lenient`, ignore the errors that the browser handles field by field.

    Raises:
        ToolError: The arguments do not match, or the schema cannot be compiled.
    """
    try:
        errors = _compile_validator(msgspec.json.encode(schema)).iter_errors(arguments)
    except ValueError as error:
        raise ToolError(f"The schema cannot be used: {str(error).splitlines()[0]}") from None
    if lenient:
        errors = (error for error in errors if not _is_handled_by_browser(error, arguments))
    if description := describe_schema_errors(errors):
        raise ToolError(f"Invalid arguments. {description}")
    return arguments


@contextmanager
def _require_server_extra() -> Iterator[None]:
    """Raise `UsageError` if the lazy import of `jsonschema_rs` fails inside the block."""
    try:
        yield
    except ImportError as error:
        raise UsageError(describe_missing_extra("A page or form", "server", error.name)) from error


@functools.lru_cache(256)
def _compile_validator(encoded_schema: bytes) -> jsonschema_rs.Draft202012Validator:
    with _require_server_extra():
        regex_limits = jsonschema_rs.FancyRegexOptions(
            backtrack_limit=_MAX_REGEX_BACKTRACKS, size_limit=_MAX_REGEX_BYTES
        )
    schema = _flatten_schema(msgspec.json.decode(encoded_schema))
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=regex_limits, offline=True)


def _is_handled_by_browser(error: jsonschema_rs.ValidationError, arguments: JsonObject) -> bool:
    """Whether a lenient action handles `error` itself.

    The browser checks only `_BROWSER_CHECKED_KEYWORDS`, follows no `$ref`, and treats an empty
    field as cleared or omitted.
    """
    if not error.instance_path or arguments.get(str(error.instance_path[0])) in (None, ""):
        return True
    return error.schema_path[-1] in _BROWSER_CHECKED_KEYWORDS and "allOf" not in error.schema_path


def _flatten_schema(root: JsonObject) -> Any:
    """Return `root` with its references inlined and its unsupported keywords removed.

    Validation against the result takes bounded time and fetches nothing. A recursive reference
    accepts any value.
    """
    remaining_nodes = _MAX_NODES

    def flatten_node(schema: Any, open_references: tuple[str, ...], depth: int) -> Any:
        nonlocal remaining_nodes
        has_pattern = isinstance(schema, dict) and "pattern" in schema
        remaining_nodes -= _NODES_PER_PATTERN if has_pattern else 1
        if remaining_nodes < 0 or depth > _MAX_DEPTH:
            raise ValueError(f"it has over {_MAX_NODES} parts or {_MAX_DEPTH} levels")
        if not isinstance(schema, dict):
            return schema

        def flatten_child(child: Any) -> Any:
            return flatten_node(child, open_references, depth + 1)

        flattened: JsonObject = {}
        for keyword, value in schema.items():
            if keyword in _ASSERTION_KEYWORDS:
                flattened[keyword] = value
            elif keyword == "properties" and isinstance(value, dict):
                flattened[keyword] = {name: flatten_child(child) for name, child in value.items()}
            elif keyword == "items" and isinstance(value, list):  # A tuple, in draft 7.
                flattened["prefixItems"] = [flatten_child(child) for child in value]
            elif keyword in _SUBSCHEMA_LIST_KEYWORDS and isinstance(value, list):
                flattened[keyword] = [flatten_child(child) for child in value]
            elif keyword in _SUBSCHEMA_KEYWORDS:
                flattened[keyword] = flatten_child(value)
            elif keyword in _SUBSCHEMA_LIST_KEYWORDS or keyword == "properties":
                # The value has the wrong type. Keep it, so that the metaschema reports it.
                flattened[keyword] = flatten_child(value)
        if "patternProperties" in schema:
            # Without the patterns, the properties that they allow would count as additional.
            flattened.pop("additionalProperties", None)

        reference = schema.get("$ref")
        if reference is None or reference in open_references:
            return flattened
        target = _resolve_reference(root, reference)
        inlined = flatten_node(target, (*open_references, reference), depth + 1)
        return {"allOf": [flattened, inlined]}

    return flatten_node(root, open_references=("#",), depth=0)


def _resolve_reference(root: JsonObject, reference: object) -> Any:
    """Return the part of `root` at the JSON Pointer `reference`, or raise `ValueError`."""
    if not (isinstance(reference, str) and reference.startswith("#/")):
        raise ValueError("a $ref points outside it")
    target: Any = root
    try:
        for token in unquote(reference.removeprefix("#/")).split("/"):
            key = token.replace("~1", "/").replace("~0", "~")
            target = target[int(key)] if isinstance(target, list) else target[key]
    except LookupError, TypeError, ValueError:
        quoted = reference[:_MAX_QUOTED_REFERENCE_LENGTH]
        raise ValueError(f"the $ref {quoted!r} points at nothing") from None
    return target
