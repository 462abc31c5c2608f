"""A conversation while this process has it loaded: its log, its renderer and its executor."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from viewfinder.records.errors import UsageError
from viewfinder.records.events import LogEvent
from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.background_tasks import DoneCallback
from viewfinder.runtime.cancellation import AgentClosedError
from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.decisions.inputs import NewInput, can_interrupt_run, queue_input
from viewfinder.runtime.decisions.runs import request_abort
from viewfinder.runtime.event_log import AnyEvent, EventDecider, EventLog
from viewfinder.runtime.executor import RunExecutor
from viewfinder.runtime.local_inputs import LocalInputs
from viewfinder.runtime.local_state import LocalState
from viewfinder.runtime.renderer import Renderer
from viewfinder.runtime.run_context import AgentServices
from viewfinder.runtime.run_handles import RunHandles
from viewfinder.runtime.state import ConversationState
from viewfinder.tree.frame import Frame
from viewfinder.tree.render_context import RenderContext

logger = logging.getLogger("viewfinder")

_LEASE_POLL_INTERVAL = 0.5
_ABORT_TIMEOUT = 10.0
_MIN_CACHED_ENCODING_TOKENS = 2500
"""A shorter history is quick to encode again, so an idle session drops its encoded messages."""


class RenderResult(NamedTuple):
    config: ConversationConfig
    render_context: RenderContext
    frame: Frame


class Session:
    """Starts an executor when the conversation has work, and lets callers wait for it.

    Args:
        on_resize: Called with this session when `size_in_bytes` may have changed, except in a run.
    """

    __slots__ = (
        "_executor",
        "_on_resize",
        "_unstarted_task_count",
        "handles",
        "id",
        "local",
        "log",
        "renderer",
        "services",
    )

    def __init__(
        self, id: str, services: AgentServices, on_resize: Callable[[Session], None]
    ) -> None:
        self.id = id
        self.services = services
        store = services.config.current.store
        self.log = EventLog(
            id,
            store,
            services.tasks,
            on_own_events=self._publish_events,
            on_delete=self._discard_local_data,
            on_resize=self._report_size,
        )
        self.renderer = Renderer(self.log, services.hooks, self._schedule_state_flush)
        self.local = LocalState()
        self.handles = RunHandles(self.log, services.tasks, self.execute_until)
        self._on_resize = on_resize
        self._executor: RunExecutor | None = None
        self._unstarted_task_count = 0

    @property
    def state(self) -> ConversationState:
        return self.log.state

    @property
    def size_in_bytes(self) -> int:
        """An estimate of the memory that the session holds."""
        return self.log.size_in_bytes + self.renderer.size_in_bytes

    @property
    def is_in_use(self) -> bool:
        return self._executor is not None or self._unstarted_task_count > 0 or self.log.is_in_use

    # Reading and writing, in the order of the callers

    def spawn_writer[T](
        self, coroutine: Coroutine[Any, Any, T], on_done: DoneCallback
    ) -> asyncio.Task[T]:
        """Start a task whose first commit precedes any later `read_state` or `commit`."""
        tasks = self.services.tasks
        self._unstarted_task_count += 1
        tasks.loop.call_soon(self._mark_task_started)  # Runs just before the task's first step.
        return tasks.spawn(coroutine, on_done=on_done)

    async def read_state(self) -> ConversationState:
        """Return the current state, or raise `UsageError` if the log is another agent's."""
        if self._unstarted_task_count:
            await asyncio.sleep(0)  # Lets those tasks queue on the log's lock.
        state = await self.log.refresh()
        self.check_agent_name(state.info)
        return state

    async def commit(
        self, decide: EventDecider, created_at: float | None = None
    ) -> Sequence[LogEvent]:
        """Commit from outside the loop, after any `send` that was called earlier."""
        if self._unstarted_task_count:
            await asyncio.sleep(0)  # Lets those tasks queue on the log's lock.
        return await self.log.commit(decide, created_at=created_at)

    def build_created_events(
        self, state: ConversationState, creation: CreationOptions
    ) -> list[LogEvent]:
        """Return the event that starts the log, or no event if it has started."""
        self.check_agent_name(state.info)
        creation.check_access(state.info)
        if state.info.seq:
            return []
        return [creation.build_event(self.services.config.current.name)]

    async def decide_input(
        self, state: ConversationState, new_input: NewInput, creation: CreationOptions
    ) -> list[LogEvent]:
        """Return the events that queue `new_input`, or none if its id is in the log."""
        creation.check_access(state.info)
        if new_input.id in state.inputs:
            return []
        is_run_orphaned = can_interrupt_run(state, new_input) and await self._is_run_orphaned(state)
        return [
            *self.build_created_events(state, creation),
            *queue_input(state, new_input, is_run_orphaned=is_run_orphaned),
        ]

    async def _is_run_orphaned(self, state: ConversationState) -> bool:
        """Whether the current run has lost its process, and no worker will continue it."""
        store = self.log.store
        has_lost_process = state.runs.is_abandoned or (
            state.info.holder is not None and not await store.is_held(self.id)
        )
        return has_lost_process and not await store.dispatch(state.info)

    def _mark_task_started(self) -> None:
        self._unstarted_task_count -= 1

    def check_agent_name(self, info: ConversationInfo) -> None:
        """Keep named agents from sharing a conversation by using the same id."""
        agent = self.services.config.current
        if agent.is_named and info.seq and info.agent != agent.name:
            raise UsageError(
                f"The conversation {self.id!r} belongs to the agent {info.agent!r}, not to "
                f"{agent.name!r}. Use another id, or give the agent its old name."
            )

    def _publish_events(self, events: Sequence[AnyEvent]) -> None:
        """Pass this process's own events to the agent's subscribers, and to a parent's stream."""
        subscribers = self.services.config.current.subscribers
        info = self.log.state.info
        if not (subscribers or info.parent):
            return
        for event in events:
            for subscriber in subscribers:
                try:
                    subscriber(self.id, event)
                except Exception:
                    logger.exception("A subscriber failed on %s", event.type)
            self.services.subagents.forward_event(info, event)

    # Executing and waiting

    def ensure_executor(
        self, *, local_only: bool = False, sender_input_id: str | None = None
    ) -> RunExecutor:
        """Start the executor task if none is running, and have it check for work.

        Args:
            local_only: Do not dispatch the run to a worker.
            sender_input_id: The input that the caller sent, if any.

        Raises:
            UsageError: The agent is closing.
        """
        if self.services.closing.is_set():
            raise AgentClosedError(
                f"The agent was closed while the conversation {self.id!r} ran. Nothing logged is "
                "lost: resume() continues it."
            )
        if self._executor is None:
            self._executor = RunExecutor(
                self.services,
                self.log,
                self.renderer,
                self.local,
                sender_input_id=sender_input_id,
                on_run_error=self.handles.set_run_error,
                on_exit=self._on_executor_exit,
            )
        self._executor.request_work(local_only=local_only)
        return self._executor

    async def execute_until(
        self, condition: Callable[[ConversationState], bool], sender_input_id: str | None = None
    ) -> None:
        """Wait until `condition(state)`, executing the runs here unless another process does."""
        with self.log.watch_store():
            while not condition(self.log.state):
                executor = self.ensure_executor(sender_input_id=sender_input_id)
                await self._wait_for_executor(executor, condition)
                if not executor.has_acquired_lease:
                    await self._wait_for_lease_owner(condition)

    async def wait_until_idle(self) -> None:
        """Wait until the conversation is idle or waiting."""
        self.check_not_reentrant()
        await self.read_state()
        await self.execute_until(lambda state: state.info.status != "running")

    async def abort_run(self, *, marker: bool, created_at: float | None = None) -> bool:
        """Request an abort, and wait for it. False if the conversation was idle."""
        if not await self.commit(lambda state: request_abort(state, marker=marker), created_at):
            return False
        await self.wait_until_aborted()
        return True

    async def wait_until_aborted(self) -> None:
        """Wait for a requested abort, with a timeout because a tool may ignore cancellation."""
        if self._is_called_by_run():
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ABORT_TIMEOUT):
                await self.execute_until(lambda state: state.runs.abort_request is None)

    async def wait_until_discarded(self) -> None:
        """After a deletion, drop the loaded log, and wait for the run that this cancels."""
        executor = None if self._is_called_by_run() else self._executor
        await self.log.refresh()
        if executor:
            await self.log.wait_until(
                lambda state: executor.has_exited or state.info.seq > 0, _ABORT_TIMEOUT
            )

    def check_not_reentrant(self) -> None:
        if self._is_called_by_run():
            raise UsageError(
                "A tool or hook cannot wait for its own conversation, which is waiting for it. Use "
                "follow_up() or add(), or do this once the run is over."
            )

    async def aclose(self, grace: float) -> None:
        """Hand over a run in progress, giving its tool `grace` seconds, and unmount the tree."""
        if self._executor:
            await self._executor.hand_over_run(grace)
        self.log.notify_waiters()
        await self.renderer.unmount_tree()

    async def _wait_for_executor(
        self, executor: RunExecutor, condition: Callable[[ConversationState], bool]
    ) -> None:
        await self.log.wait_until(lambda state: executor.has_exited or condition(state))
        if executor.error:
            raise executor.error

    async def _wait_for_lease_owner(self, condition: Callable[[ConversationState], bool]) -> None:
        """Wait while another process has the run. A crash is not logged, hence the timeout."""
        lease_owner = self.log.state.info.holder
        closing = self.services.closing
        await self.log.wait_until(
            lambda state: condition(state) or state.info.holder != lease_owner or closing.is_set(),
            _LEASE_POLL_INTERVAL,
        )

    def _is_called_by_run(self) -> bool:
        return self._executor is not None and self._executor.is_current_task()

    def _discard_local_data(self) -> None:
        """Keep what belongs to a deleted log from reaching a new log with the same id."""
        self.local.inputs = LocalInputs()
        self.services.timers.set_deadline(self.id, None)
        if tree := self.renderer.discard_tree():
            self.services.tasks.spawn(tree.unmount_components())

    def _report_size(self) -> None:
        if self._executor is None:  # A session that executes a run cannot be evicted.
            self._on_resize(self)

    def _on_executor_exit(self) -> None:
        self._executor = None
        self._report_size()
        layout = self.state.transcript.layout
        if layout.tokens < _MIN_CACHED_ENCODING_TOKENS:
            for message in layout.messages:
                message.clear_cached_encoding()
        self.local.inputs.evict_finished_inputs(self.state)
        self._schedule_state_flush()

    # Rendering outside a run

    @contextlib.asynccontextmanager
    async def render_outside_run(self) -> AsyncIterator[RenderResult]:
        """Render without lifecycle hooks. The deps stay open within the block."""
        config = await self.services.subagents.load_config(self.state.info)
        async with contextlib.AsyncExitStack() as stack:
            deps = await config.open_deps(self.state.info, stack)
            render_context = self.renderer.create_render_context(deps)
            # A run in progress must keep its hooks and effects, which close over its own deps.
            tree = self.renderer.tree.create_read_only_view() if self._executor else None
            frame = await self.renderer.render_frame(config, render_context, tree=tree)
            yield RenderResult(config, render_context, frame)

    def _schedule_state_flush(self) -> None:
        """Save state that was set outside a tool, unless an executor will at its next step."""
        if self._executor is None and self.renderer.has_unsaved_state:
            self.services.tasks.spawn(self.renderer.flush_state())
