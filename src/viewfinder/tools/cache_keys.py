"""Cache keys for annotations and default values."""

from collections.abc import Iterator
from types import GenericAlias, UnionType
from typing import Any, get_args, get_origin

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None), bytes})


class _IdentityKey:
    """A key that compares `value` by identity, and keeps it alive so that its id is not reused."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _IdentityKey and other.value is self.value


def build_cache_key(value: Any) -> object:
    """Return a key that is equal only for annotations or defaults that give the same schema."""
    if isinstance(value, type):
        return value
    value_type = type(value)
    if value_type in _SCALAR_TYPES:
        return value_type, value  # 1, 1.0 and True are equal, but their schemas are not.
    if value_type is tuple or value_type is list:
        return value_type, *map(build_cache_key, value)
    if value_type is dict or value_type is frozendict:
        return value_type, *map(build_cache_key, value.items())
    if value_type is GenericAlias or value_type is UnionType:  # Faster than `get_origin`.
        return value.__origin__, *map(build_cache_key, value.__args__)
    origin = get_origin(value)
    if origin is not None:
        return origin, *map(build_cache_key, get_args(value))
    if value_type.__name__ == "FieldInfo":  # By name, since `isinstance` would import Pydantic.
        options = [option for option in value.__repr_args__() if option[0] != "annotation"]
        return value_type, build_cache_key(options)
    if value_type.__module__.startswith(("annotated_types", "pydantic")):  # A constraint.
        fields = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", None)
        if fields:
            return value_type, build_cache_key({field: getattr(value, field) for field in fields})
    return _IdentityKey(value)


def iter_opaque_values(value: Any) -> Iterator[object]:
    """Yield the objects nested in `value` that its cache key compares by identity."""
    keys = [build_cache_key(value)]
    while keys:
        key = keys.pop()
        if isinstance(key, _IdentityKey):
            yield key.value
        elif isinstance(key, tuple):
            keys += key
