"""The JSON encoder and decoder for each type of state."""

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec
lazy import pydantic

from viewfinder.tools.schemas import get_type_adapter

_SCALAR_TYPES = (str, int, float, bool)
_JSON_TYPES = (*_SCALAR_TYPES, type(None), Any, list, dict)


class Codec(NamedTuple):
    """The functions that convert values of one type to and from JSON."""

    encode: Callable[[Any], bytes]
    decode: Callable[[str], Any]
    encode_with_computed_fields: Callable[[Any], bytes]


def get_codec(value_type: Any) -> Codec:
    """Return the codec of `value_type`.

    Pydantic defines the semantics. For plain types msgspec, which is several times faster, is
    tried first, and Pydantic handles the values that need conversion.
    """
    try:
        return _get_msgspec_codec(value_type) or _build_pydantic_codec(value_type)
    except TypeError:  # The type is not hashable.
        return _build_pydantic_codec(value_type)


def _build_pydantic_codec(value_type: Any) -> Codec:
    adapter = get_type_adapter(value_type)
    if not adapter.pydantic_complete:
        try:
            adapter.rebuild()
        except NameError as error:
            raise NameError(
                f"its type uses {error.name!r}, which cannot be found at run time (import or "
                "define it in the type's module, outside `if TYPE_CHECKING:`)"
            ) from None
    dump = functools.partial(adapter.dump_json, by_alias=True, round_trip=True, warnings="error")

    def encode_value(value: Any) -> bytes:
        try:
            return dump(value)
        except ValueError:  # Pydantic does not serialize a frozendict as a `dict`.
            return dump(_replace_frozendicts(value))

    dump_all = functools.partial(adapter.dump_json, by_alias=True, warnings=False)
    return Codec(encode_value, adapter.validate_json, dump_all)


def _replace_frozendicts(value: Any) -> Any:
    """Return `value` with each frozendict in its dicts, lists and tuples replaced by a dict."""
    if type(value) in (dict, frozendict):
        return {key: _replace_frozendicts(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_replace_frozendicts, value))
    return value


@functools.lru_cache(1024)
def _get_msgspec_codec(value_type: Any) -> Codec | None:
    """Return a codec that tries msgspec first, or None if `value_type` is not plain."""
    try:
        if not _is_plain_type(value_type, ()):
            return None
        decoder = msgspec.json.Decoder(value_type)
    except TypeError, NameError:  # A union that msgspec cannot discriminate, or a local name.
        return None

    def encode_value(value: Any) -> bytes:
        try:
            return msgspec.json.encode(value)
        except TypeError:  # For example, a NumPy number.
            return _build_pydantic_codec(value_type).encode(value)

    def decode_value(text: str) -> Any:
        try:
            return decoder.decode(text)
        except msgspec.ValidationError as error:  # For example, 2.0 for a field that is now an int.
            try:
                fallback = _build_pydantic_codec(value_type)
            except pydantic.PydanticSchemaGenerationError:  # The type contains a `Struct`.
                raise error from None
            return fallback.decode(text)

    decode = decoder.decode if value_type in _SCALAR_TYPES else decode_value
    return Codec(encode_value, decode, encode_value)


def _is_plain_type(value_type: Any, enclosing_types: tuple[type, ...]) -> bool:
    """Return whether the type consists of JSON types, `Struct`s and non-Pydantic dataclasses."""
    origin = get_origin(value_type)
    arguments = get_args(value_type)
    if value_type in _JSON_TYPES or value_type in enclosing_types or origin is Literal:
        return True
    if isinstance(value_type, msgspec.StructMeta):
        return True
    if origin in (list, Union) or (origin is dict and str in arguments[:1]):
        return all(_is_plain_type(argument, enclosing_types) for argument in arguments)
    if not (isinstance(value_type, type) and dataclasses.is_dataclass(value_type)):
        return False
    field_types = typing.get_type_hints(value_type, include_extras=True)
    if any("pydantic" in name for name in dir(value_type)):
        return False
    return all(
        field.init
        and field.compare
        and not field.metadata
        and type(field.default) in (*_JSON_TYPES, type(dataclasses.MISSING))
        and _is_plain_type(field_types[field.name], (*enclosing_types, value_type))
        for field in dataclasses.fields(value_type)
    )
