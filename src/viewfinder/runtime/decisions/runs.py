"""Decisions that start, pause, finish, abort and retry runs."""

import copy

from viewfinder.records.content import Message
from viewfinder.records.events import (
    AbortRequested,
    InputTaken,
    LogEvent,
    MessagesAdded,
    RunFinished,
    RunPaused,
    RunStarted,
    Taken,
)
from viewfinder.runtime.decisions.calls import build_unknown_result, close_calls
from viewfinder.runtime.decisions.detached import (
    build_report_message,
    detach_call,
    has_runnable_calls,
    select_calls_to_detach,
    select_runnable_calls,
)
from viewfinder.runtime.decisions.inputs import take_inputs
from viewfinder.runtime.decisions.waits import expire_waits
from viewfinder.runtime.state import CallState, ConversationState


def start_next_run(state: ConversationState) -> list[LogEvent]:
    """Start a run for the next input. It also takes earlier sends, and all steers and notes."""
    if state.runs.current:
        return []
    next_input_id = state.get_next_input_id()
    input_ids = []
    has_reached_next = False
    for input_id, queued in state.inputs.queue.items():
        is_earlier_send = queued.mode == "send" and not has_reached_next
        if (
            input_id == next_input_id
            or is_earlier_send
            or queued.mode in ("steer", "note", "report")
        ):
            input_ids.append(input_id)
        if input_id == next_input_id:
            has_reached_next = True
            if not state.inputs.non_send_input_count:
                break
    is_for_detached_calls = not next_input_id and bool(state.runs.detached_calls)
    return [RunStarted(for_detached_calls=is_for_detached_calls), InputTaken(tuple(input_ids))]


def pause_run(state: ConversationState, pause: RunPaused, seen_answer_count: int) -> list[LogEvent]:
    """Pause the run, unless an answer, an abort or a message has arrived that it can act on."""
    runs = state.runs
    has_new_answer = runs.answer_count != seen_answer_count
    if has_new_answer or runs.abort_request or runs.require_current().is_interrupted:
        return []
    if pause.failure is None and has_runnable_calls(state):
        return []
    return expire_waits(state) or [pause]


def finish_run(
    state: ConversationState, ending: RunFinished, initial_answer_count: int
) -> list[LogEvent]:
    """Finish the run, with a result for every call so that the history stays valid.

    Args:
        initial_answer_count: `RunHistory.answer_count` when this execution of the run began.
    """
    run = state.runs.require_current()
    cause = _describe_cause(ending)
    detaching_calls = select_calls_to_detach(run)
    detaching_ids = {call.id for call in detaching_calls}
    call_results = close_calls([call for call in run.calls if call.id not in detaching_ids], cause)
    events: list[LogEvent] = [*call_results]
    for call in detaching_calls:
        events += detach_call(run, call)
    remaining_calls = []
    for call in state.runs.detached_calls.values():
        if call.is_running:
            events += _close_running_call(call, cause)
        else:
            remaining_calls.append(call)
    abort_request = state.runs.abort_request
    if ending.status == "aborted" and abort_request and abort_request.marker:
        text = f"The user interrupted {'the tools' if call_results else 'your reply'}."
        events.append(MessagesAdded((Message.of("event", text, name="interrupted"),)))
    events += take_inputs(state, "note")

    next_input_id = state.get_input_id_after(ending.status)
    # A run that failed before it reached an answered call is not repeated until `resume`.
    may_continue = (
        run.is_interrupted or abort_request or state.runs.answer_count != initial_answer_count
    )
    if next_input_id is None and may_continue:
        has_declined_waits = any(event.type == "wait_answered" for event in events)
        if has_declined_waits or select_runnable_calls([*remaining_calls, *detaching_calls]):
            next_input_id = ""
    events.append(copy.replace(ending, next=next_input_id))
    return events


def request_abort(state: ConversationState, *, marker: bool) -> list[LogEvent]:
    """Ask the lease owner to abort, unless the conversation is idle."""
    return [] if state.info.status == "idle" else [AbortRequested(marker)]


def release_lease(state: ConversationState) -> list[LogEvent]:
    """Mark the conversation as having work and no lease owner, so that any process may take it."""
    return [Taken(holder=None, epoch=state.runs.epoch)]


def resume_run(state: ConversationState) -> list[LogEvent]:
    """Retry a run that a failure paused, or start one for whatever is unanswered or queued."""
    if state.info.status == "idle":
        return _start_retry(state)
    run = state.runs.current
    is_paused_by_failure = state.info.status == "waiting" and run and run.failure
    return release_lease(state) if is_paused_by_failure else []


def build_continue_message(text: str = "Continue.") -> Message:
    """Return an event that prompts the model, since a request must not end with its own reply."""
    return Message.of("event", text, name="continue")


def _start_retry(state: ConversationState) -> list[LogEvent]:
    history = state.transcript.history
    last_role = history[-1].role if history else "assistant"
    last_ending = state.runs.last_ending
    last_status = last_ending.status if last_ending else None
    input_ids = state.inputs.get_queued_ids("send", "steer", "note", "report")

    is_reply_incomplete = (
        last_role == "assistant"
        and not input_ids
        and last_ending is not None
        and last_ending.reason in ("length", "error")
    )
    was_ended_by_tool = last_role == "tool" and last_status == "done"
    is_unanswered = is_reply_incomplete or not (last_role == "assistant" or was_ended_by_tool)
    if not (input_ids or is_unanswered):
        input_ids = state.inputs.get_queued_ids("follow_up")
        if not input_ids:
            return release_lease(state) if has_runnable_calls(state) else []

    is_retry = is_unanswered and last_status not in (None, "done")
    events = [*release_lease(state), RunStarted(retries=is_retry), InputTaken(input_ids)]
    if is_reply_incomplete:
        events.append(MessagesAdded((build_continue_message(),)))
    return events


def _close_running_call(call: CallState, cause: str) -> list[LogEvent]:
    """Close a detached call that was interrupted. The model reads of it in its next run."""
    result = build_unknown_result(call, cause)
    return [result, MessagesAdded((build_report_message(call, result),))]


def _describe_cause(ending: RunFinished) -> str:
    if ending.reason == "interrupted":
        return "the user sent a new message"
    return "the run was aborted" if ending.status == "aborted" else "the run ended"
