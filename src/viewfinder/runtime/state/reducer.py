"""The reducer: applies each event of a log to the parts of the conversation's state."""

from collections.abc import Sequence
from typing import Any, Self, assert_never

from msgspec import Struct
from msgspec.structs import astuple

from viewfinder.records.calls import Request, Usage
from viewfinder.records.changes import apply_changes
from viewfinder.records.content import Json
from viewfinder.records.events import (
    ChildReported,
    ChildSpawned,
    InputTaken,
    LogEvent,
    Recorded,
    RunFinished,
    Status,
)
from viewfinder.records.info import ConversationInfo
from viewfinder.records.result import RunResult
from viewfinder.runtime.state.inputs import Inputs
from viewfinder.runtime.state.runs import RunHistory, RunState
from viewfinder.runtime.state.transcript import Transcript
from viewfinder.tree.render_context import ContextInfo
from viewfinder.tree.state_keys import RUN_STATE_PREFIX


class SubagentState(Struct, frozen=True):
    """The state of one sub-agent, derived from its parent's log."""

    spawned: ChildSpawned
    report: ChildReported | None = None

    @property
    def is_finished(self) -> bool:
        return self.report is not None and self.report.status != "waiting"

    @property
    def is_active_in_foreground(self) -> bool:
        return not (self.is_finished or self.spawned.background)


class ConversationState:
    """Everything that is known about a conversation, derived from its log alone."""

    __slots__ = (
        "component_state",
        "info",
        "inputs",
        "records",
        "records_by_id",
        "runs",
        "shown_sections",
        "subagents",
        "transcript",
    )

    def __init__(self, conversation_id: str) -> None:
        self.info = ConversationInfo(conversation_id)
        self.inputs = Inputs()
        self.transcript = Transcript()
        self.runs = RunHistory()
        self.subagents: dict[str, SubagentState] = {}
        self.component_state: dict[str, str] = {}
        """JSON text by key. It is replaced, never mutated, so a reference to it is a snapshot."""
        self.shown_sections: dict[str, Json] = {}
        self.records: dict[str, list[Recorded]] = {}
        """By name. It is mutated, never replaced, because a render in progress refers to it."""
        self.records_by_id: dict[str, Recorded] = {}

    @classmethod
    def from_events(cls, conversation_id: str, events: Sequence[LogEvent]) -> Self:
        """Return the state of a log that consists of `events`."""
        state = cls(conversation_id)
        state.apply_batch(events, state.info.after(events))
        return state

    @property
    def context_info(self) -> ContextInfo:
        transcript = self.transcript
        return ContextInfo(transcript.context_tokens, transcript.context_window, self.runs.usage)

    def build_request(self) -> Request:
        """Return the request of the latest `Prompted` event."""
        run = self.runs.current
        user_message_count = run.user_message_count if run else None
        return self.transcript.layout.build_request(self.info.id, user_message_count)

    def build_result(self, run: RunState, ending: RunFinished | None = None) -> RunResult[Any]:
        """Return the result of `run`. `ending` stands in for one that is not logged yet."""
        ending = ending or run.ending
        text = run.reply.text if run.reply else ""
        if ending and ending.partial:
            text = ending.partial
        return RunResult(
            conversation=self.info.id,
            status=ending.status if ending else "waiting",
            reason=ending.reason if ending else "waiting",
            text=text,
            usage=run.usage,
            ticks=run.tick_count,
            pending=() if ending else self.info.pending,
            sources=run.sources,
            _output=text,
        )

    def get_next_input_id(self) -> str | None:
        """Between runs, return the id of the queued input that starts the next one."""
        last_ending = self.runs.last_ending
        if last_ending and last_ending.next is not None:
            return last_ending.next
        last_seq = last_ending.seq if last_ending else 0
        for input_id, queued in self.inputs.queue.items():
            if queued.wakes and queued.seq > last_seq:
                return input_id
        return None

    def get_input_id_after(self, status: Status) -> str | None:
        """Return the id of the input that starts a run if the current one ends with `status`."""
        abort_request = self.runs.abort_request
        for input_id, queued in self.inputs.queue.items():
            if abort_request and queued.seq < abort_request.seq:
                continue  # It stays queued, and joins whichever run comes next.
            follows_any_ending = queued.mode in ("send", "report")
            if queued.wakes and (follows_any_ending or status == "done" or abort_request):
                return input_id
        return None

    def apply_batch(self, events: Sequence[LogEvent], info: ConversationInfo) -> None:
        """Apply `events`, and set `info`, which a writer has to compute before it appends."""
        for event in events:
            self.apply_event(event)
        self.info = info

    def apply_event(self, event: LogEvent) -> None:
        """Apply one event to everything but `info`. The most frequent types are matched first."""
        runs = self.runs
        match event.type:
            case "prompted":
                self.transcript.add_request(event)
                runs.start_tick()
            case "replied":
                self.transcript.add_reply(event)
                runs.add_reply(event)
            case "tool_started":
                runs.start_call(event.call)
            case "tool_finished":
                call = runs.finish_call(event)
                if not call.is_detached or event.outcome == "pending":  # Else a report follows.
                    self.transcript.add_tool_result(event.message, call.index)
                if event.changes:
                    self.component_state = apply_changes(self.component_state, event.changes)
            case "input_queued":
                self.inputs.queue_input(event)
                if event.interrupts:
                    runs.interrupt_run(event.roles)
            case "input_taken":
                self._take_inputs(event)
            case "taken":
                runs.change_lease_owner(event)
            case "run_started":
                run = runs.start_run(event)
                self.inputs.assign_run(run.input_ids, run)
            case "run_finished":
                runs.finish_run(event)
                self._drop_run_scoped_state()
            case "run_paused":
                runs.pause_run(event)
            case "abort_requested":
                runs.request_abort(event)
            case "tick_ended":
                runs.end_tick(event)
            case "input_withdrawn":
                self.inputs.withdraw_input(event)
            case "messages_added":
                self.transcript.add_messages(event.messages)
                runs.add_messages(event.messages)
            case "compacted":
                self.transcript.apply_compaction(event)
                runs.add_usage(event.usage)
            case "wait_opened":
                runs.open_wait(event.wait)
            case "wait_claimed":
                runs.claim_wait(event)
            case "wait_answered":
                runs.answer_wait(event)
            case "state_changed":
                self.component_state = apply_changes(self.component_state, event.changes)
            case "sections_shown":
                merged = self.shown_sections | event.changes
                self.shown_sections = {id: section for id, section in merged.items() if section}
            case "child_spawned":
                self.subagents[event.conversation] = SubagentState(event)
            case "child_reported":
                self._add_subagent_report(event)
            case "recorded":
                self._add_record(event)
            case "created" | "tenant_assigned" | "renamed" | "deleted":
                pass  # These change only `info`.
            case _:
                assert_never(event)

    def _take_inputs(self, event: InputTaken) -> None:
        for input_id in event.ids:
            queued = self.inputs.dequeue_input(input_id)
            self.transcript.add_messages(queued.messages)
            self.runs.add_input(queued)
        if run := self.runs.current:
            self.inputs.assign_run(event.ids, run)

    def _drop_run_scoped_state(self) -> None:
        if self.component_state:
            self.component_state = {
                key: text
                for key, text in self.component_state.items()
                if not key.startswith(RUN_STATE_PREFIX)
            }

    def _add_subagent_report(self, report: ChildReported) -> None:
        """Add the difference from the previous report, since each one holds running totals."""
        subagent = self.subagents[report.conversation]
        previous = subagent.report or ChildReported(report.conversation, "waiting")
        counts = zip(astuple(report.usage), astuple(previous.usage), strict=True)
        self.runs.add_usage(Usage(*(total - counted for total, counted in counts)))
        self.runs.add_subagent_calls(report.tools[len(previous.tools) :], report.unused_approvals)
        self.subagents[report.conversation] = SubagentState(subagent.spawned, report)

    def _add_record(self, event: Recorded) -> None:
        self.records.setdefault(event.name, []).append(event)
        if event.id is not None:
            self.records_by_id[event.id] = event
