"""Resuming after a graceful shutdown, and after crashes that one conversation causes."""

import asyncio
import subprocess
import sys

import pytest

from tests.durability.poison_node import AGENT_NAMES, CRASH_EXIT_CODE, HEALTHY_COUNT
from tests.support import get_tool_results
from tests.waiting import wait_forever, wait_until
from viewfinder import Agent, Timeline, ToolContext, UsageError, component, tool, use_resource, work
from viewfinder.events import Taken
from viewfinder.kit import SubAgents
from viewfinder.testing import ScriptedModel, call
from viewfinder.testing.stores import append_events


@pytest.mark.parametrize("poison_count", [1, 2])
async def test_a_run_that_kills_its_process_fails_no_other(tmp_path, poison_count):
    path = tmp_path / "log.db"
    command = [sys.executable, "-m", "tests.durability.poison_node", path, str(poison_count)]
    crash_count = 0
    while (exit_code := subprocess.run(command).returncode) == CRASH_EXIT_CODE:
        crash_count += 1
        assert crash_count <= 5 * poison_count
    assert exit_code == 0
    async with Agent(store=path) as reader:
        poison_runs = await reader.conversation("poison").runs()
        assert [run.status for run in poison_runs] == ["failed"] * poison_count
        for name in AGENT_NAMES:
            for index in range(HEALTHY_COUNT):
                (run,) = await reader.conversation(f"{name}-{index}").runs()
                assert run.status == "done"


async def log_crashes(agent, conversation_id, crash_count):
    """Queue a message, and log that `crash_count` processes took it and never released it."""
    chat = agent.conversation(conversation_id)
    await chat.steer(conversation_id)
    leases = [Taken(f"dead-{epoch}", epoch) for epoch in range(1, crash_count + 1)]
    await append_events(agent.store, conversation_id, *leases)
    return chat


async def test_an_isolated_run_can_await_another_crashed_run(store):
    async def ask_colleague() -> str:
        return (await inner.resume()).text

    steps = [call("ask_colleague"), "Inner.", "Outer."]
    agent = Agent(model=ScriptedModel(*steps), tools=[ask_colleague], store=store)
    outer = await log_crashes(agent, "outer", 3)
    inner = await log_crashes(agent, "inner", 3)
    runs = [outer.resume(), inner.resume()]
    assert [(await run).text for run in runs] == ["Outer.", "Inner."]


async def test_a_run_that_is_queued_for_recovery_can_be_aborted(store):
    model = ScriptedModel(lambda _: wait_forever())
    async with Agent(model=model, store=store) as agent:
        await (await log_crashes(agent, "first", 3)).resume().accepted()
        await wait_until(lambda: model.requests)
        second = await log_crashes(agent, "second", 3)
        await second.resume().accepted()
        assert await second.abort()
        assert [run.status for run in await second.runs()] == ["aborted"]
        assert len(model.requests) == 1


@pytest.mark.parametrize("phase", ["model", "tool"])
@pytest.mark.parametrize("parent_tool", ["subagent", "parallel", "spawn_in_group", "await_task"])
async def test_a_shutdown_hands_over_a_run_with_a_foreground_subagent(store, phase, parent_tool):
    reached = asyncio.Event()
    searches = []

    def create_node(is_closing):
        async def search() -> str:
            searches.append(1)
            if is_closing and phase == "tool":
                reached.set()
                await wait_until(lambda: closing_tasks)  # It finishes within the grace period.
            return "Found."

        async def generate_reply(request):
            last = request.messages[-1]
            if last.text == "Go.":
                return parent_calls[parent_tool]
            if last.text == "Search.":
                return call("search")
            if last.name == "search" and is_closing:
                reached.set()
                await wait_forever()
            return "Child answer." if last.name == "search" else "Done."

        @tool(idempotent=True)
        async def spawn_in_group(context: ToolContext) -> str:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(context.spawn(child, "Search."))
            return task.result().text

        @tool(idempotent=True)
        async def await_task() -> str:
            return await agent.task("Search.", id="nested")

        child = Agent(name="child", tools=[search])
        tools = [SubAgents(child), spawn_in_group, await_task, search]
        agent = Agent(model=ScriptedModel(*[generate_reply] * 5), tools=tools, store=store)
        return agent

    parent_calls = {
        "subagent": call("subagent", task="Search."),
        "parallel": call("subagent", parallel=[{"agent": "child", "task": "Search."}]),
        "spawn_in_group": call("spawn_in_group"),
        "await_task": call("await_task"),
    }
    closing_tasks = []
    first = create_node(is_closing=True)
    await first.conversation("c").send("Go.").accepted()
    await reached.wait()
    closing_tasks.append(asyncio.create_task(first.aclose(grace=30)))
    await closing_tasks[0]

    chat = create_node(is_closing=False).conversation("c")
    assert (await chat.info()).status == "running"
    assert (await chat.resume()).text == "Done."
    (result,) = await get_tool_results(chat)
    assert "Child answer." in result
    assert searches == [1]


async def test_a_worker_refuses_two_agents_with_one_name(tmp_path):
    agents = [Agent(name="support", store=tmp_path / "log.db") for _ in range(2)]
    with pytest.raises(UsageError, match="Two agents are named 'support'"):
        await work(*agents)


def test_closing_frees_what_a_blocking_task_opened():
    closed = []

    class Connection:
        async def aclose(self):
            closed.append(asyncio.get_running_loop())

    @component
    def Root():
        use_resource("connection", Connection)
        opening_loops.append(asyncio.get_running_loop())
        return Timeline()

    opening_loops = []
    agent = Agent(Root, model=ScriptedModel("One.", "Two."))
    agent.task_sync("Hi")
    asyncio.run(agent.aclose())
    assert closed == opening_loops
    assert agent.task_sync("Hi") == "Two."
