"""The Pydantic helpers that tools, typed output and state share. Pydantic is imported lazily."""

import functools
from typing import Any

lazy from pydantic import TypeAdapter, ValidationError
lazy from pydantic.json_schema import GenerateJsonSchema

from viewfinder.records.content import Json

_MAX_REPORTED_ERRORS = 10


def get_type_adapter(value_type: Any) -> TypeAdapter[Any]:
    """Return Pydantic's adapter for `value_type`, cached if the type is hashable."""
    try:
        hash(value_type)
    except TypeError:
        return TypeAdapter(value_type)
    return _get_cached_type_adapter(value_type)


@functools.lru_cache(1024)
def _get_cached_type_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def build_json_schema(adapter: TypeAdapter[Any]) -> Json:
    """Return the JSON Schema of `adapter`, without generated field titles."""
    schema = adapter.json_schema(schema_generator=_get_schema_generator())
    for field in schema.get("properties", {}).values():
        if field.get("title") == "":
            del field["title"]
    return schema


@functools.cache
def _get_schema_generator() -> type[GenerateJsonSchema]:
    """Define the generator on first use, because subclassing imports Pydantic."""

    class UntitledSchemaGenerator(GenerateJsonSchema):
        """Omits field titles, which repeat the field's name and cost tokens."""

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def get_title_from_name(self, name: str) -> str:
            return ""

    return UntitledSchemaGenerator


def describe_errors(error: ValidationError) -> str:
    """Return the validation errors as one line that omits the invalid values."""
    descriptions = []
    for detail in error.errors(include_url=False, include_input=False)[:_MAX_REPORTED_ERRORS]:
        location = ".".join(map(str, detail["loc"]))
        descriptions.append(f"{location}: {detail['msg']}" if location else detail["msg"])
    return "; ".join(descriptions)
