"""The hooks that register a callback for a point in the run.

Each takes a sync or async function, and can be used as a decorator. In a loop, `key` identifies a
call from one render to the next.
"""

import sys
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from viewfinder.records.result import RunResult
from viewfinder.tools.callables import await_if_needed
from viewfinder.tree.frame import Frame
from viewfinder.tree.hook_calls import record_call
from viewfinder.tree.hooks import Ref, identify_call, register_effect, use_effect, use_memo
from viewfinder.tree.render_context import Tick, TickEnd
from viewfinder.tree.scope import Hook, get_scope


def on_mount(callback: Callable[[], Any], *, key: Hashable = None) -> None:
    """Call `callback` before the first tick in which this process has the component mounted."""

    async def run_mount_callback() -> None:
        await await_if_needed(callback())  # Its result is discarded: it is not a cleanup function.

    scope = get_scope("on_mount")
    slot_key = identify_call(scope, callback, (), key)
    register_effect(scope, slot_key, run_mount_callback, (), is_lifecycle=True)


def on_unmount(callback: Callable[[], Any], *, key: Hashable = None) -> None:
    """Call `callback` when the component is no longer rendered, or this process unloads it."""
    get_scope("on_unmount")  # The error for a call outside a render names this hook.
    latest_callback = use_memo(lambda: Ref(callback), key=key)
    latest_callback.value = callback

    def run_unmount_callback() -> Any:
        return latest_callback.value()

    use_effect(lambda: run_unmount_callback, key=key)


def on_tick_start(callback: Callable[[Tick], Any], *, key: Hashable = None) -> None:
    """Call `callback` once before each model call. The request reflects the state that it sets."""
    scope = get_scope("on_tick_start")
    render_pass = scope.render_pass
    # The identity matters only within a tick, in which the callback itself may change its item.
    slot_key = record_call(
        render_pass.calls,
        scope.instance_id,
        sys._getframe(1),
        callback,
        (render_pass.tick_token,),
        key,
        allows_changed_items=True,
    )
    render_pass.hooks.setdefault("tick_start", []).append(Hook(scope.path, callback, slot_key))


def on_frame(callback: Callable[[Frame], Any]) -> None:
    """Call `callback` with the finished frame. It may modify it, or set state to render again."""
    _register_hook("frame", callback)


def on_tick_end(callback: Callable[[TickEnd], Any]) -> None:
    """Call `callback` after each tick's tool calls. It may call `stop()` or `keep_going()`."""
    _register_hook("tick_end", callback)


def on_run_end(callback: Callable[[RunResult[str]], Any]) -> None:
    """Call `callback` when the run ends, with any status. A run that is waiting has not ended."""
    _register_hook("run_end", callback)


def use_continuation(decide: Callable[[TickEnd], bool | Awaitable[bool | None] | None]) -> None:
    """Call `decide` after each tick. True requests another, False ends the run, None defers."""

    async def apply_decision(tick: TickEnd) -> None:
        should_continue = await await_if_needed(decide(tick))
        if should_continue is None:
            return
        if should_continue:
            tick.keep_going()
        elif tick.continues:
            tick.stop()
        else:
            tick.stop(tick.reply.stop)  # The run is ending: keep its reason, and make it final.

    _register_hook("tick_end", apply_decision)


def _register_hook(kind: str, callback: Callable[..., Any]) -> None:
    scope = get_scope(f"on_{kind}")
    scope.render_pass.hooks.setdefault(kind, []).append(Hook(scope.path, callback))
