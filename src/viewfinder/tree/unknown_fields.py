"""Detection of the fields of stored JSON that a type ignores, and that a write would lose.

A field that is missing after decoding and encoding again is only a candidate, because an alias or a
validator may have read it under another name. It is unknown if changing it does not change the
decoded value. This needs no knowledge of how each kind of type finds its fields.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import msgspec

from viewfinder.tree.codecs import Codec

type _Path = tuple[str | int, ...]

_PROBE_VALUE = {"viewfinder probe": [None]}
_MIN_PROBE_COUNT = 32
_MAX_PROBED_LENGTH = 2_000_000
"""Each probe decodes the whole text. This bounds their total length, which only the keys of a large
mapping can reach. Fields repeat and such keys do not, so the fields are probed first."""


@dataclass(slots=True)
class _Candidate:
    """The first path of a missing field, and the number of objects of that shape that have it."""

    path: _Path
    object_count: int = 0


type _Candidates = dict[Hashable, _Candidate]


def find_unknown_field(codec: Codec, stored_text: str, value: Any) -> str | None:
    """Return the path of a field that `codec` ignored in decoding `stored_text` to `value`."""
    candidates: _Candidates = {}
    encoded = msgspec.json.decode(_encode_known_fields(codec, value))
    _collect_candidates(msgspec.json.decode(stored_text), encoded, (), candidates)
    ranked = sorted(candidates.values(), key=lambda candidate: -candidate.object_count)
    probe_count = max(_MIN_PROBE_COUNT, _MAX_PROBED_LENGTH // len(stored_text))
    for candidate in ranked[:probe_count]:
        if _is_ignored(codec, stored_text, candidate.path):
            prefixes = (candidate.path[:length] for length in range(1, len(candidate.path)))
            ignored = (prefix for prefix in prefixes if _is_ignored(codec, stored_text, prefix))
            return ".".join(map(str, next(ignored, candidate.path)))
    return None


def _encode_known_fields(codec: Codec, value: Any) -> bytes:
    try:
        return codec.encode_with_computed_fields(value)
    except ValueError:  # A computed field raised an exception.
        return codec.encode(value)


def _collect_candidates(stored: Any, encoded: Any, path: _Path, candidates: _Candidates) -> None:
    """Add each field of the JSON value `stored` that `encoded` lacks to `candidates`."""
    if type(stored) not in (dict, list) or stored == encoded:
        return
    stored_fields = _get_fields(stored)
    encoded_fields = _get_fields(encoded)
    missing_names = [name for name in stored_fields if name not in encoded_fields]
    if type(stored) is list:  # A type that is stored as an array can only ignore its last items.
        missing_names = missing_names[-1:]
    if missing_names:
        shape = (len(path), frozenset(stored_fields), frozenset(encoded_fields))
        for name in missing_names:
            candidates.setdefault((shape, name), _Candidate((*path, name))).object_count += 1
        # A renamed field is compared with the added one at its position, which saves probes.
        added_items = [item for name, item in encoded_fields.items() if name not in stored_fields]
        encoded_fields = encoded_fields | dict(zip(missing_names, added_items, strict=False))
    for name, item in stored_fields.items():
        _collect_candidates(item, encoded_fields.get(name), (*path, name), candidates)


def _get_fields(value: Any) -> dict[Any, Any]:
    """Return the items of a JSON object by key, or those of an array by index."""
    if type(value) is list:
        return dict(enumerate(value))
    return value if type(value) is dict else {}


def _is_ignored(codec: Codec, stored_text: str, path: _Path) -> bool:
    """Return whether neither replacing nor removing the field `path` changes the decoded value."""
    stored = msgspec.json.decode(stored_text)
    parent = stored
    for name in path[:-1]:
        parent = parent[name]
    before = _round_trip_json(codec, stored_text)
    try:
        parent[path[-1]] = _PROBE_VALUE
        replaced = _round_trip_json(codec, msgspec.json.encode(stored).decode())
        del parent[path[-1]]
        removed = _round_trip_json(codec, msgspec.json.encode(stored).decode())
    except Exception:  # The type or one of its validators read the field.
        return False
    after = _round_trip_json(codec, stored_text)
    return _is_unchanged(replaced, before, after) and _is_unchanged(removed, before, after)


def _round_trip_json(codec: Codec, text: str) -> Any:
    return msgspec.json.decode(codec.encode(codec.decode(text)))


def _is_unchanged(probed: Any, before: Any, after: Any) -> bool:
    """Return whether `probed` equals `before`, except where `after` differs from `before` too.

    Those parts come from default factories such as `uuid4`, and not from the stored JSON.
    """
    if before == after:
        return bool(probed == before)
    probed_fields = _get_fields(probed)
    after_fields = _get_fields(after)
    return all(
        _is_unchanged(probed_fields.get(name), item, after_fields.get(name))
        for name, item in _get_fields(before).items()
    )
