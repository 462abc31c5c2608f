"""The hooks that keep values and effects in this process. Nothing here is logged."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from viewfinder.records.text import ValueHolder
from viewfinder.tools.callables import call_function
from viewfinder.tree.hook_calls import record_call
from viewfinder.tree.scope import Scope, get_scope
from viewfinder.tree.slots import Deps, Effect, Fetch, Memo, SlotKey, are_deps_equal, copy_deps


@dataclass(slots=True)
class Ref[T](ValueHolder):
    """A mutable reference to any object."""

    value: T


def use_ref[T](name: str, initial: T) -> Ref[T]:
    """Return the reference `name`, which starts as `initial` and lasts until the unmount."""
    scope = get_scope("use_ref")
    slot_key = (scope.instance_id, name)
    memo = scope.render_pass.slots.get(slot_key)
    if not isinstance(memo, Memo):
        return memoize_value(scope, slot_key, lambda: Ref(initial), ())
    ref: Ref[T] = memo.value  # An earlier call in this render has the same `name`.
    return ref


def use_memo[T](make: Callable[[], T], deps: Sequence[Any] = (), *, key: Hashable = None) -> T:
    """Return the result of `make()`, which is cached in this process until `deps` change.

    In a loop, `key` identifies the call from one render to the next.
    """
    scope = get_scope("use_memo")
    copied_deps = copy_deps(deps)
    return memoize_value(scope, identify_call(scope, make, copied_deps, key), make, copied_deps)


def use_effect(
    setup: Callable[[], Any], deps: Sequence[Any] | None = (), *, key: Hashable = None
) -> None:
    """Run `setup` after the render, and again in each process that loads the conversation.

    Args:
        setup: A sync or async function. It may return a cleanup function, or `yield` once.
        deps: The effect is cleaned up and rerun when these change. With None, on every render.
        key: In a loop, identifies the call from one render to the next.
    """
    scope = get_scope("use_effect")
    copied_deps = copy_deps(deps)
    register_effect(scope, identify_call(scope, setup, copied_deps, key), setup, copied_deps)


@overload
async def use_data[T](
    key: str, fetch: Callable[[], Awaitable[T]], deps: Sequence[Any] = ()
) -> T: ...
@overload
async def use_data[T](key: str, fetch: Callable[[], T], deps: Sequence[Any] = ()) -> T: ...
async def use_data(key: str, fetch: Callable[[], Any], deps: Sequence[Any] = ()) -> Any:
    """Return the result of `fetch()`, cached for this conversation. A failure is not cached.

    Args:
        key: The cache key. Components that use the same key share one fetch.
        fetch: An async function, or a sync function, which runs in a thread.
        deps: The data is fetched again when these change, or when `key` is invalidated.
    """
    fetches = get_scope("use_data").render_pass.fetches
    cached = fetches.get(key)
    if cached is None or cached.has_failed or not are_deps_equal(cached.deps, deps):
        cached = Fetch(copy_deps(deps), asyncio.create_task(call_function(fetch)))
        fetches[key] = cached
    return await cached.task


def use_invalidate() -> Callable[[str | re.Pattern[str]], None]:
    """Return a function that evicts `use_data` results, by key or by compiled pattern."""
    fetches = get_scope("use_invalidate").render_pass.fetches

    def invalidate_data(selector: str | re.Pattern[str]) -> None:
        if isinstance(selector, str):
            fetches.pop(selector, None)
            return
        for key in list(fetches):
            if selector.search(key):
                fetches.pop(key, None)

    return invalidate_data


def identify_call(scope: Scope, callback: object, deps: Deps, key: Hashable) -> SlotKey:
    """Return the identity of the call to the hook that calls this function."""
    calls = scope.render_pass.calls
    return record_call(calls, scope.instance_id, sys._getframe(2), callback, deps, key)


def register_effect(
    scope: Scope,
    slot_key: SlotKey,
    setup: Callable[[], Any],
    deps: Deps,
    *,
    is_lifecycle: bool = False,
) -> None:
    """Keep the previous render's effect for `slot_key`, or replace it if `deps` have changed."""
    effect = scope.render_pass.previous_slots.get(slot_key)
    if isinstance(effect, Effect) and are_deps_equal(effect.deps, deps):
        effect.replace_setup(setup)
    else:
        effect = Effect(scope.path, setup, deps, is_lifecycle=is_lifecycle)
    scope.render_pass.slots[slot_key] = effect


def memoize_value[T](scope: Scope, slot_key: SlotKey, make: Callable[[], T], deps: Deps) -> T:
    """Return the previous render's value for `slot_key`, or `make()` if `deps` have changed."""
    memo = scope.render_pass.previous_slots.get(slot_key)
    if not (isinstance(memo, Memo) and are_deps_equal(memo.deps, deps)):
        memo = Memo(deps, make())
    scope.render_pass.slots[slot_key] = memo
    value: T = memo.value
    return value
