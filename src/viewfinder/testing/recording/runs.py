"""Parses a log into runs and ticks, keeping only what came from outside the agent's code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from viewfinder import Answer, Message, Pending, ToolCall, events
from viewfinder.events import LogEvent

_EXTERNAL_END_REASONS = frozenset({"aborted", "error", "interrupted", "forked"})


@dataclass
class RecordedCall:
    """A tool call and its outcome."""

    id: str
    tool_call: ToolCall
    result: events.ToolFinished | None = None
    """For a detached call, the provisional result. All fields describe it until that moment."""
    started: bool = False
    has_external_dependency: bool = False
    """Whether it waited for an answer or spawned a sub-agent, which a replay cannot do."""
    approvals: dict[str, Answer | None] = field(default_factory=dict)
    """The answer, if any, to each approval request, by wait id."""
    side_effects: list[LogEvent] = field(default_factory=list)
    """The state changes and records that were logged while it was executing."""

    @property
    def is_detached(self) -> bool:
        """Whether the conversation continued without its result, which is an external event."""
        return self.result is not None and self.result.outcome == "pending"


@dataclass
class RecordedTick:
    """A model request, its reply and the reply's tool calls."""

    number: int
    compacted: events.Compacted | None
    """The compaction step that directly preceded the request."""
    replied: events.Replied | None = None
    calls: list[RecordedCall] = field(default_factory=list)
    external_events: list[LogEvent] = field(default_factory=list)
    """The input, records and detached calls' results between this request and the next."""


@dataclass
class RecordedRun:
    """A run, with the events that led to it."""

    initial_events: list[LogEvent]
    """The external events since the previous run, followed by this run's input."""
    ticks: list[RecordedTick] = field(default_factory=list)
    finished: events.RunFinished | None = None

    @property
    def was_interrupted(self) -> bool:
        """Whether the run is unfinished, or was ended by a cause outside the agent's code."""
        return self.finished is None or self.finished.reason in _EXTERNAL_END_REASONS


def parse_runs(log: Sequence[LogEvent]) -> list[RecordedRun]:
    """Return the runs of `log`, without the events that the agent's code will produce again."""
    parser = _RunParser()
    for event in _expand_state_changes(log):
        parser.apply_event(event)
    return parser.runs


class _RunParser:
    """A reducer from log events to `runs`."""

    def __init__(self) -> None:
        self.runs: list[RecordedRun] = []
        self._run: RecordedRun | None = None
        self._tick_count = 0
        self._compacted: events.Compacted | None = None
        # External events since the last request. They belong to the next tick of this run, or to
        # the next run if this one makes no further request.
        self._unassigned_events: list[LogEvent] = []
        self._queued_inputs: dict[str, events.InputQueued] = {}
        self._calls_by_id: dict[str, RecordedCall] = {}
        self._calls_by_approval_id: dict[str, RecordedCall] = {}
        self._executing_call: RecordedCall | None = None
        self._detached_call_starts: dict[str, events.ToolStarted | None] = {}
        """For each unfinished detached call, its latest start since it was detached."""
        self._is_detached_call_executing = False

    def apply_event(self, event: LogEvent) -> None:
        if self._detached_call_starts and self._consume_detached_call_event(event):
            return
        run = self._run
        match event:
            case events.InputQueued():
                self._queue_input(event)
            case events.InputTaken():
                self._take_inputs(event)
            case events.RunStarted():
                self._run = RecordedRun(initial_events=self._unassigned_events)
                self.runs.append(self._run)
                self._unassigned_events = []
            case (
                events.StateChanged()
                | events.Recorded()
                | events.MessagesAdded()
                | events.Compacted()
            ) if run is None:
                self._unassigned_events.append(event)
            case events.MessagesAdded(messages=[Message(name="interrupted" | "pending_call")]):
                self._unassigned_events.append(event)
            case events.MessagesAdded(messages=[Message(name="repair")]):
                self._add_repair_input(event)
            case events.StateChanged() | events.Recorded() if self._executing_call:
                self._executing_call.side_effects.append(event)
            case events.Recorded():
                self._unassigned_events.append(event)
            case events.Compacted():
                self._compacted = event
            case events.Prompted() if run:
                self._start_tick(run, event)
            case events.Replied() if run:
                self._add_reply(run.ticks[-1], event)
            case events.ToolStarted():
                self._executing_call = self._calls_by_id[event.call]
                self._executing_call.started = True
            case events.ToolFinished():
                self._calls_by_id[event.call].result = event
                self._executing_call = None
                if event.outcome == "pending":
                    self._detached_call_starts[event.call] = None
            case events.WaitOpened():
                self._add_wait(event.wait)
            case events.WaitAnswered() if event.id in self._calls_by_approval_id:
                self._calls_by_approval_id[event.id].approvals[event.id] = event.answer
            case events.ChildSpawned():
                self._calls_by_id[event.call].has_external_dependency = True
            case events.RunFinished() if run:
                self._finish_run(run, event)

    def _consume_detached_call_event(self, event: LogEvent) -> bool:
        """Keep what a detached call did as external events. Return whether `event` was its own."""
        starts = self._detached_call_starts
        match event:
            case events.ToolStarted() if event.call in starts:
                starts[event.call] = event
                self._is_detached_call_executing = True
            case events.StateChanged() | events.Recorded() if self._is_detached_call_executing:
                self._unassigned_events.append(event)
            case events.ToolFinished() if event.call in starts:
                self._unassigned_events += filter(None, [starts.pop(event.call), event])
                self._is_detached_call_executing = False
            case events.ChildSpawned() if event.call in starts:
                pass
            case events.WaitOpened() if event.wait.call in starts:
                self._is_detached_call_executing = False
            case events.ToolStarted() | events.Prompted() | events.RunFinished():
                self._is_detached_call_executing = False
                return False
            case _:
                return False
        return True

    def _finish_run(self, run: RecordedRun, event: events.RunFinished) -> None:
        run.finished = event
        self._run = None
        self._compacted = None
        if event.reason == "pending" and not run.ticks:  # Only detached calls made progress.
            self.runs.pop()
            self._unassigned_events = [*run.initial_events, *self._unassigned_events]

    def _queue_input(self, event: events.InputQueued) -> None:
        options = {name: value for name, value in event.options.items() if name != "model"}
        self._queued_inputs[event.id] = replace(
            event, wakes=False, interrupts=False, options=options
        )

    def _take_inputs(self, event: events.InputTaken) -> None:
        inputs = [self._queued_inputs.pop(input_id) for input_id in event.ids]
        if self._run:
            inputs = [queued for queued in inputs if not _is_rendered_event(queued, event)]
            if not self._run.ticks:
                self._run.initial_events.extend(map(_to_initial_input, inputs))
                return
        taken = events.InputTaken(ids=tuple(queued.id for queued in inputs))
        self._unassigned_events += [*inputs, taken]

    def _add_repair_input(self, event: events.MessagesAdded) -> None:
        """Replay a repair prompt as input: the log lacks the type that rejected the output."""
        input_id = f"repair:{event.seq}"
        self._unassigned_events += [
            events.InputQueued(id=input_id, messages=event.messages, mode="follow_up"),
            events.InputTaken(ids=(input_id,)),
        ]

    def _start_tick(self, run: RecordedRun, prompted: events.Prompted) -> None:
        preceding_events = run.ticks[-1].external_events if run.ticks else run.initial_events
        self._tick_count += 1
        tick = RecordedTick(number=self._tick_count, compacted=self._compacted)
        run.ticks.append(tick)
        for event in self._unassigned_events:
            # A request is logged with its reply, and so after records made during the model call.
            if event.type == "recorded" and event.at > prompted.started:
                tick.external_events.append(event)
            elif event.type != "input_taken":
                preceding_events.append(event)
        self._unassigned_events = []
        self._compacted = None

    def _add_reply(self, tick: RecordedTick, replied: events.Replied) -> None:
        tick.replied = replied
        tick.calls = [
            RecordedCall(f"{replied.id}-{index}", tool_call)
            for index, tool_call in enumerate(replied.reply.tool_calls)
        ]
        self._calls_by_id = {call.id: call for call in tick.calls}

    def _add_wait(self, wait: Pending) -> None:
        call = self._calls_by_id.get(wait.call)
        if call is None:
            return
        if wait.kind == "approval" and not wait.child:
            call.approvals[wait.id] = None
            self._calls_by_approval_id[wait.id] = call
        else:
            call.has_external_dependency = True


def _expand_state_changes(log: Sequence[LogEvent]) -> Iterator[LogEvent]:
    """Replace each state edit with the whole value, since the replay's base value may differ."""
    state: dict[str, str] = {}
    for event in log:
        if isinstance(event, events.StateChanged | events.ToolFinished) and event.changes:
            state = events.apply_changes(state, event.changes)
            yield replace(event, changes={key: state.get(key) for key in event.changes})
        else:
            yield event


def _is_rendered_event(queued: events.InputQueued, taken: events.InputTaken) -> bool:
    """Return whether the tree rendered this input. Such input is queued and taken in one commit."""
    return queued.mode == "note" and queued.at == taken.at


def _to_initial_input(queued: events.InputQueued) -> events.InputQueued:
    """Turn a follow-up into a steer, so that the run takes it before its first request."""
    return replace(queued, mode="steer") if queued.mode == "follow_up" else queued
