"""Decisions that queue and take input."""

from typing import Literal

from msgspec import Struct

from viewfinder.records.content import Message
from viewfinder.records.events import InputMode, InputQueued, InputTaken, LogEvent
from viewfinder.runtime.options import NO_RUN_OPTIONS, RunOptions
from viewfinder.runtime.state import ConversationState

type InjectOutcome = Literal["steered", "resumed", "queued"]


class NewInput(Struct, frozen=True):
    """Input that a caller has given, and that is not logged yet."""

    id: str
    messages: tuple[Message, ...]
    mode: InputMode = "send"
    options: RunOptions = NO_RUN_OPTIONS
    joins_run: bool = False
    """Whether a `send` becomes a steer if a run is in progress."""
    roles: tuple[str, ...] = ()


def can_interrupt_run(state: ConversationState, new_input: NewInput) -> bool:
    """Whether `new_input` interrupts the current run if that run waits or has lost its process."""
    runs = state.runs
    return new_input.mode == "send" and runs.current is not None and not runs.abort_request


def queue_input(
    state: ConversationState, new_input: NewInput, *, is_run_orphaned: bool
) -> list[LogEvent]:
    """Queue `new_input`. `is_run_orphaned` is true if no process will continue the current run."""
    is_idle = state.info.status == "idle"
    interrupts = can_interrupt_run(state, new_input) and (
        is_run_orphaned or _cancels_waits(state, new_input)
    )
    mode = new_input.mode
    starts_run = mode == "send" or (mode != "note" and not is_idle)
    if new_input.joins_run and not (is_idle or interrupts or state.runs.abort_request):
        mode = "steer"
    queued = InputQueued(
        id=new_input.id,
        messages=new_input.messages,
        mode=mode,
        wakes=starts_run,
        interrupts=interrupts,
        options=new_input.options.to_json(),
        roles=new_input.roles if interrupts else (),
    )
    if mode == "note" and is_idle:
        return [queued, InputTaken((new_input.id,))]
    return [queued]


def classify_injection(state: ConversationState) -> InjectOutcome:
    """Return what `Conversation.inject` does with its input in `state`."""
    if state.info.status != "idle":
        return "steered"
    history = state.transcript.history
    return "resumed" if history and history[-1].role == "assistant" else "queued"


def take_inputs(state: ConversationState, *modes: InputMode) -> list[LogEvent]:
    """Move the queued inputs that have one of `modes` into the history."""
    input_ids = state.inputs.get_queued_ids(*modes)
    return [InputTaken(input_ids)] if input_ids else []


def _cancels_waits(state: ConversationState, new_input: NewInput) -> bool:
    calls = state.runs.require_current().calls
    has_waits = state.info.status == "waiting" or any(call.open_waits for call in calls)
    # A claimed wait will be answered soon, so a steer can be read after it.
    return has_waits and not (new_input.joins_run and _are_all_waits_claimed(state))


def _are_all_waits_claimed(state: ConversationState) -> bool:
    waits = [wait for wait in state.info.pending if not wait.detached]
    return bool(waits) and all(wait.claimed_by for wait in waits)
