"""The render in progress and its current component, as hooks access them."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from viewfinder.records.errors import RenderError, UsageError
from viewfinder.tree.component import Element
from viewfinder.tree.context import Context
from viewfinder.tree.hook_calls import HookCalls
from viewfinder.tree.render_context import RenderContext
from viewfinder.tree.slots import Fetch, SlotKey, Slots
from viewfinder.tree.state_store import StateStore

type ContextValues = Mapping[Context[Any], Any]
"""The values that the ancestors of a node provide."""


class Hook(Struct):
    """A lifecycle callback, and the path of the component that registered it."""

    path: str
    callback: Callable[..., Any]
    key: SlotKey | None = None
    """The identity of a tick-start hook, which runs once however many passes register it."""


class RenderPass:
    """The inputs of one pass over the tree, and what its hooks have registered."""

    __slots__ = (
        "_state_owners",
        "calls",
        "collections",
        "context",
        "fetches",
        "hooks",
        "is_finished",
        "previous_slots",
        "scopes",
        "slots",
        "state",
        "tick_token",
        "timeline",
    )

    def __init__(
        self,
        context: RenderContext,
        state: StateStore,
        previous_slots: Slots,
        fetches: dict[str, Fetch],
        tick_token: object,
    ) -> None:
        self.context = context
        self.state = state
        self.previous_slots = previous_slots
        self.fetches = fetches
        self.tick_token = tick_token
        """An object that only the passes of one render share."""
        self.slots: Slots = {}
        self.calls: HookCalls = {}
        self.scopes: list[Scope] = []
        """The mounted components, in the order in which they were found."""
        self.hooks: dict[str, list[Hook]] = {}
        self.collections: dict[object, list[Any]] = {}
        self.timeline: str | None = None
        """The path of the first component that read the history."""
        self.is_finished = False
        self._state_owners: dict[str, str | None] = {}
        """By state key: the path of the component that uses it, or None if it is shared."""

    def claim_state(self, key: str, name: str, path: str, *, is_shared: bool) -> None:
        """Record that the component `path` uses `key`, or raise `RenderError` on a conflict."""
        owners = self._state_owners
        if key in owners and (owners[key] or not is_shared):
            raise RenderError(
                f"The state {name!r} is already used by {owners[key] or 'use_shared_state'}. "
                "Rename it, give each element a key=, or call use_shared_state in both.",
                path,
            )
        owners[key] = None if is_shared else path

    def claim_timeline(self, path: str) -> None:
        """Record that the component `path` reads the history."""
        self.timeline = self.timeline or path

    def get_path(self, instance_id: str) -> str:
        """Return the path of the mounted component that has `instance_id`."""
        return next(scope.path for scope in self.scopes if scope.instance_id == instance_id)

    def mark_finished(self) -> None:
        """Reject further hook calls, such as those from a task that a component started."""
        self.is_finished = True


class Scope:
    """One component during one render pass."""

    __slots__ = (
        "_occurrences",
        "context_values",
        "depth",
        "element",
        "instance_id",
        "key_prefix",
        "parent_id",
        "path",
        "render_pass",
        "state_keys",
    )

    def __init__(
        self,
        render_pass: RenderPass,
        element: Element,
        path: str,
        key_prefix: str,
        context_values: ContextValues,
        depth: int,
        parent_id: str = "",
        instance_id: str = "",
    ) -> None:
        self.render_pass = render_pass
        self.element = element
        self.path = path
        self.instance_id = instance_id
        """Identifies the component while it is mounted, even if its path changes."""
        self.parent_id = parent_id
        self.key_prefix = key_prefix
        """The prefix of its state keys, built from the `key=`s of its element and ancestors."""
        self.context_values = context_values
        self.depth = depth
        self.state_keys: list[str] = []
        self._occurrences: dict[object, int] = {}

    def count_occurrence(self, item: object) -> int:
        """Return how many times, including this one, the component has counted `item`."""
        count = self._occurrences.get(item, 0) + 1
        self._occurrences[item] = count
        return count


current_scope: ContextVar[Scope | None] = ContextVar("viewfinder_scope", default=None)


def get_scope(hook_name: str) -> Scope:
    """Return the scope of the component that is rendering.

    Raises:
        UsageError: The hook `hook_name` was called outside a render.
    """
    scope = current_scope.get()
    if scope is None or scope.render_pass.is_finished:
        raise UsageError(
            f"{hook_name}() was called outside a render. Call it in the body of a @component, and "
            "let tools and callbacks use what it returns."
        )
    return scope


def get_render_context(hook_name: str) -> RenderContext:
    """Return the context of the render in progress. It raises as `get_scope` does."""
    return get_scope(hook_name).render_pass.context
