"""Starting the sub-agents of one tool call. A sub-agent's conversation id derives from the call."""

import asyncio
import contextlib
import copy
import hashlib
from collections.abc import Callable, Sequence

from viewfinder.records.content import Message
from viewfinder.records.errors import ConversationDeletedError, ToolError
from viewfinder.records.events import (
    ChildReported,
    ChildSpawned,
    InputQueued,
    LogEvent,
    Parent,
    Pending,
    Status,
    WaitAnswered,
)
from viewfinder.records.interchange import to_messages
from viewfinder.records.result import RunResult
from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.deletion import check_log_exists, delete_log
from viewfinder.runtime.event_log import EventDecider
from viewfinder.runtime.options import parse_send_options
from viewfinder.runtime.run_context import RunContext, SpawnRequest
from viewfinder.runtime.session import Session
from viewfinder.runtime.state import CallState, ConversationState
from viewfinder.tools.context import Suspended
from viewfinder.tree.frame import Frame

_MAX_DEPTH = 5
_MAX_SUBAGENTS_PER_CALL = 64
_MAX_BACKGROUND_SUBAGENTS = 16
_DIGEST_LENGTH = 12
_TASK_INPUT_ID = "task"


class CallSpawner:
    """Implements `Spawner`. Every step can be repeated, since the call runs again after a wait."""

    def __init__(
        self,
        get_session: Callable[[str], Session],
        context: RunContext,
        frame: Frame,
        call: CallState,
    ) -> None:
        self._get_session = get_session
        self._context = context
        self._created_at = context.state.info.created_at
        self._frame = frame
        self._call = call
        self._foreground_sessions: dict[str, Session] = {}
        self._is_closed = False

    async def run_in_foreground(self, request: SpawnRequest) -> RunResult[str]:
        child = await self._open_child(request, is_background=False)
        self._foreground_sessions[child.id] = child
        await self._deliver_answers(child)
        child_created_at = child.state.info.created_at
        await child.wait_until_idle()
        check_log_exists(child.state.info, child_created_at)
        result = child.state.build_result(child.state.runs.all[-1])
        await self._commit_to_parent(lambda _: [build_report(child.state, result.status)])
        if result.status == "waiting":
            raise Suspended
        return result

    async def start_in_background(self, request: SpawnRequest) -> str:
        child = await self._open_child(request, is_background=True)
        child.ensure_executor()
        return child.id

    async def collect_waits(self) -> list[Pending]:
        self._is_closed = True
        waits: list[Pending] = []
        for child in self._foreground_sessions.values():
            await child.wait_until_idle()
            waits += copy_waits_for_parent(child.state, self._context.log.id, self._call.id)
        return [copy.replace(wait, detached=self._call.is_detached) for wait in waits]

    async def _deliver_answers(self, child: Session) -> None:
        """Copy the answers that the parent's call has received to the child's own waits."""
        if self._call.answered_waits:
            await child.log.commit(lambda state: copy_answers_for_child(self._call, state))

    async def _open_child(self, request: SpawnRequest, *, is_background: bool) -> Session:
        """Log the sub-agent in the parent, and its task in its own log, unless that was done."""
        if self._is_closed or self._call.result:
            raise Suspended
        info = self._context.log.state.info
        messages = tuple(to_messages(request.prompt))
        parent = Parent(
            conversation=info.id,
            call=self._call.id,
            agent=request.agent._config.current.name,
            depth=info.parent.depth + 1 if info.parent else 1,
            background=is_background,
        )
        if parent.depth > _MAX_DEPTH:
            raise ToolError(f"Sub-agents nest at most {_MAX_DEPTH} deep. Do this work yourself.")
        child_id = _derive_child_id(parent, request.key, messages)
        await self._commit_to_parent(lambda state: _register_child(state, child_id, parent))

        child = self._get_session(child_id)
        child.local.set_subagent_config(self._derive_config(request, is_background))
        model_cache = child.services.config.current.model_cache
        options, local_options = parse_send_options(
            {"model": request.model}, model_cache.resolve_model
        )
        child.local.inputs.add_options(_TASK_INPUT_ID, local_options)
        creation = CreationOptions(
            owner=info.owner, tenant=info.tenant, props=info.props, parent=parent
        )

        def start_child_log(state: ConversationState) -> list[LogEvent]:
            if state.info.seq:
                return []
            task = InputQueued(_TASK_INPUT_ID, messages, wakes=True, options=options.to_json())
            return [*child.build_created_events(state, creation), task]

        # The parent's deletion cancels this call, which must not skip the check for an orphan.
        await asyncio.shield(child.services.tasks.spawn(self._create_child(child, start_child_log)))
        check_log_exists(self._context.log.state.info, self._created_at)
        return child

    async def _create_child(self, child: Session, start_log: EventDecider) -> None:
        """Start the child's log, and delete it if the parent's deletion may have missed it."""
        with contextlib.suppress(ConversationDeletedError):  # The caller checks the parent.
            await child.log.commit(start_log)
        child_info = child.state.info
        if child.id not in (await self._context.log.refresh()).subagents:
            await delete_log(child.log.store, child_info)
            await child.wait_until_discarded()

    async def _commit_to_parent(self, decide: EventDecider) -> None:
        await self._context.log.commit(decide, created_at=self._created_at)

    def _derive_config(self, request: SpawnRequest, is_background: bool) -> ConversationConfig:
        context = self._context
        parent_model = context.config.find_model_spec(self._frame, context.get_run_model())
        if is_background:  # It may outlive the parent's deps, so it opens its own.
            return context.config.derive_subagent_config(request.agent, parent_model)
        shared_deps = contextlib.nullcontext(context.deps)  # The parent closes them.
        return context.config.derive_subagent_config(
            request.agent, parent_model, lambda _: shared_deps
        )


def build_report(child: ConversationState, status: Status) -> ChildReported:
    """Return the event that records a sub-agent's status and totals in its parent's log."""
    return ChildReported(
        conversation=child.info.id,
        status=status,
        usage=child.runs.usage,
        tools=tuple(child.runs.executed_tools),
        unused_approvals=dict(child.runs.unused_approvals),
    )


def copy_waits_for_parent(child: ConversationState, parent_id: str, call_id: str) -> list[Pending]:
    """Return the sub-agent's open waits as its parent shows them."""
    return [
        copy.replace(
            wait,
            conversation=parent_id,
            call=call_id,
            child=child.info.id,
            rerun=True,
            detached=False,
        )
        for wait in child.info.pending
    ]


def copy_answers_for_child(call: CallState, child: ConversationState) -> list[LogEvent]:
    """Return the answers of the parent's `call` to the waits that are still open in `child`."""
    open_ids = {wait.id for wait in child.info.pending}
    return [
        WaitAnswered(wait.id, answer)
        for wait, answer in call.answered_waits
        if wait.child == child.info.id and wait.id in open_ids
    ]


def _derive_child_id(parent: Parent, key: str, messages: Sequence[Message]) -> str:
    """Without a `key`, the task's text distinguishes the sub-agents of one call."""
    identity = key or "".join(message.text for message in messages)
    digest = hashlib.sha256(f"{parent.agent}\0{identity}".encode(errors="replace")).hexdigest()
    return f"{parent.call}-{digest[:_DIGEST_LENGTH]}"


def _register_child(state: ConversationState, child_id: str, parent: Parent) -> list[LogEvent]:
    if child_id in state.subagents:
        return []
    subagents = state.subagents.values()
    sibling_count = sum(subagent.spawned.call == parent.call for subagent in subagents)
    if sibling_count >= _MAX_SUBAGENTS_PER_CALL:
        raise ToolError(f"One call starts at most {_MAX_SUBAGENTS_PER_CALL} sub-agents.")
    background_count = sum(
        subagent.spawned.background and not subagent.is_finished for subagent in subagents
    )
    if parent.background and background_count >= _MAX_BACKGROUND_SUBAGENTS:
        raise ToolError(
            f"{_MAX_BACKGROUND_SUBAGENTS} background sub-agents run already. Wait for one."
        )
    spawned = ChildSpawned(
        call=parent.call, conversation=child_id, agent=parent.agent, background=parent.background
    )
    return [spawned]
