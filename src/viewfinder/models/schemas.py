"""Conversion of JSON Schemas to the dialects that providers can enforce."""

from collections.abc import Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from viewfinder.models.encoding import encode_json
from viewfinder.records.content import Json

_DEFINITION_KEYWORDS = ("$defs", "definitions")
# Keywords whose value is an object of subschemas, an array of subschemas, or one subschema.
_OBJECT_KEYWORDS = ("properties", *_DEFINITION_KEYWORDS)
_ARRAY_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SUBSCHEMA_KEYWORDS = ("items", "additionalProperties")

_TYPE_KEYWORDS = frozenset({"type", "anyOf", "enum", "const", "$ref"})
_STRICT_KEYWORDS = frozenset(
    {*_TYPE_KEYWORDS, *_OBJECT_KEYWORDS, *_SUBSCHEMA_KEYWORDS, "required", "title", "description"}
)
_UNENFORCEABLE_KEYWORDS = frozenset({"allOf", "prefixItems", "patternProperties", "not", "if"})
_STRICT_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


class _UnenforceableSchemaError(Exception):
    """A subschema allows values that a strict schema cannot express."""


def append_schema_instruction(system: str, schema: Json) -> str:
    """Return the `system` text followed by an instruction to answer in JSON that fits `schema`."""
    instruction = (
        "Give your final answer as one JSON object, with no other text, that fits this JSON "
        f"Schema:\n{encode_json(schema).decode()}"
    )
    return f"{system}\n\n{instruction}" if system else instruction


def transform_schema(schema: Json, transform_node: Callable[[Json], Json]) -> Json:
    """Return a copy of `schema` with `transform_node` applied to each subschema, in post-order.

    `transform_node` receives a shallow copy, which it may modify.
    """

    def transform_child(child: object) -> object:
        return transform_schema(child, transform_node) if isinstance(child, dict) else child

    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in _OBJECT_KEYWORDS and isinstance(value, dict):
            node[keyword] = {name: transform_child(child) for name, child in value.items()}
        elif keyword in _ARRAY_KEYWORDS and isinstance(value, list):
            node[keyword] = list(map(transform_child, value))
        elif keyword in _SUBSCHEMA_KEYWORDS:
            node[keyword] = transform_child(value)
    return transform_node(node)


def list_subschemas(schema: Json) -> list[Json]:
    """Return `schema` and all of its subschemas, at any depth."""
    subschemas: list[Json] = []

    def collect_node(node: Json) -> Json:
        subschemas.append(node)
        return node

    transform_schema(schema, collect_node)
    return subschemas


def is_recursive(schema: Json) -> bool:
    """Return whether `schema` or one of its definitions refers to itself, even indirectly."""
    schemas_by_reference = {
        f"#/{keyword}/{name}": definition
        for keyword in _DEFINITION_KEYWORDS
        for name, definition in schema.get(keyword, {}).items()
    }
    schemas_by_reference["#"] = schema
    reference_graph = {
        reference: [node["$ref"] for node in list_subschemas(definition) if "$ref" in node]
        for reference, definition in schemas_by_reference.items()
        if isinstance(definition, dict)
    }
    try:
        TopologicalSorter(reference_graph).prepare()
    except CycleError:
        return True
    return False


def isolate_reference(node: Json) -> Json:
    """Move a `$ref` that has sibling keywords, which providers reject, into an `anyOf`.

    Modifies and returns `node`.
    """
    if "$ref" in node and not node.keys() <= {"$ref", "$defs"}:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def build_strict_schema(schema: Json, *, require_all: bool) -> Json | None:
    """Return `schema` with closed objects, and with its constraints moved into descriptions.

    Args:
        schema: The JSON Schema to convert.
        require_all: Whether properties with defaults become required. They keep their types, so
            the model cannot send a null that validation would reject.

    Returns:
        The strict schema, or None if `schema` allows values that a strict one cannot express.
    """
    try:
        strict_schema = transform_schema(
            schema, partial(_make_node_strict, require_all=require_all)
        )
    except _UnenforceableSchemaError:
        return None
    return strict_schema if strict_schema.get("type") == "object" else None


def build_openai_format(schema: Json) -> Json:
    """Return the named format for `schema` that Chat Completions and Responses both accept."""
    strict_schema = build_strict_schema(schema, require_all=True)
    return {
        "name": "answer",
        "schema": strict_schema or schema,
        "strict": strict_schema is not None,
    }


def _make_node_strict(node: Json, *, require_all: bool) -> Json:
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    node.pop("discriminator", None)
    node.pop("$schema", None)

    is_untyped = _TYPE_KEYWORDS.isdisjoint(node)
    has_untyped_items = node.get("type") == "array" and "items" not in node
    if is_untyped or has_untyped_items or not _UNENFORCEABLE_KEYWORDS.isdisjoint(node):
        raise _UnenforceableSchemaError

    if node.get("type") == "object" or "properties" in node:
        # By default, an object that declares no properties is a free-form mapping.
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise _UnenforceableSchemaError
        node["additionalProperties"] = False
        if require_all:
            node["required"] = list(node.setdefault("properties", {}))

    _move_constraints_to_description(node)
    return isolate_reference(node)


def _move_constraints_to_description(node: Json) -> None:
    """Replace the keywords that a strict schema lacks, such as `minimum`, with descriptive text."""
    allowed_keywords = _STRICT_KEYWORDS
    if node.get("format") in _STRICT_FORMATS:
        allowed_keywords |= {"format"}
    constraints = {
        keyword: node.pop(keyword) for keyword in list(node) if keyword not in allowed_keywords
    }
    if constraints:
        description = f"{node.get('description', '')} {encode_json(constraints).decode()}"
        node["description"] = description.strip()
