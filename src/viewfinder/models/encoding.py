"""JSON encoding of request bodies, and operations on JSON objects."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from viewfinder.records.content import Json
from viewfinder.records.text import replace_surrogates

_encode_strictly = msgspec.json.Encoder().encode


@dataclass(slots=True)
class RequestBody:
    """A request's JSON object. Its large arrays are already encoded, from cached fragments."""

    fields: Json
    """The fields that are not encoded yet. There is at least one."""
    encoded_arrays: dict[str, list[bytes]]
    """By field name, the fragments that concatenate to the text between an array's brackets."""

    def to_bytes(self) -> bytes:
        """Return the encoded object: `fields`, then each array that has fragments."""
        fragments = [encode_json(self.fields)[:-1]]  # Without the closing brace.
        for name, array_fragments in self.encoded_arrays.items():
            if array_fragments:
                fragments.append(b',"%b":[' % name.encode())
                fragments += array_fragments
                fragments.append(b"]")
        fragments.append(b"}")
        return b"".join(fragments)


def encode_json(value: object) -> bytes:
    """Return `value` as compact JSON, with each lone surrogate replaced by U+FFFD."""
    try:
        return _encode_strictly(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return replace_surrogates(text).encode()


def encode_array_items(items: Iterable[object]) -> bytes:
    """Return `items` as a JSON array without its brackets."""
    return b",".join(map(encode_json, items))


def merge_objects(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Json:
    """Return a copy of `base` updated with `overrides`. Nested objects are merged recursively."""
    merged = dict(base)
    for key, value in overrides.items():
        base_value = merged.get(key)
        if isinstance(base_value, Mapping) and isinstance(value, Mapping):
            merged[key] = merge_objects(base_value, value)
        else:
            merged[key] = value
    return merged


def map_settings_to_fields(settings: Mapping[str, object], field_names: Mapping[str, str]) -> Json:
    """Return the `settings` that are keys of `field_names`, under the provider's field names."""
    return {field_names[name]: value for name, value in settings.items() if name in field_names}


def extract_provider_fields(block: Json, *parsed_names: str) -> Json | None:
    """Return the non-null fields of `block` other than `parsed_names`, or None if it has none.

    The result is stored as a part's `provider`, and is sent back with that part.
    """
    provider_fields = {
        name: value
        for name, value in block.items()
        if name not in parsed_names and value is not None
    }
    return provider_fields or None
