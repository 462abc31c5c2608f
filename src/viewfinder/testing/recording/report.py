"""Describes how the log of a replay differs from the recorded log."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from re import Pattern
from typing import NamedTuple

from viewfinder.events import LogEvent
from viewfinder.testing.recording.request_diff import RequestComparer
from viewfinder.testing.recording.runs import RecordedRun, RecordedTick, parse_runs


class Difference(NamedTuple):
    """One difference, and the run or tick in which it occurs."""

    location: str
    description: str


def find_differences(
    old_log: Sequence[LogEvent], new_log: Sequence[LogEvent], ignore: str | Pattern[str] | None
) -> Iterator[Difference]:
    """Yield the differences in order, up to the first run that ends differently.

    Args:
        old_log: The recorded log.
        new_log: The replay's log.
        ignore: A regular expression for text that may differ.
    """
    comparer = RequestComparer(old_log, new_log, ignore)
    run_pairs = zip_longest(parse_runs(old_log), parse_runs(new_log))
    for run_number, (old_run, new_run) in enumerate(run_pairs, start=1):
        run_location = f"Run {run_number}"
        if old_run is None:
            yield Difference(run_location, "it is new.")
            return
        if new_run is None:
            yield Difference(run_location, "it has nothing to answer now.")
            return
        for old_tick, new_tick in zip(old_run.ticks, new_run.ticks, strict=False):
            tick_location = f"Tick {old_tick.number} (run {run_number})"
            for description in comparer.compare_requests(old_tick.number, new_tick.number):
                yield Difference(tick_location, description)
            for description in _compare_permissions(old_tick, new_tick):
                yield Difference(tick_location, description)
        if not _has_same_ending(old_run, new_run):
            endings = f"  - {_describe_ending(old_run)}\n  + {_describe_ending(new_run)}"
            yield Difference(run_location, f"it ends differently.\n{endings}")
            return  # The histories have diverged, so every later request would differ.


def _compare_permissions(old_tick: RecordedTick, new_tick: RecordedTick) -> Iterator[str]:
    for old_call, new_call in zip(old_tick.calls, new_tick.calls, strict=True):
        name = old_call.tool_call.name
        if old_call.approvals and new_call.started and not new_call.approvals:
            yield f"{name} no longer asks for approval."
        elif new_call.approvals and old_call.started and not old_call.approvals:
            yield f"{name} now asks for approval."
        elif old_call.result and old_call.result.outcome == "denied" and new_call.started:
            yield f"{name} is no longer denied."


def _has_same_ending(old_run: RecordedRun, new_run: RecordedRun) -> bool:
    if len(old_run.ticks) != len(new_run.ticks):
        return False
    return old_run.was_interrupted or _describe_ending(old_run) == _describe_ending(new_run)


def _describe_ending(run: RecordedRun) -> str:
    finished = run.finished
    duration = f"after {len(run.ticks)} tick(s)"
    if finished is None or finished.status == "aborted":
        return f"it is not finished {duration}"
    cause = finished.failure.message if finished.failure else finished.reason
    return f"{finished.status} ({cause}) {duration}"
