"""State changes as the log stores them. A small edit to a large value is stored as a splice."""

from collections.abc import Mapping, Sequence
from typing import Any

Splice = tuple[int, int, str]
"""The lengths of the unchanged prefix and suffix of the old text, and the text between them."""
Changes = dict[str, str | Splice | None]
"""By state key: the new JSON text, a splice of the previous text, or None to delete the key."""

_MIN_SPLICE_SAVING = 200
"""A splice is used only if it saves more than this number of characters."""


def get_common_prefix_length(old: Sequence[Any], new: Sequence[Any]) -> int:
    """Return the number of leading items that `old` and `new` have in common."""
    # A binary search over slices keeps the comparisons in C.
    low = 0
    high = min(len(old), len(new))
    old_prefix = old if len(old) == high else old[:high]
    if old_prefix == new[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        if old[low:middle] == new[low:middle]:
            low = middle
        else:
            high = middle
    return low


def pack_changes(state: Mapping[str, str], texts: Mapping[str, str]) -> Changes:
    """Return the changes that set the keys of `texts` in `state`, using splices where shorter."""
    changes: Changes = dict(texts)
    for key, new in texts.items():
        old = state.get(key, "")
        if len(old) <= _MIN_SPLICE_SAVING:
            continue
        prefix_length = get_common_prefix_length(old, new)
        suffix_length = get_common_prefix_length(
            old[prefix_length:][::-1], new[prefix_length:][::-1]
        )
        if prefix_length + suffix_length > _MIN_SPLICE_SAVING:
            replacement = new[prefix_length : len(new) - suffix_length]
            changes[key] = (prefix_length, suffix_length, replacement)
    return changes


def apply_changes(state: Mapping[str, str], changes: Changes) -> dict[str, str]:
    """Apply an event's `changes` to `state`.

    Args:
        state: JSON text by state key. It is not modified.
        changes: The `changes` field of a `state_changed` or `tool_finished` event.

    Returns:
        The new JSON text by state key.
    """
    new_state = dict(state)
    for key, change in changes.items():
        if change is None:
            new_state.pop(key, None)
        elif isinstance(change, str):
            new_state[key] = change
        else:
            prefix_length, suffix_length, replacement = change
            old = new_state[key]
            new_state[key] = old[:prefix_length] + replacement + old[len(old) - suffix_length :]
    return new_state
