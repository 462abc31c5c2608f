"""Reduces a log to an outline: its runs, its ticks, and the timing of each tick."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from viewfinder import Answer, Replay, Usage
from viewfinder.events import (
    ChildReported,
    ChildSpawned,
    Compacted,
    Failure,
    InputQueued,
    InputTaken,
    LogEvent,
    Mount,
    Prompted,
    Recorded,
    Replied,
    RunFinished,
    RunPaused,
    RunStarted,
    Status,
    ToolFinished,
    ToolStarted,
    WaitAnswered,
    WaitOpened,
)
from viewfinder.models import cost

type SpanKind = Literal["model", "tool", "wait", "agent"]

_MAX_TITLE_LENGTH = 80
_MODEL_SPAN_ID = ""
"""At most one model call is open at a time, so its span needs no distinct id."""


class Span(Struct, omit_defaults=True):
    """The duration of a model call, tool call, wait or sub-agent. `end` is None while open."""

    kind: SpanKind
    name: str
    start: float
    end: float | None = None
    outcome: str | None = None
    conversation: str | None = None
    """The id of the sub-agent's conversation."""


class Blame(Struct, omit_defaults=True):
    """The kind of a cache break, the component that caused it, and where that is defined."""

    kind: str
    source: str
    file: str | None = None
    line: int | None = None


class Tick(Struct, omit_defaults=True, kw_only=True):
    """One model request, and the tool calls of its reply. `usage` is None if it got no reply."""

    number: int
    run_number: int = field(name="run")
    seq: int
    """The sequence number of its `prompted` event."""
    end_seq: int
    """The sequence number of its last event."""
    updated_seq: int = field(name="changed")
    """The sequence number of the last event that modified it, for incremental updates."""
    model: str
    estimated_tokens: int = field(name="estimate")
    spans: list[Span]
    """The first is the model call."""
    blame: Blame | None = None
    compacted: bool = False
    """Whether the history was compacted since the previous tick."""
    reply_id: str | None = field(name="reply", default=None)
    usage: Usage | None = None
    cost: float | None = None
    window: int | None = None
    altered: bool = False
    """Whether middleware changed the request after it was logged."""


class Run(Struct, omit_defaults=True, kw_only=True):
    """One run. `status` is None until it has finished."""

    number: int
    updated_seq: int = field(name="changed")
    """The sequence number of the last event that modified it, for incremental updates."""
    title: str = ""
    status: Status | None = None
    failure: Failure | None = None
    """The error that ended or paused it."""


class _OpenSpan(NamedTuple):
    tick: Tick
    span: Span


class Outline:
    """The runs and ticks of one conversation.

    Attributes:
        ticks: All ticks, in order.
        runs: All runs, in order.
        forked_from: The id of the conversation that this one is a fork of.
    """

    def __init__(self) -> None:
        self.ticks: list[Tick] = []
        self.runs: list[Run] = []
        self.forked_from: str | None = None
        self._current_tick: Tick | None = None
        self._open_spans: dict[tuple[SpanKind, str], _OpenSpan] = {}
        self._wait_ids_by_call_id: dict[str, list[str]] = {}
        self._ticks_by_detached_call_id: dict[str, Tick] = {}
        self._titles_by_input_id: dict[str, str] = {}
        self._mounts_by_path: dict[str, Mount] = {}
        """Includes unmounted components, because unmounting can also break the cache."""
        self._compacted_since_last_tick = False

    def apply_event(self, event: LogEvent, replay: Replay) -> None:
        """Update the outline with the next `event`, which `replay` has just applied."""
        match event:
            case InputQueued():
                text = event.messages[-1].text if event.messages else ""
                self._titles_by_input_id[event.id] = text[:_MAX_TITLE_LENGTH]
            case InputTaken():
                self._set_run_title(event)
            case RunStarted():
                self.runs.append(Run(number=len(self.runs) + 1, updated_seq=event.seq))
            case Compacted():
                self._compacted_since_last_tick = True
                self._close_model_span(event, outcome="no reply")
            case Prompted():
                self._start_tick(event, replay)
            case Replied():
                self._record_reply(event)
            case RunPaused() | RunFinished():
                self._record_run_outcome(event)
            case Recorded(name="fork", data={"conversation": str(original_id)}):
                self.forked_from = original_id
            case _:
                self._update_call_spans(event)
        if self._current_tick:
            self._current_tick.end_seq = event.seq
            self._current_tick.updated_seq = event.seq
        if isinstance(event, RunFinished):
            self._current_tick = None

    def _set_run_title(self, event: InputTaken) -> None:
        """Use the last input of `event` as the title of the current run, unless it has one."""
        titles = [self._titles_by_input_id.pop(input_id, "") for input_id in event.ids]
        if not titles or not self.runs:
            return
        run = self.runs[-1]
        if not run.title and run.status is None:
            run.title = titles[-1]
            run.updated_seq = event.seq

    def _record_run_outcome(self, event: RunPaused | RunFinished) -> None:
        run = self.runs[-1]
        run.status = event.status if isinstance(event, RunFinished) else None
        run.failure = event.failure
        run.updated_seq = event.seq
        self._close_model_span(event, outcome="no reply")

    def _start_tick(self, event: Prompted, replay: Replay) -> None:
        self._close_model_span(event, outcome="no reply")
        for tree_change in event.tree or ():
            if isinstance(tree_change, Mount):
                self._mounts_by_path[tree_change.path] = tree_change
        self._current_tick = Tick(
            number=len(self.ticks) + 1,
            run_number=len(self.runs),
            seq=event.seq,
            end_seq=event.seq,
            updated_seq=event.seq,
            model=event.model,
            estimated_tokens=replay.tokens,
            spans=[],
            blame=self._build_blame(replay),
            compacted=self._compacted_since_last_tick,
        )
        self._compacted_since_last_tick = False
        self.ticks.append(self._current_tick)
        span = Span(kind="model", name=event.model, start=event.started)
        self._open_span(_MODEL_SPAN_ID, span, event)

    def _build_blame(self, replay: Replay) -> Blame | None:
        cache_break = replay.cache_break
        if not cache_break:
            return None
        blame = Blame(kind=cache_break.kind, source=cache_break.source)
        if mount := self._mounts_by_path.get(cache_break.source):
            blame.file = mount.file
            blame.line = mount.line
        return blame

    def _record_reply(self, event: Replied) -> None:
        tick = self._current_tick
        if tick is None:
            return
        usage = event.reply.usage
        tick.reply_id = event.id
        tick.model = event.reply.model or tick.model  # A fallback model may have replied.
        tick.spans[0].name = tick.model
        tick.usage = usage
        tick.cost = cost(tick.model, usage) if usage.total_tokens else None
        tick.window = event.window
        tick.altered = event.altered
        self._close_model_span(event, outcome="ok")

    def _update_call_spans(self, event: LogEvent) -> None:
        match event:
            case ToolStarted():
                # The call already has an open span if it is restarted after a crash.
                self._close_span("tool", event.call, event, outcome="unknown")
                span = Span(kind="tool", name=event.name, start=event.at)
                self._open_span(event.call, span, event, call_id=event.call)
            case ToolFinished(outcome="pending"):  # Its waits stay open.
                self._ticks_by_detached_call_id[event.call] = self.ticks[-1]
            case ToolFinished():
                self._close_span("tool", event.call, event, outcome=event.outcome)
                for wait_id in self._wait_ids_by_call_id.pop(event.call, ()):
                    self._close_span("wait", wait_id, event, outcome="cancelled")
            case WaitOpened(wait=wait):
                self._close_span("tool", wait.call, event, outcome="waiting")
                self._wait_ids_by_call_id.setdefault(wait.call, []).append(wait.id)
                span = Span(kind="wait", name=f"{wait.kind}: {wait.name}", start=event.at)
                self._open_span(wait.id, span, event, call_id=wait.call)
            case WaitAnswered():
                self._close_span("wait", event.id, event, outcome=_get_wait_outcome(event.answer))
            case ChildSpawned(conversation=child_id):
                span = Span(kind="agent", name=event.agent, start=event.at, conversation=child_id)
                self._open_span(child_id, span, event, call_id=event.call)
            case ChildReported() if event.status != "waiting":
                self._close_span("agent", event.conversation, event, outcome=event.status)

    def _open_span(self, span_id: str, span: Span, event: LogEvent, call_id: str = "") -> None:
        """Add `span` to the tick that requested the call `call_id`, by default the last one."""
        tick = self._ticks_by_detached_call_id.get(call_id, self.ticks[-1])
        tick.spans.append(span)
        tick.updated_seq = event.seq
        self._open_spans[span.kind, span_id] = _OpenSpan(tick, span)

    def _close_span(self, kind: SpanKind, span_id: str, event: LogEvent, outcome: str) -> None:
        """End the span at the time of `event`. Do nothing if it is not open."""
        open_span = self._open_spans.pop((kind, span_id), None)
        if open_span is None:
            return
        open_span.span.end = event.at
        open_span.span.outcome = outcome
        open_span.tick.updated_seq = event.seq

    def _close_model_span(self, event: LogEvent, outcome: str) -> None:
        self._close_span("model", _MODEL_SPAN_ID, event, outcome)


def _get_wait_outcome(answer: Answer) -> str:
    if answer.expired:
        return "expired"
    return "ok" if answer.approve else "rejected"
