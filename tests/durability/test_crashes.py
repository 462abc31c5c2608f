import itertools
import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.durability.scenario import Execution, Journal, run_scenario
from viewfinder import Agent
from viewfinder.stores import SQLiteStore


@pytest.fixture(scope="module")
def run_in_subprocess(tmp_path_factory):
    """A function that runs the scenario in a new process, and returns whether that was killed.

    The process is killed at `crash_point` (see `CrashingStore`), or after `kill_delay` seconds.
    """
    warmup_directory = tmp_path_factory.mktemp("warmup")
    command = [sys.executable, "-m", "tests.durability.scenario", warmup_directory]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as fork_server:

        def run_child(directory, crash_point=None, kill_delay=None):
            directory.mkdir(exist_ok=True)
            arguments = {
                "directory": str(directory),
                "crash_point": crash_point,
                "kill_delay": kill_delay,
            }
            print(json.dumps(arguments), file=fork_server.stdin, flush=True)
            exit_code = int(fork_server.stdout.readline())
            assert exit_code in (0, -signal.SIGKILL)
            return exit_code != 0

        yield run_child


async def read_logs(store):
    """Return the logs of the scenario's conversation and its children, by id."""
    children = await Agent(store=store).conversation("c").children()
    return {id: await store.read(id) for id in ["c", *(child.id for child in children)]}


async def assert_consistent_log(store, id, log):
    assert [event.seq for event in log] == list(range(1, len(log) + 1))
    chat = Agent(store=store).conversation(id)
    texts = [message.text for message in await chat.messages()]
    assert (await chat.snapshot()).state.get("total", 0) == texts.count("Counted.")
    approved_ids = {event.id for event in log if event.type == "wait_answered"}
    for event in log:
        if event.type == "tool_started" and event.name == "refund_order":
            assert event.call in approved_ids
    if id == "c":
        assert texts.count("Start.") == 1
        assert texts.count("Steered.") == 1


async def assert_scenario_recovers(directory):
    """Finish the scenario in `directory`, and check that nothing was lost or repeated."""
    journal = Journal(directory)
    async with SQLiteStore(directory / "log.db") as store:
        events_at_crash = [event for log in (await read_logs(store)).values() for event in log]
        execution_count_at_crash = len(journal.read_executions())
        input_types = ("input_queued", "wait_answered")
        logged_input_ids = {event.id for event in events_at_crash if event.type in input_types}
        assert journal.read_acknowledged_ids() <= logged_input_ids

        await run_scenario(directory, store)

        executions = journal.read_executions()
        finished_ids = {event.call for event in events_at_crash if event.type == "tool_finished"}
        for execution in executions[execution_count_at_crash:]:
            assert execution.call_id not in finished_ids
        for execution, count in Counter(executions).items():
            assert count == 1 or execution.tool_name == "read_total"
        logs = await read_logs(store)
        assert len(logs) == 2
        for id, log in logs.items():
            await assert_consistent_log(store, id, log)


async def test_a_kill_before_or_after_any_write_loses_nothing(run_in_subprocess, tmp_path):
    for crash_point in itertools.count(1):
        directory = tmp_path / str(crash_point)
        was_killed = run_in_subprocess(directory, crash_point)
        await assert_scenario_recovers(directory)
        if not was_killed:
            break
    assert crash_point > 60


async def test_a_kill_at_a_random_time_loses_nothing(run_in_subprocess, tmp_path):
    start_time = time.monotonic()
    run_in_subprocess(tmp_path / "uninterrupted")
    max_delay = time.monotonic() - start_time
    generator = random.Random(0)
    kill_count = 0
    for attempt in range(2000):
        directory = tmp_path / str(attempt)
        if run_in_subprocess(directory, kill_delay=generator.uniform(0.001, max_delay)):
            await assert_scenario_recovers(directory)
            kill_count += 1
        else:
            max_delay *= 0.95
        if kill_count == 200:
            break
    assert kill_count == 200


async def test_a_run_survives_repeated_kills(run_in_subprocess, tmp_path):
    kill_count = 0
    while run_in_subprocess(tmp_path, crash_point=8):
        kill_count += 1
        assert kill_count < 100
    assert kill_count > 5
    await assert_scenario_recovers(tmp_path)


async def test_a_sub_agents_approval_is_answered_from_a_new_process(run_in_subprocess, tmp_path):
    for crash_point in itertools.count(2, 2):
        directory = tmp_path / str(crash_point)
        run_in_subprocess(directory, crash_point)
        async with SQLiteStore(directory / "log.db") as store:
            info = await store.info("c")
        if info.status == "waiting" and info.pending[0].child:
            break
    assert not run_in_subprocess(directory)
    assert Execution(info.pending[0].id, "refund_order") in Journal(directory).read_executions()
