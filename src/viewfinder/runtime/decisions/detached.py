"""Decisions about detached calls, which stay open while the conversation continues.

A new message cancels only the waits that its sender could answer. A call that waits for anyone else
is detached: the model is told that it is pending, and its real result is reported later.
"""

from collections.abc import Iterable, Sequence

from viewfinder.prompt.rounds import build_tool_result
from viewfinder.records.content import Message, Text
from viewfinder.records.events import (
    Answer,
    InputQueued,
    LogEvent,
    Pending,
    ToolFinished,
    WaitAnswered,
)
from viewfinder.runtime.state import CallState, ConversationState, RunState

_CANCELLED = Answer(approve=False, reason="The user sent a new message instead of answering.")


def is_wait_kept(run: RunState, wait: Pending) -> bool:
    """Whether `wait` stays open although a new message has interrupted `run`."""
    return wait.role is not None and wait.role not in run.interrupting_roles


def select_calls_to_detach(run: RunState) -> list[CallState]:
    """Return the calls of an interrupted `run` that wait for, or were approved by, someone else."""
    if not run.is_interrupted:
        return []
    return [call for call in run.calls if _must_detach(run, call)]


def detach_call(run: RunState, call: CallState) -> list[LogEvent]:
    """Give `call` a provisional result, and decline the waits of it that are not kept."""
    events: list[LogEvent] = [
        WaitAnswered(wait.id, _CANCELLED)
        for wait in call.open_waits.values()
        if not is_wait_kept(run, wait)
    ]
    text = (
        "Pending: this call is waiting for someone other than the user, and has not finished. Do "
        "not repeat it. Its result will be reported when it has one."
    )
    message = build_tool_result(call.part, text, is_error=False)
    return [*events, ToolFinished(call.id, message, "pending")]


def select_runnable_calls(calls: Iterable[CallState]) -> list[CallState]:
    """Return the `calls` that can continue. Those of one reply still start in their order."""
    runnable = []
    blocked_reply_ids = set()
    for call in calls:
        if call.is_blocked:
            blocked_reply_ids.add(call.reply_id)
        elif call.has_started or call.reply_id not in blocked_reply_ids:
            runnable.append(call)
    return runnable


def has_runnable_calls(state: ConversationState) -> bool:
    """Whether a detached call has been answered, or was running when its process stopped."""
    return bool(select_runnable_calls(state.runs.detached_calls.values()))


def build_result_events(call: CallState, result: ToolFinished) -> Sequence[LogEvent]:
    """Return the events that log `result`. That of a detached call is also queued for the model."""
    if not call.is_detached:
        return (result,)
    # A tool that calls `stop` asks for no further model call.
    report = InputQueued(
        id=f"report:{call.id}",
        messages=(build_report_message(call, result),),
        mode="note" if result.stop else "report",
        wakes=not result.stop,
    )
    return (result, report)


def build_report_message(call: CallState, result: ToolFinished) -> Message:
    """Return the event that tells the model the `result` of the detached `call`."""
    summary = "has finished" if result.outcome == "ok" else "did not succeed"
    heading = Text(f"The pending call of {call.part.name} ({call.part.id}) {summary}:\n")
    return Message("event", (heading, *result.message.parts), name="pending_call")


def _must_detach(run: RunState, call: CallState) -> bool:
    if call.result:
        return False
    if any(is_wait_kept(run, wait) for wait in call.open_waits.values()):
        return True
    if call.is_running:  # Its process stopped, perhaps before a sub-agent had used an answer.
        return any(wait.child and is_wait_kept(run, wait) for wait, _ in call.answered_waits)
    return any(
        is_wait_kept(run, wait) and (wait.rerun or (wait.kind == "approval" and answer.approve))
        for wait, answer in call.new_answers
    )
