"""Conversion of a tool's return value to JSON, text or message parts."""

import math
from string.templatelib import Template
from typing import Any

import msgspec
lazy import pydantic_core

from viewfinder.records.content import Media, Part, Text
from viewfinder.records.errors import UsageError
from viewfinder.records.text import Formatted, render_text, replace_surrogates

MAX_RESULT_LENGTH = 100_000
"""The default of a tool's `max_result` option, in characters."""

_CONTENT_TYPES = (Text, Media, Formatted)
_UNCHANGED_TYPES = frozenset({bool, int, type(None)})


def to_json(value: Any) -> Any:
    """Return a deep copy of `value` that consists of plain JSON values, without surrogates.

    Args:
        value: Anything that Pydantic or msgspec can serialize. A t-string gives its text, a
            formatting node its Markdown, and a non-finite float None.

    Raises:
        UsageError: `value` cannot be serialized.
    """
    value_type = type(value)
    if value_type in _UNCHANGED_TYPES or (value_type is str and value.isascii()):
        return value
    if isinstance(value, str):
        return replace_surrogates(str.__str__(value))
    if isinstance(value, (dict, frozendict)):
        return {_to_json_key(key): to_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, msgspec.Struct):
        return to_json(msgspec.to_builtins(value, enc_hook=_render_rich_text))
    if isinstance(value, (Template, Formatted)):
        return _render_rich_text(value)
    try:
        return to_json(pydantic_core.to_jsonable_python(value, fallback=_render_rich_text))
    except pydantic_core.PydanticSerializationError, UnicodeError:
        raise _build_serialization_error(value) from None


def _to_json_key(key: Any) -> str:
    return key if type(key) is str and key.isascii() else str(to_json(key))


def _render_rich_text(value: Any) -> str:
    """Return the text of a t-string or a formatting node, which the serializers do not know."""
    if isinstance(value, Template):
        return replace_surrogates(render_text(value))
    if isinstance(value, Formatted):
        return replace_surrogates(value.markdown())
    raise _build_serialization_error(value)


def _build_serialization_error(value: Any) -> UsageError:
    return UsageError(
        f"A {type(value).__name__} cannot be written as JSON. Use text, numbers, lists, "
        "dicts, dataclasses or Pydantic models."
    )


def to_text(value: Any) -> str:
    """Return the text of a string, t-string or formatting node, or the JSON of any other value."""
    value = to_json(value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def to_parts(value: Any, max_length: int = MAX_RESULT_LENGTH) -> tuple[Part, ...]:
    """Convert `value` to at most one text part of `max_length` characters, then its media."""
    if value is None:
        return ()
    if type(value) in (str, int):
        return (_build_text_part(replace_surrogates(str(value)), max_length),)
    if isinstance(value, _CONTENT_TYPES):
        value = [value]
    elif not _is_content_list(value):
        return (_build_text_part(to_text(value), max_length),)
    texts = [
        to_text(item.text if type(item) is Text else item)
        for item in value
        if type(item) is not Media
    ]
    media = [item for item in value if type(item) is Media]
    if not texts:
        return tuple(media)
    return (_build_text_part("\n".join(texts), max_length), *media)


def _is_content_list(value: Any) -> bool:
    """Return whether `value` is a list of content, rather than data to serialize as JSON."""
    if not isinstance(value, list | tuple):
        return False
    return any(isinstance(item, _CONTENT_TYPES) for item in value)


def _build_text_part(text: str, max_length: int) -> Text:
    """Return a text part, with the middle of `text` removed if it exceeds `max_length`."""
    if len(text) <= max_length:
        return Text(text)
    removed_length = len(text) - max_length
    head_length = max_length * 3 // 4
    notice = f"[{removed_length} of {len(text)} characters left out. Ask for less at a time.]"
    return Text(f"{text[:head_length]}\n{notice}\n{text[head_length + removed_length :]}")
