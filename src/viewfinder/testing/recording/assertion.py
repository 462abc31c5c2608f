"""`assert_replays`, which checks its arguments, runs the replay and reports the differences."""

import os
import re
from collections.abc import Collection, Iterable
from typing import Any

from viewfinder import Agent, UsageError
from viewfinder.events import ToolStarted
from viewfinder.inspector import Recording
from viewfinder.testing.recording.player import Player
from viewfinder.testing.recording.report import Difference, find_differences
from viewfinder.testing.recording.runs import parse_runs

_MAX_DIFFERENCES = 10


async def assert_replays(
    agent: Agent,
    recording: Recording | str | os.PathLike[str],
    *,
    run_tools: Collection[str] = (),
    ignore: str | re.Pattern[str] | None = None,
    deps: Any = None,
) -> None:
    """Assert that `agent` makes the same requests as the recorded agent did.

    A copy of the agent receives the recorded input, replies, approvals and tool results, in
    memory. No model is called, and the agent's store is not accessed.

    Args:
        agent: The agent under test.
        recording: A `Recording`, or the path of a saved one.
        run_tools: The names of tools to execute, wherever the recording executed them.
        ignore: A regular expression for text that may differ, such as the time.
        deps: What components and tools receive in place of the agent's own deps.

    Raises:
        AssertionError: A request, an approval or the end of a run differs. The message has a diff.
        UsageError: The recording is invalid or has no tick, or never executed one of `run_tools`.
    """
    __tracebackhide__ = True
    if not isinstance(recording, Recording):
        recording = Recording.load(recording)
    runs = parse_runs(recording.events)
    if not any(run.ticks for run in runs):
        raise UsageError("The recording has no tick to replay. Record a conversation that ran.")
    _check_tool_names(run_tools, recording)
    player = Player(agent, recording, run_tools=run_tools, deps=deps)
    replayed_log = await player.replay_runs(runs)
    if report := _format_report(find_differences(recording.events, replayed_log, ignore)):
        raise AssertionError(f"The replay (+) differs from the recording (-).\n\n{report}")


def _check_tool_names(run_tools: Collection[str], recording: Recording) -> None:
    executed_names = {event.name for event in recording.events if isinstance(event, ToolStarted)}
    if unknown_names := set(run_tools) - executed_names:
        listing = ", ".join(sorted(executed_names)) or "none"
        raise UsageError(f"run_tools has {min(unknown_names)!r}, but the recording ran: {listing}.")


def _format_report(differences: Iterable[Difference]) -> str:
    """List each difference at its first location only, since most recur on every later tick."""
    first_locations: dict[str, str] = {}
    for difference in differences:
        first_locations.setdefault(difference.description, difference.location)
        if len(first_locations) == _MAX_DIFFERENCES:
            break
    return "\n\n".join(
        f"{location}: {description}" for description, location in first_locations.items()
    )
