"""A run with tools, state, an approval, a steer and a sub-agent, which any process can finish.

Tool executions and acknowledgements go to a journal outside the store, so they survive a kill.
"""

import asyncio
import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from tests.support import assert_valid_request
from tests.waiting import simulate_latency
from viewfinder import Agent, Section, Timeline, ToolContext, component, tool, use_state
from viewfinder.kit import SubAgents
from viewfinder.stores import MemoryStore, SQLiteStore
from viewfinder.testing import ScriptedModel, call

PARENT_TOOL_CALLS = [
    [call("increment_total"), call("read_total"), call("read_total")],
    [call("refund_order"), call("increment_total")],
    [call("subagent", task="Help.")],
    [call("increment_total")],
]
CHILD_TOOL_CALLS = [[call("increment_total")], [call("refund_order")]]


class Execution(NamedTuple):
    call_id: str
    tool_name: str


class Journal:
    """Two append-only files in `directory`. Each entry is one `write`, so a kill cannot tear it."""

    def __init__(self, directory):
        self._executions_path = directory / "executions"
        self._acknowledgements_path = directory / "acknowledgements"

    def record_execution(self, call_id, tool_name):
        _append_entry(self._executions_path, [call_id, tool_name])

    def record_acknowledgement(self, input_id):
        _append_entry(self._acknowledgements_path, input_id)

    def read_executions(self):
        return [Execution(*entry) for entry in _read_entries(self._executions_path)]

    def read_acknowledged_ids(self):
        return set(_read_entries(self._acknowledgements_path))


def _append_entry(path, entry):
    with open(path, "ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def _read_entries(path):
    if not path.exists():
        return []
    return [json.loads(line) for line in path.read_text().splitlines()]


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


class CrashingStore(SQLiteStore):
    """Kills the process at `crash_point`. Append n has the points 2n - 1 before it and 2n after."""

    def __init__(self, path, crash_point):
        super().__init__(path)
        self._crash_point = crash_point
        self._current_point = 0

    async def append(self, info, events):
        self._advance_crash_point()
        await super().append(info, events)
        self._advance_crash_point()

    def _advance_crash_point(self):
        self._current_point += 1
        if self._current_point == self._crash_point:
            kill_process()


def create_model(tool_calls):
    """Return a model that makes each round of `tool_calls` that the request does not have yet."""

    def choose_reply(request):
        assert_valid_request(request)
        round_count = sum(bool(message.tool_calls) for message in request.messages)
        return tool_calls[round_count] if round_count < len(tool_calls) else "Finished."

    return ScriptedModel(*[choose_reply] * 50)


def create_agent(journal, store):
    @component
    def Tools():
        total = use_state("total", 0)

        async def increment_total(context: ToolContext) -> str:
            journal.record_execution(context.call_id, "increment_total")
            total.update(lambda value: value + 1)
            await simulate_latency(0.001)
            return "Counted."

        @tool(read_only=True)
        def read_total(context: ToolContext) -> str:
            journal.record_execution(context.call_id, "read_total")
            return "Read."

        @tool(requires_approval=True)
        def refund_order(context: ToolContext) -> str:
            journal.record_execution(context.call_id, "refund_order")
            return "Refunded."

        return [Section(total.value, id="total"), increment_total, read_total, refund_order]

    child_agent = Agent(name="helper", model=create_model(CHILD_TOOL_CALLS), tools=[Tools()])

    @component
    def Root():
        return [Tools(), SubAgents(child_agent), Timeline()]

    return Agent(Root, model=create_model(PARENT_TOOL_CALLS), store=store)


async def run_scenario(directory, store):
    """Finish the scenario as a reconnecting client would, resending unacknowledged input by id."""
    journal = Journal(directory)
    acknowledged_ids = journal.read_acknowledged_ids()
    async with create_agent(journal, store) as agent:
        chat = agent.conversation("c")
        if "start" not in acknowledged_ids:
            await chat.send("Start.", id="start").accepted()
            journal.record_acknowledgement("start")
        result = await chat.resume()
        while result.pending:
            if "steer" not in acknowledged_ids:
                await chat.steer("Steered.", id="steer")
                journal.record_acknowledgement("steer")
            wait_id = result.pending[0].id
            run = chat.answer(wait_id, approve=True)
            await run.accepted()
            journal.record_acknowledgement(wait_id)
            result = await run
        assert (result.status, result.text) == ("done", "Finished.")


def run_until_killed(directory, crash_point, kill_delay):
    if kill_delay:
        threading.Timer(kill_delay, kill_process).start()
    store = CrashingStore(Path(directory, "log.db"), crash_point)
    asyncio.run(run_scenario(Path(directory), store))


def main():
    """Fork a child for each line of JSON arguments on stdin, and print its exit code."""
    # A first run loads every lazily imported module, so that no child has to.
    asyncio.run(run_scenario(Path(sys.argv[1]), MemoryStore()))
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            run_until_killed(**json.loads(line))
            os._exit(0)
        _, status = os.waitpid(pid, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    main()
