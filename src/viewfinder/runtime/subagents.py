"""What passes between a conversation and its sub-agents, each of which is a conversation too."""

from collections.abc import Callable

from viewfinder.records.content import Message
from viewfinder.records.errors import UsageError
from viewfinder.records.events import (
    Answer,
    InputQueued,
    LogEvent,
    Parent,
    RunFinished,
    WaitAnswered,
    WaitOpened,
)
from viewfinder.records.info import ConversationInfo
from viewfinder.records.live import ChildEvent
from viewfinder.records.result import RunResult
from viewfinder.runtime.config import ConfigReference, ConversationConfig
from viewfinder.runtime.decisions.detached import select_calls_to_detach
from viewfinder.runtime.decisions.runs import request_abort
from viewfinder.runtime.decisions.waits import is_background_wait
from viewfinder.runtime.event_log import AnyEvent
from viewfinder.runtime.leased_writer import LeasedWriter
from viewfinder.runtime.run_context import RunContext, Spawner
from viewfinder.runtime.session import Session
from viewfinder.runtime.spawner import (
    CallSpawner,
    build_report,
    copy_answers_for_child,
    copy_waits_for_parent,
)
from viewfinder.runtime.state import CallState, ConversationState
from viewfinder.runtime.state.runs import ApprovalKey
from viewfinder.tools.results import to_parts
from viewfinder.tree.frame import Frame


class Subagents:
    """Implements `SubagentRunner`, and routes answers to the conversation that has the wait."""

    def __init__(self, config: ConfigReference, get_session: Callable[[str], Session]) -> None:
        self._config = config
        self._get_session = get_session

    def create_spawner(self, context: RunContext, frame: Frame, call: CallState) -> Spawner:
        return CallSpawner(self._get_session, context, frame, call)

    async def load_config(self, info: ConversationInfo) -> ConversationConfig:
        if info.parent is None:
            return ConversationConfig.from_reference(self._config)
        local = self._get_session(info.id).local
        config = local.subagent_config
        if config is None:  # Another process spawned it, or its session was evicted.
            config = await self._find_config_in_parent(info.parent)
            local.set_subagent_config(config)
        return config.refresh()

    def has_remembered_approval(self, state: ConversationState, key: ApprovalKey) -> bool:
        while key not in state.runs.remembered_approvals:
            if state.info.parent is None:
                return False
            state = self._get_session(state.info.parent.conversation).state
        return True

    async def abort_foreground_subagents(
        self, state: ConversationState, writer: LeasedWriter, call_id: str | None = None
    ) -> None:
        for child_id in list(state.subagents):
            subagent = state.subagents[child_id]
            if subagent.is_active_in_foreground and _is_call_ending(
                state, subagent.spawned.call, call_id
            ):
                child = self._get_session(child_id)
                await _abort_child(child, state.runs.get_call(subagent.spawned.call))
                await writer.append_events(build_report(child.state, "aborted"))

    async def report_to_parent(self, state: ConversationState, ending: RunFinished | None) -> None:
        # This precedes the event in the sub-agent's own log. After a crash between the two it is
        # repeated, and the report's input id makes the parent take it once.
        origin = state.info.parent
        run = state.runs.current
        if origin is None or not origin.background or run is None:
            return
        parent = self._get_session(origin.conversation)
        result = state.build_result(run, ending)
        input_id = f"report:{state.info.id}:{run.seq}"

        def decide_report(parent_state: ConversationState) -> list[LogEvent]:
            if state.info.id not in parent_state.subagents:
                return []
            events: list[LogEvent] = [build_report(state, result.status)]
            events += _sync_wait_copies(parent_state, state, has_ended=ending is not None)
            if ending and input_id not in parent_state.inputs:
                events.append(_build_report_input(input_id, origin.agent, result))
            return events

        await parent.log.commit(decide_report)
        if parent.state.info.status == "running" and not parent.services.closing.is_set():
            parent.ensure_executor()

    async def is_orphan(self, session: Session, info: ConversationInfo) -> bool:
        """Whether `session`, whose entry is `info`, was spawned after its parent's deletion."""
        if info.parent is None or (await session.log.refresh()).runs.all:
            return False
        parent_state = await self._get_session(info.parent.conversation).log.refresh()
        return info.id not in parent_state.subagents

    def forward_event(self, info: ConversationInfo, event: AnyEvent) -> None:
        if parent := info.parent:
            child_event = ChildEvent(
                call=parent.call, conversation=info.id, agent=parent.agent, event=event
            )
            self._get_session(parent.conversation).log.emit_event(child_event)

    async def find_wait_owner(self, session: Session, wait_id: str) -> Session:
        """Return the conversation whose log takes the answer to a wait that `session` shows.

        A foreground sub-agent gets its answers through its parent's call. A background sub-agent
        has no such call, so it gets them directly.
        """
        info = (await session.log.refresh()).info
        while info.parent and info.is_foreground_child:
            session = self._get_session(info.parent.conversation)
            info = (await session.log.refresh()).info
        while child_id := _find_background_child(info, wait_id):
            session = self._get_session(child_id)
            info = (await session.log.refresh()).info
        return session

    async def close_wait_copies(self, session: Session, wait_id: str, answer: Answer) -> None:
        """Close the copies of a background sub-agent's wait in the ancestors of `session`."""

        def answer_copy(state: ConversationState) -> list[LogEvent]:
            is_open = any(wait.id == wait_id for wait in state.info.pending)
            return [WaitAnswered(wait_id, answer)] if is_open else []

        while parent := session.state.info.parent:
            session = self._get_session(parent.conversation)
            if await session.log.commit(answer_copy) and session.state.info.status == "running":
                session.ensure_executor()

    async def _find_config_in_parent(self, origin: Parent) -> ConversationConfig:
        parent = self._get_session(origin.conversation)
        await parent.log.refresh()
        async with parent.render_outside_run() as (config, render_context, frame):
            subagent = render_context.subagents.get(origin.agent)
            if subagent is None:
                raise UsageError(
                    f"The sub-agent {origin.agent!r} is not in its parent's tree. Declare it "
                    "with SubAgents(...) or use_agents(...), so that any process can find it."
                )
            return config.derive_subagent_config(subagent, config.find_model_spec(frame))


async def _abort_child(child: Session, call: CallState | None) -> None:
    """Abort `child` in one commit with the answers of `call`, so it reports unused approvals."""

    def decide_abort(state: ConversationState) -> list[LogEvent]:
        abort_events = request_abort(state, marker=False)
        answers = copy_answers_for_child(call, state) if call and abort_events else []
        return [*answers, *abort_events]

    if await child.commit(decide_abort):
        await child.wait_until_aborted()


def _is_call_ending(state: ConversationState, call_id: str, finished_call_id: str | None) -> bool:
    """Whether `call_id` is the finished call or, if there is none, ends with the current run."""
    if finished_call_id is not None:
        return call_id == finished_call_id
    if detached_call := state.runs.detached_calls.get(call_id):
        return detached_call.is_running
    run = state.runs.require_current()
    return all(call.id != call_id for call in select_calls_to_detach(run))


def _find_background_child(info: ConversationInfo, wait_id: str) -> str | None:
    for wait in info.pending:
        if wait.id == wait_id and is_background_wait(wait):
            return wait.child
    return None


def _sync_wait_copies(
    parent: ConversationState, child: ConversationState, *, has_ended: bool
) -> list[LogEvent]:
    """Return the events that make `parent` show exactly the open waits of a background `child`."""
    child_id = child.info.id
    waits = [] if has_ended else copy_waits_for_parent(child, parent.info.id, call_id=child_id)
    open_ids = {wait.id for wait in waits}
    shown_ids = [wait.id for wait in parent.info.pending if wait.child == child_id]
    return [
        *(WaitAnswered(id, Answer(approve=False)) for id in shown_ids if id not in open_ids),
        *(WaitOpened(wait) for wait in waits if wait.id not in shown_ids),
    ]


def _build_report_input(input_id: str, agent_name: str, result: RunResult[str]) -> InputQueued:
    outcome = f"finished:\n{result.text}" if result.status == "done" else f"was {result.status}."
    text = f"The background sub-agent {agent_name!r} ({result.conversation}) {outcome}"
    return InputQueued(
        id=input_id,
        messages=(Message("event", to_parts(text), name="sub_agent"),),
        mode="follow_up",
        wakes=result.status != "aborted",
    )
