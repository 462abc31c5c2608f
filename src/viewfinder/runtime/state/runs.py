"""The part of a conversation's state that describes its runs and their tool calls."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from viewfinder.records.calls import NO_USAGE, Reply, Usage
from viewfinder.records.content import Message, Source, ToolCall
from viewfinder.records.events import (
    AbortRequested,
    Answer,
    Failure,
    InputQueued,
    Pending,
    Replied,
    RunFinished,
    RunPaused,
    RunStarted,
    Taken,
    TickEnded,
    ToolFinished,
    WaitAnswered,
    WaitClaimed,
)
from viewfinder.runtime.options import NO_RUN_OPTIONS, RunOptions

REPAIR_MESSAGE_NAME = "repair"
"""The `name` of the message that asks the model to correct a typed answer."""


class AnsweredWait(NamedTuple):
    wait: Pending
    answer: Answer


class ApprovalKey(Struct, frozen=True):
    """Identifies the calls that a remembered approval covers."""

    scope: str | None
    role: str | None


@dataclass(slots=True)
class CallState:
    """One tool call of the latest reply."""

    id: str
    part: ToolCall
    index: int = 0
    """Its index among the reply's calls."""
    has_started: bool = False
    is_running: bool = False
    """Started, and neither finished nor waiting. If true after a crash, the outcome is unknown."""
    open_waits: dict[str, Pending] = field(default_factory=dict)
    answered_waits: list[AnsweredWait] = field(default_factory=list)
    new_answers: tuple[AnsweredWait, ...] = ()
    """The answers that have arrived since it last started or opened a wait."""
    is_detached: bool = False
    result: ToolFinished | None = None
    """The final result. A detached call's provisional one is only in the history."""

    @property
    def reply_id(self) -> str:
        return self.id.rpartition("-")[0]

    @property
    def is_blocked(self) -> bool:
        """Whether it cannot continue until one of its waits is answered."""
        return bool(self.open_waits) and not (self.new_answers or self.is_running)

    def has_unused_answer(self, wait_id: str) -> bool:
        # A sub-agent's call starts later than this one, so only this one's result shows its use.
        is_delegated = any(wait.child for wait, _ in self.answered_waits)
        answers = self.answered_waits if is_delegated else self.new_answers
        return self.result is None and any(wait.id == wait_id for wait, _ in answers)

    def mark_started(self) -> None:
        self.has_started = True
        self.is_running = True
        self.new_answers = ()

    def mark_suspended(self) -> None:
        self.is_running = False

    def mark_detached(self) -> None:
        self.is_detached = True

    def mark_finished(self, result: ToolFinished) -> None:
        self.result = result
        self.is_running = False
        self.open_waits.clear()

    def open_wait(self, wait: Pending) -> None:
        self.open_waits[wait.id] = wait
        self.is_running = False
        if wait.child is None:  # An answer for one sub-agent stays new when another one waits.
            self.new_answers = ()

    def claim_wait(self, event: WaitClaimed) -> None:
        if wait := self.open_waits.get(event.id):
            self.open_waits[event.id] = copy.replace(
                wait, claimed_by=event.by, deadline=event.deadline
            )

    def answer_wait(self, event: WaitAnswered) -> Pending | None:
        """Close the wait that `event` answers, and return it. None if it is another call's."""
        wait = self.open_waits.pop(event.id, None)
        if wait:
            answered = AnsweredWait(wait, event.answer)
            self.answered_waits.append(answered)
            self.new_answers += (answered,)
        return wait


@dataclass(slots=True)
class RunState:
    """One run. Only `RunHistory` changes it."""

    seq: int
    """The `seq` of its `RunStarted`."""
    input_ids: tuple[str, ...] = ()
    send_id: str = ""
    """The id of the input that gave it its options."""
    options: RunOptions = NO_RUN_OPTIONS
    user_message_count: int = 0
    tick_count: int = 0
    repair_count: int = 0
    usage: Usage = NO_USAGE
    sources: tuple[Source, ...] = ()
    reply: Reply | None = None
    calls: Sequence[CallState] = ()
    has_prompted: bool = False
    is_tick_open: bool = False
    """Whether the tools or the tick-end hooks of `reply` may not have run yet."""
    is_interrupted: bool = False
    """Whether a new message has cancelled its waits or its unfinished calls."""
    interrupting_roles: tuple[str, ...] = ()
    """The roles of that message's sender."""
    is_for_detached_calls: bool = False
    """Whether detached calls started it, and it has taken no input besides notes."""
    hook_ending: RunFinished | None = None
    """The ending that its tick-end hooks chose, which still applies after a crash."""
    failure: Failure | None = None
    ending: RunFinished | None = None


class RunHistory:
    """Every run of a conversation, the lease on the current one, and the tools that have run."""

    __slots__ = (
        "_calls_by_id",
        "_resumed_calls",
        "abort_request",
        "all",
        "answer_count",
        "crash_count",
        "current",
        "detached_calls",
        "epoch",
        "executed_tools",
        "hook_tool_cursor",
        "is_abandoned",
        "remembered_approvals",
        "unused_approvals",
        "usage",
    )

    def __init__(self) -> None:
        self.all: list[RunState] = []
        self.current: RunState | None = None
        self.abort_request: AbortRequested | None = None
        self.epoch = 0
        self.crash_count = 0
        """Incremented on lease acquisition and decremented on clean release. Progress resets it."""
        self.is_abandoned = False
        """Whether the last lease owner released the lease in the middle of a run."""
        self.answer_count = 0
        self.usage = NO_USAGE
        """The total for the conversation, with its sub-agents and compaction."""
        self.executed_tools: list[str] = []
        """The name of each tool that has run, those of sub-agents included."""
        self.hook_tool_cursor = 0
        """How many of `executed_tools` the tick-end hooks have been given."""
        self.remembered_approvals: tuple[ApprovalKey, ...] = ()
        self.unused_approvals: dict[str, str] = {}
        """By wait id, why a call that was approved did not run, those of sub-agents included."""
        self.detached_calls: dict[str, CallState] = {}
        """The unfinished calls that outlive their run, by id, oldest first."""
        self._calls_by_id: dict[str, CallState] = {}
        """The latest reply's calls, and the detached ones."""
        self._resumed_calls: tuple[CallState, ...] = ()
        """The detached calls that have started again since the last request or run ending."""

    @property
    def last_ending(self) -> RunFinished | None:
        """The ending of the latest run, if it has finished."""
        return self.all[-1].ending if self.all else None

    def require_current(self) -> RunState:
        """Return the run in progress, for code that is only reached during one."""
        assert self.current, "No run is in progress."
        return self.current

    def get_call(self, call_id: str) -> CallState | None:
        """Return the call with `call_id`, if it is the latest reply's or is detached."""
        return self._calls_by_id.get(call_id)

    def is_answer_unused(self, wait_id: str) -> bool:
        """Whether `wait_id` is answered, and its call has neither started nor finished since."""
        return any(call.has_unused_answer(wait_id) for call in self._calls_by_id.values())

    def change_lease_owner(self, event: Taken) -> None:
        self.epoch = event.epoch
        self.is_abandoned = event.holder is None
        self.crash_count = self.crash_count + 1 if event.holder else max(self.crash_count - 1, 0)
        if self.current:
            self.current.failure = None

    def start_run(self, event: RunStarted) -> RunState:
        run = RunState(event.seq, is_for_detached_calls=event.for_detached_calls)
        if event.retries and self.all:
            previous = self.all[-1]
            run.input_ids = previous.input_ids
            run.send_id = previous.send_id
            run.options = previous.options
            run.user_message_count = previous.user_message_count
        self.all.append(run)
        self.current = run
        return run

    def pause_run(self, event: RunPaused) -> None:
        self.require_current().failure = event.failure
        self.crash_count = 0
        if event.failure is None:
            for call in self._calls_by_id.values():
                call.mark_suspended()

    def finish_run(self, event: RunFinished) -> None:
        run = self.require_current()
        run.ending = event
        run.failure = event.failure
        run.calls = ()
        run.is_tick_open = False
        self.current = None
        self.abort_request = None
        self.crash_count = 0 if event.next is None else 1  # The lease is kept for the next run.
        self._calls_by_id = dict(self.detached_calls)
        self._suspend_resumed_calls()

    def request_abort(self, event: AbortRequested) -> None:
        self.abort_request = event

    def interrupt_run(self, roles: tuple[str, ...]) -> None:
        if self.current:
            self.current.is_interrupted = True
            self.current.interrupting_roles += roles

    def add_input(self, queued: InputQueued) -> None:
        run = self.current
        if run is None:
            return
        run.input_ids += (queued.id,)
        run.user_message_count += sum([message.role == "user" for message in queued.messages])
        run.is_tick_open = False
        run.hook_ending = None
        if queued.mode != "note":
            run.is_for_detached_calls = False
        if queued.mode == "send":
            run.send_id = queued.id
            run.options = RunOptions.from_json(queued.options) if queued.options else NO_RUN_OPTIONS

    def add_messages(self, messages: Sequence[Message]) -> None:
        if run := self.current:
            run.is_tick_open = False
            run.hook_ending = None
            run.repair_count += sum(message.name == REPAIR_MESSAGE_NAME for message in messages)

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        if self.current:
            self.current.usage += usage

    def add_subagent_calls(
        self, tool_names: Sequence[str], unused_approvals: dict[str, str]
    ) -> None:
        self.executed_tools += tool_names
        self.unused_approvals |= unused_approvals

    def start_tick(self) -> None:
        run = self.require_current()
        run.is_tick_open = False
        run.has_prompted = True
        if self._resumed_calls:
            self._suspend_resumed_calls()

    def add_reply(self, event: Replied) -> None:
        run = self.require_current()
        reply = event.reply
        run.reply = reply
        run.calls = [
            CallState(f"{event.id}-{index}", part, index)
            for index, part in enumerate(reply.tool_calls)
        ]
        run.is_tick_open = True
        run.tick_count += 1
        run.sources += reply.sources
        self._calls_by_id = {call.id: call for call in run.calls} | self.detached_calls
        self.add_usage(reply.usage)

    def end_tick(self, event: TickEnded) -> None:
        run = self.require_current()
        run.is_tick_open = False
        run.hook_ending = RunFinished(*event.ending) if event.ending else None
        self.hook_tool_cursor = event.tools_seen

    def start_call(self, call_id: str) -> None:
        call = self._calls_by_id[call_id]
        call.mark_started()
        if call.is_detached:
            self._resumed_calls += (call,)

    def finish_call(self, event: ToolFinished) -> CallState:
        call = self._calls_by_id[event.call]
        if event.outcome == "pending":
            self._detach_call(call)
            return call
        for wait, answer in call.new_answers:  # The tool has not started since these answers.
            if wait.kind == "approval" and answer.approve:
                self.unused_approvals[wait.id] = event.message.text
        call.mark_finished(event)
        if call.is_detached:
            del self.detached_calls[call.id]
        if self.current:  # A fork closes detached calls outside any run.
            self.current.sources += event.sources
        if call.has_started:
            self.executed_tools.append(call.part.name)
            if event.outcome != "unknown":
                self.crash_count = 1
        return call

    def open_wait(self, wait: Pending) -> None:
        if call := self._calls_by_id.get(wait.call):  # A background sub-agent's wait has no call.
            call.open_wait(wait)

    def claim_wait(self, event: WaitClaimed) -> None:
        for call in self._calls_by_id.values():
            call.claim_wait(event)

    def answer_wait(self, event: WaitAnswered) -> None:
        self.answer_count += 1
        for call in self._calls_by_id.values():
            if wait := call.answer_wait(event):
                self._remember_approval(wait, event.answer)

    def _detach_call(self, call: CallState) -> None:
        run = self.require_current()
        run.calls = [other for other in run.calls if other is not call]
        call.mark_detached()
        self.detached_calls[call.id] = call

    def _suspend_resumed_calls(self) -> None:
        """A call that suspends on waits that were open already logs no event of its own."""
        for call in self._resumed_calls:
            call.mark_suspended()
        self._resumed_calls = ()

    def _remember_approval(self, wait: Pending, answer: Answer) -> None:
        is_remembered = answer.remember and answer.approve and answer.arguments is None
        if is_remembered and wait.kind == "approval" and wait.data["remember"]:
            self.remembered_approvals += (ApprovalKey(wait.data["remember"], wait.role),)
