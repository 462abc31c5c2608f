"""Typed answers: the schema that the model gets, and the parsing of what it writes."""

import functools
import io
from collections.abc import AsyncIterator
from typing import Any, Self

from msgspec import Struct
lazy import pydantic
lazy import pydantic_core

from viewfinder.records.content import Json
from viewfinder.records.errors import OutputError, UsageError
from viewfinder.records.events import LogEvent
from viewfinder.records.live import LiveEvent, PartialOutput, TextDelta
from viewfinder.tools.schemas import build_json_schema, describe_errors, get_type_adapter

_WRAPPER_KEY = "value"
_REPARSE_GROWTH_DIVISOR = 50
"""A partial answer is parsed again once it has grown by 1/50, so the total cost stays linear."""


class _ParsedAnswer(Struct, frozen=True):
    text: str
    value: Any


class OutputParser:
    """Validates answers against a type.

    Providers require an object at the root of a schema, so any other type is wrapped as
    `{"value": ...}`.
    """

    def __init__(self, output_type: Any) -> None:
        """Build the schema of `output_type`, or raise `UsageError` if Pydantic cannot."""
        try:
            self._adapter = get_type_adapter(output_type)
            schema = _build_root_schema(self._adapter)
        except pydantic.PydanticUserError as error:
            raise UsageError(
                f"schema= takes a type that Pydantic can validate, such as a model, a dataclass "
                f"or list[str], not {output_type!r}."
            ) from error
        self._is_wrapped = "properties" not in schema
        self.schema = _wrap_schema(schema) if self._is_wrapped else dict(schema)
        self._last_answer: _ParsedAnswer | None = None

    def parse_answer(self, text: str) -> Any:
        """Return the validated answer in `text`, or raise `OutputError`."""
        # Both the loop and the run's handle parse the final answer, and validators must run once.
        if self._last_answer is None or self._last_answer.text != text:
            self._last_answer = _ParsedAnswer(text, self._validate_answer(text))
        return self._last_answer.value

    def parse_partial_answer(self, text: str) -> Any:
        """Return the unvalidated JSON value that starts in `text`, or None if there is none."""
        try:
            value = pydantic_core.from_json(
                _strip_code_fence(text), allow_partial="trailing-strings"
            )
        except ValueError:
            return None
        return value.get(_WRAPPER_KEY) if self._is_wrapped and isinstance(value, dict) else value

    def _validate_answer(self, text: str) -> Any:
        json_text = _strip_code_fence(text)
        try:
            if self._is_wrapped:
                value = pydantic_core.from_json(json_text)
                if isinstance(value, dict) and value.keys() == {_WRAPPER_KEY}:
                    json_text = pydantic_core.to_json(value[_WRAPPER_KEY]).decode()
            return self._adapter.validate_json(json_text)
        except pydantic.ValidationError as error:
            raise OutputError(describe_errors(error), text) from None
        except ValueError as error:
            raise OutputError(f"Invalid JSON: {error}", text) from None


class PartialOutputIterator:
    """Yields `events`, with a `PartialOutput` after each text delta that extends the answer.

    It is not a generator, because cancelling one read, as a timeout does, would close a generator.
    """

    def __init__(self, events: AsyncIterator[LogEvent | LiveEvent], parser: OutputParser) -> None:
        self._events = events
        self._parser = parser
        self._reset_text()

    def _reset_text(self) -> None:
        self._text = io.StringIO()
        self._parsed_length = 0
        self._last_value: object = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> LogEvent | LiveEvent:
        length = self._text.tell()
        if length - self._parsed_length > self._parsed_length // _REPARSE_GROWTH_DIVISOR:
            self._parsed_length = length
            value = self._parser.parse_partial_answer(self._text.getvalue())
            if value is not None and value != self._last_value:
                self._last_value = value
                return PartialOutput(value)
        event = await anext(self._events)
        if type(event) is TextDelta:
            self._text.write(event.text)
        elif event.type in ("text_reset", "tick_started", "replied"):
            self._reset_text()
        return event


@functools.lru_cache(maxsize=1024)
def _build_root_schema(adapter: pydantic.TypeAdapter[Any]) -> Json:
    """Return the adapter's JSON Schema, with the root `$ref` of a recursive model inlined."""
    schema = dict(build_json_schema(adapter))
    if reference := schema.pop("$ref", None):
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    return schema


def _wrap_schema(schema: Json) -> Json:
    value_schema = {key: value for key, value in schema.items() if key != "$defs"}
    wrapper = {
        "type": "object",
        "properties": {_WRAPPER_KEY: value_schema},
        "required": [_WRAPPER_KEY],
        "additionalProperties": False,
    }
    if "$defs" in schema:
        wrapper["$defs"] = schema["$defs"]
    return wrapper


def _strip_code_fence(text: str) -> str:
    text = text.strip()
    if not text.startswith("```"):
        return text
    return text.partition("\n")[2].removesuffix("```")
