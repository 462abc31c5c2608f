"""A conversation's component tree in this process: rendering it, and saving its state."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

from viewfinder.records.changes import Changes, pack_changes
from viewfinder.records.errors import (
    ConversationDeletedError,
    RenderError,
    StateError,
    ViewfinderError,
)
from viewfinder.records.events import LogEvent, StateChanged
from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.event_log import Commit, EventLog
from viewfinder.runtime.resources import HookServices
from viewfinder.runtime.state import ConversationState
from viewfinder.tree.frame import Frame
from viewfinder.tree.render_context import RenderContext, Tick
from viewfinder.tree.state_store import StateStore, StateTransaction
from viewfinder.tree.tree import Tree

logger = logging.getLogger("viewfinder")

_DECODED_SIZE_FACTOR = 4
"""The size of a state's Python objects, with their spare copy, relative to that of its JSON."""

type StartedHooks = set[Any]
"""The tick-start hooks that have run for one tick, which may be rendered several times."""


class Renderer:
    """Owns the mounted tree of one conversation.

    Args:
        on_state_write: Called when component state is set outside a tool.
    """

    __slots__ = ("_hook_services", "_log", "_on_state_write", "_tree")

    def __init__(
        self, log: EventLog, hook_services: HookServices, on_state_write: Callable[[], None]
    ) -> None:
        self._log = log
        self._hook_services = hook_services
        self._on_state_write = on_state_write
        self._tree: Tree | None = None

    @property
    def tree(self) -> Tree:
        """Created on first use. A static tree without tool calls never needs it."""
        if self._tree is None:
            self._tree = Tree(StateStore(self._get_stored_state, self._on_state_write))
        return self._tree

    @property
    def is_mounted(self) -> bool:
        return self._tree is not None and self._tree.is_mounted

    @property
    def has_unsaved_state(self) -> bool:
        """Whether state was set outside a tool, and is not in the log yet."""
        return self._tree is not None and bool(self._tree.state.unsaved_keys)

    @property
    def size_in_bytes(self) -> int:
        """An estimate of the memory of the tree's decoded state."""
        if self._tree is None:
            return 0
        return _DECODED_SIZE_FACTOR * sum(map(len, self._get_stored_state().values()))

    def has_hook(self, kind: str) -> bool:
        return self._tree is not None and self._tree.has_hook(kind)

    async def run_hooks(self, kind: str, argument: object) -> None:
        await self.tree.run_hooks(kind, argument)

    def create_render_context(
        self, deps: object, state: ConversationState | None = None
    ) -> RenderContext:
        """Return what components can read of `state`, which by default is the log's."""
        state = state or self._log.state
        run = state.runs.current
        return RenderContext(
            info=state.info,
            history=state.transcript.view,
            tick=Tick(run.tick_count + 1, run.usage) if run else Tick(),
            context_info=state.context_info,
            records=state.records,
            deps=deps,
            services=self._hook_services,
        )

    async def render_frame(
        self,
        config: ConversationConfig,
        render_context: RenderContext,
        started_hooks: StartedHooks | None = None,
        tree: Tree | None = None,
    ) -> Frame:
        """Render the agent's tree, and apply the `frame` middleware.

        Args:
            started_hooks: Without it, no lifecycle hook runs.
            tree: Renders in place of this conversation's mounted tree.

        Raises:
            RenderError: A component or hook failed, or nothing renders the history.
        """
        agent = config.agent
        root = agent.tree.element
        frame = agent.tree.get_cached_frame(render_context.history)
        if frame is None:
            frame = await (tree or self.tree).render_frame(root, render_context, started_hooks)
            agent.tree.cache_frame(frame)
        if frame.timeline is None and agent.require_timeline and not render_context.tick.stopped:
            raise RenderError(
                "Nothing renders the conversation, so the model would never see the user's "
                "input. Add Timeline() to the tree, or pass Agent(require_timeline=False).",
                root.function.__name__,
            )
        for middleware in config.middleware:
            await middleware.frame(frame, render_context.info)
        return frame

    def begin_transaction(self) -> StateTransaction:
        """Return a private view of the component state for one tool call."""
        return self.tree.state.begin_transaction()

    def rollback_transaction(self, transaction: StateTransaction) -> None:
        """Discard `transaction`, unless it has been committed or discarded already."""
        if transaction.is_open:
            self.tree.state.rollback_transaction(transaction)

    async def commit_transaction(
        self,
        commit: Commit,
        transaction: StateTransaction | None,
        build_events: Callable[[Changes], Sequence[LogEvent]],
        build_error_events: Callable[[Exception], Sequence[LogEvent]] | None = None,
    ) -> None:
        """Commit the events that carry the changes of `transaction`.

        Args:
            transaction: With None, the changes are those made outside any tool.
            build_error_events: Gives the events to commit instead if the changes conflict, or if
                an `update` function raises. Without it, that error is raised.
        """
        state_store = self.tree.state
        new_texts: dict[str, str] | None = None

        def decide_events(state: ConversationState) -> Sequence[LogEvent]:
            nonlocal new_texts
            new_texts = None
            try:
                new_texts = state_store.collect_changes(transaction)
            except Exception as error:
                if build_error_events is None:
                    raise
                return build_error_events(error)
            return build_events(pack_changes(state.component_state, new_texts) if new_texts else {})

        await commit(decide_events)
        if new_texts is not None:
            state_store.mark_saved(new_texts, transaction)

    async def save_state(self, commit: Commit, *events: LogEvent) -> None:
        """Commit the state that renders and hooks have set, together with `events`."""
        if events or self.has_unsaved_state:
            await self.commit_transaction(
                commit, None, lambda changes: [*build_state_events(changes), *events]
            )

    async def flush_state(self) -> None:
        """Save unsaved state outside a run. No caller can handle a failure, so it is logged."""
        try:
            if self._log.state.info.seq:
                await self.save_state(self._log.pin_commit())
        except ConversationDeletedError:
            pass  # The state was discarded with the tree.
        except ViewfinderError:
            logger.exception("Could not save the state of %s", self._log.id)

    async def unmount_tree(self) -> None:
        await self.tree.unmount_components()
        with contextlib.suppress(StateError):
            self.tree.state.record_mutations()
        await self.flush_state()

    def discard_tree(self) -> Tree | None:
        """Detach the tree, with its unsaved state, and return it for the caller to unmount."""
        tree = self._tree
        self._tree = None
        return tree

    def _get_stored_state(self) -> dict[str, str]:
        return self._log.state.component_state


def build_state_events(changes: Changes) -> list[LogEvent]:
    """Return the event that stores `changes`, or no event if there are none."""
    return [StateChanged(changes)] if changes else []
