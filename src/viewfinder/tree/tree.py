"""A conversation's mounted tree in this process: renders, effects and lifecycle hooks."""

import asyncio
from typing import Any

from viewfinder.records.errors import RenderError
from viewfinder.tree.component import Element
from viewfinder.tree.errors import run_callback
from viewfinder.tree.frame import Frame
from viewfinder.tree.hook_calls import HookCalls, check_call_order
from viewfinder.tree.render import render_tree
from viewfinder.tree.render_context import RenderContext, Tick
from viewfinder.tree.scope import Hook, RenderPass
from viewfinder.tree.siblings import SiblingGroups, group_siblings
from viewfinder.tree.slots import Effect, Fetch, SlotKey, Slots
from viewfinder.tree.state_store import StateStore

_MAX_PASSES = 25

type StartedHooks = set[SlotKey]
"""The tick-start hooks that have run in one tick."""


class Tree:
    """Everything that persists between renders. Only `state` is written to the log."""

    __slots__ = (
        "_calls",
        "_fetches",
        "_hooks",
        "_is_read_only",
        "_lock",
        "_siblings",
        "_slots",
        "state",
    )

    def __init__(self, state: StateStore, *, view_of: Tree | None = None) -> None:
        self.state = state
        self._slots: Slots = view_of._slots if view_of else {}
        self._calls: HookCalls = view_of._calls if view_of else {}
        self._siblings: SiblingGroups = view_of._siblings if view_of else {}
        """The elements of the last render, if it had slots or tick-start hooks."""
        self._fetches: dict[str, Fetch] = view_of._fetches if view_of else {}
        self._is_read_only = view_of is not None
        self._hooks: dict[str, list[Hook]] = {}
        self._lock = asyncio.Lock()

    @property
    def is_mounted(self) -> bool:
        """Whether the tree holds memos, effects, fetched data or decoded state."""
        return bool(self._slots or self._fetches or self.state.has_cells)

    def has_hook(self, kind: str) -> bool:
        """Return whether the last render registered a hook of `kind`, such as `tick_end`."""
        return kind in self._hooks

    def create_read_only_view(self) -> Tree:
        """Return a tree that shares this one's state, memos and data, and runs no effects."""
        return Tree(self.state, view_of=self)

    async def render_frame(
        self, root: Element, context: RenderContext, started_hooks: StartedHooks | None
    ) -> Frame:
        """Render `root` until a pass changes no state, and return the last frame.

        Args:
            root: The root element.
            context: The data that hooks read.
            started_hooks: The tick-start hooks that have run in this tick. Those that run now are
                added. With None, no lifecycle hook runs.

        Raises:
            RenderError: A component or a hook failed. The state that the render set is discarded.
        """
        async with self._lock:
            unsaved_keys = self.state.unsaved_keys
            try:
                return await self._render_until_stable(root, context, started_hooks)
            except Exception:
                self.state.discard_writes(except_keys=unsaved_keys)
                raise

    async def run_hooks(self, kind: str, argument: Any) -> None:
        """Call the last render's hooks of `kind` with `argument`, in order of registration.

        Raises:
            RenderError: A hook failed. The state that it set is discarded.
        """
        for hook in self._hooks.get(kind, ()):
            unsaved_keys = self.state.unsaved_keys
            try:
                await run_callback(hook.path, hook.callback, argument)
                self.state.record_mutations()
            except Exception:
                self.state.discard_writes(except_keys=unsaved_keys)
                raise

    async def unmount_components(self) -> None:
        """Clean up all effects, cancel all fetches, and remove all hooks."""
        await self._commit_slots({}, runs_lifecycle=False)
        for fetch in self._fetches.values():
            fetch.task.cancel()
        self._fetches.clear()
        self._hooks = {}
        self._calls = {}
        self._siblings = {}

    async def _render_until_stable(
        self, root: Element, context: RenderContext, started_hooks: StartedHooks | None
    ) -> Frame:
        state = self.state
        tick_token = object()
        for _ in range(_MAX_PASSES):
            write_count = state.write_count
            render_pass, frame = await self._render_once(root, context, tick_token)
            self._hooks = render_pass.hooks
            if (self._slots or render_pass.slots) and not self._is_read_only:
                await self._commit_slots(
                    render_pass.slots, runs_lifecycle=started_hooks is not None
                )
            if started_hooks is not None and render_pass.hooks:
                await self._run_tick_start_hooks(context.tick, started_hooks)
                if state.write_count == write_count:
                    await self.run_hooks("frame", frame)
            state.record_mutations()
            if state.write_count == write_count:
                return frame
        assert state.last_written is not None
        raise RenderError(
            f"The state {state.last_written.name!r} changed in each of {_MAX_PASSES} renders, so "
            "the render never ends. Set it in a tool, an effect with deps or on_tick_start.",
            state.last_written.path,
        )

    async def _render_once(
        self, root: Element, context: RenderContext, tick_token: object
    ) -> tuple[RenderPass, Frame]:
        """Render `root`, and keep what identifies its components and hook calls."""
        render_pass = RenderPass(context, self.state, self._slots, self._fetches, tick_token)
        frame = await render_tree(root, render_pass, self._siblings)
        check_call_order(self._calls, render_pass.calls, render_pass.get_path)
        self._calls = render_pass.calls
        has_slots = render_pass.slots or render_pass.calls
        self._siblings = group_siblings(render_pass.scopes) if has_slots else {}
        return render_pass, frame

    async def _run_tick_start_hooks(self, tick: Tick, started_hooks: StartedHooks) -> None:
        """Run each tick-start hook that an earlier pass of this tick has not run."""
        for hook in self._hooks.get("tick_start", ()):
            if hook.key and hook.key not in started_hooks:
                started_hooks.add(hook.key)
                await run_callback(hook.path, hook.callback, tick)

    async def _commit_slots(self, slots: Slots, *, runs_lifecycle: bool) -> None:
        """Clean up the effects that `slots` drops, in reverse order, then set up the new ones."""
        for key, slot in reversed(list(self._slots.items())):
            if type(slot) is Effect and slots.get(key) is not slot:
                await slot.run_cleanup()
        self._slots = slots
        for slot in slots.values():
            if type(slot) is not Effect or slot.is_active:
                continue
            if runs_lifecycle or not slot.is_lifecycle:
                await run_callback(slot.path, slot.run_setup)
