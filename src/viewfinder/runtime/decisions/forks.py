"""The log of a fork: a prefix of another log, with everything that was open in it closed."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from viewfinder.records.errors import UsageError
from viewfinder.records.events import (
    FORMAT,
    Answer,
    ChildReported,
    LogEvent,
    MessagesAdded,
    Recorded,
    RunFinished,
    RunStarted,
    WaitAnswered,
)
from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.decisions.calls import close_calls
from viewfinder.runtime.decisions.detached import build_report_message
from viewfinder.runtime.decisions.waits import is_background_wait
from viewfinder.runtime.state import ConversationState


def build_fork_log(
    source_id: str, log: Sequence[LogEvent], length: int | None, *, keep_owner: bool
) -> list[LogEvent]:
    """Return the log of an idle conversation that starts with the first `length` events of `log`.

    The fork has the source's tenant, even if that was assigned after those events.
    """
    now = time.time()
    source = ConversationInfo(source_id).after(log)
    owner = source.owner if keep_owner else None
    created = replace(log[0], at=now, format=FORMAT, parent=None, owner=owner, tenant=source.tenant)
    events = [created, *log[:length][1:]]
    closing_events = _close_open_work(ConversationState.from_events(source_id, events))
    closing_events.append(Recorded("fork", {"conversation": source_id, "seq": len(events)}))
    for event in closing_events:
        events.append(replace(event, seq=len(events) + 1, at=now))
    return events


def find_tick_end(events: Sequence[LogEvent], tick: int) -> int:
    """Return the length of the log when its reply number `tick` and that reply's tools were done.

    Raises:
        UsageError: The log has no such tick.
    """
    reply_count = 0
    for index, event in enumerate(events):
        if reply_count == tick and event.type == "prompted":
            return index
        if reply_count == tick and event.type == "run_finished":
            return index + 1
        if event.type == "replied":
            reply_count += 1
    if not 0 <= tick <= reply_count:
        raise UsageError(f"There is no tick {tick}. The conversation has {reply_count}.")
    return len(events)


def _close_open_work(state: ConversationState) -> list[LogEvent]:
    cause = "the conversation was forked"
    run = state.runs.current
    events: list[LogEvent] = [*close_calls(run.calls, cause)] if run else []
    for call in state.runs.detached_calls.values():  # Only the original may run them.
        (result,) = close_calls([call], cause)
        events += [result, MessagesAdded((build_report_message(call, result),))]
    if state.info.status != "idle":
        if run is None:
            events.append(RunStarted())  # Only a `RunFinished` makes the conversation idle.
        events.append(RunFinished("stopped", "forked"))
    for wait in state.info.pending:
        if is_background_wait(wait):
            events.append(WaitAnswered(wait.id, Answer(approve=False)))
    for subagent_id, subagent in state.subagents.items():  # They stay with the original.
        if not subagent.is_finished:
            report = subagent.report or ChildReported(subagent_id, "aborted")
            events.append(replace(report, status="aborted"))
    return events
