"""The identity of a hook call from one render to the next."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import date
from enum import Enum
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any
from uuid import UUID

from msgspec import Struct

from viewfinder.records.errors import RenderError, UsageError
from viewfinder.tree.call_sites import CallSite, trace_call
from viewfinder.tree.slots import Deps, SlotKey

_IDENTIFYING_TYPES = (str, int, Enum, UUID, PurePath, date)


class CallGroup(Struct, frozen=True):
    """Everything that distinguishes the hook calls of a component, other than their order."""

    sites: tuple[CallSite, ...]
    callback_code: CodeType | None
    identifiers: tuple[Hashable, ...]
    """The call's `key=`, or else those items of its loops that identify themselves."""


class HookCall(Struct):
    """What shows whether a call has the same position in its group as in the previous render."""

    loop_items: tuple[Any, ...]
    deps: Deps
    allows_changed_items: bool = False


type HookCalls = dict[tuple[str, CallGroup], list[HookCall]]
"""The calls of one render pass, by the component's instance id and group."""


def record_call(
    calls: HookCalls,
    instance_id: str,
    hook_caller: FrameType,
    callback: object,
    deps: Deps,
    key: Hashable,
    *,
    allows_changed_items: bool = False,
) -> SlotKey:
    """Add the hook call that `hook_caller` is making to `calls`, and return its identity.

    Raises:
        UsageError: The same call was already made with `key`.
    """
    sites, loop_items = trace_call(hook_caller)
    identifiers: tuple[Hashable, ...] = ()
    if key is not None:
        identifiers = (key,)
        loop_items = ()
    elif loop_items:
        loop_items = tuple(map(_get_id_or_item, loop_items))
        identifiers = tuple(item for item in loop_items if isinstance(item, _IDENTIFYING_TYPES))
    group = CallGroup(sites, _get_code(callback), identifiers)
    group_calls = calls.setdefault((instance_id, group), [])
    if group_calls and key is not None:
        raise UsageError(f"Two calls of one hook have the key {key!r}. Give each a different key.")
    group_calls.append(HookCall(loop_items, deps, allows_changed_items))
    return instance_id, (group, len(group_calls))


def check_call_order(
    previous_calls: HookCalls, calls: HookCalls, get_path: Callable[[str], str]
) -> None:
    """Raise `RenderError` if a call that only its order identifies may have another's slot.

    `get_path` returns the path of the component with an instance id.
    """
    for (instance_id, group), new_calls in calls.items():
        old_calls = previous_calls.get((instance_id, group))
        if old_calls is None or (len(old_calls) == len(new_calls) and not new_calls[0].loop_items):
            continue
        pairs = zip(old_calls, new_calls, strict=False)
        if not all(_can_reuse_slot(old, new, old_calls, new_calls) for old, new in pairs):
            raise RenderError(
                f"The hook at {group.sites[-1].line} is called in a loop whose items have changed, "
                "so its calls cannot be matched to those of the previous render. Pass the hook a "
                "key=, such as the item's id, or render a component with a key= for each item.",
                get_path(instance_id),
            )


def are_values_equal(first: object, second: object) -> bool:
    """Return `first == second`, or False if that raises, as it does for NumPy arrays."""
    try:
        return first is second or bool(first == second)
    except Exception:
        return False


def _get_id_or_item(item: object) -> object:
    """Return the `id` key or attribute of `item` if it can identify a call, or else `item`."""
    if isinstance(item, _IDENTIFYING_TYPES):
        return item
    item_id = item.get("id") if isinstance(item, Mapping) else getattr(item, "id", None)
    return item_id if isinstance(item_id, _IDENTIFYING_TYPES) else item


def _can_reuse_slot(
    old: HookCall, new: HookCall, old_calls: Sequence[HookCall], new_calls: Sequence[HookCall]
) -> bool:
    """Return whether it is safe that `new` has the position that `old` had."""
    if new.loop_items and are_values_equal(old.loop_items, new.loop_items):
        return True
    if new.deps is None or not are_values_equal(old.deps, new.deps):
        return True  # The slot is replaced.
    if new.deps and _has_unique_deps(old, old_calls) and _has_unique_deps(new, new_calls):
        return True
    if len(old_calls) != len(new_calls):
        return False
    if any(are_values_equal(call.loop_items, new.loop_items) for call in old_calls):
        return False  # The item has moved.
    return new.allows_changed_items or all(
        are_values_equal(old_item, item) or _is_compared_by_identity(item)
        for old_item, item in zip(old.loop_items, new.loop_items, strict=True)
    )


def _has_unique_deps(call: HookCall, calls: Sequence[HookCall]) -> bool:
    return not any(other is not call and are_values_equal(other.deps, call.deps) for other in calls)


def _is_compared_by_identity(item: object) -> bool:
    """Return whether `item`, like a state's handle, differs whenever a render creates it again."""
    return type(item).__eq__ is object.__eq__


def _get_code(callback: object) -> CodeType | None:
    while isinstance(callback, functools.partial):
        callback = callback.func
    return getattr(callback, "__code__", None)
