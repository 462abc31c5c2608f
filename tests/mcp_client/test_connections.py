"""Sharing, closing and losing a connection."""

import asyncio
import logging
import os
import signal
import sys

import pytest

from tests.mcp_client.support import (
    STDIO_COMMAND,
    HTTPServerProcess,
    create_agent,
    get_tool_specs,
    run_calls,
)
from tests.waiting import wait_until
from viewfinder.kit.mcp import MCP, MCPError
from viewfinder.testing import call


def has_exited(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False


def reply_with_pid(request):
    """A model step that calls `get_pid`, or repeats the result of that call."""
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("get_pid")


async def test_conversations_share_one_process_until_the_agent_closes():
    async with create_agent(MCP(STDIO_COMMAND)) as agent:
        agent.model.add(*[reply_with_pid] * 12)
        pids = await asyncio.gather(*(agent.task("Go.") for _ in range(5)))
        [pid] = {*pids, await agent.task("Go.")}
    assert has_exited(pid)


def test_each_event_loop_gets_its_own_server_process():
    agent = create_agent(MCP(STDIO_COMMAND))
    agent.model.add(*[reply_with_pid] * 4)
    pids = [asyncio.run(agent.task("Go.")) for _ in range(2)]
    assert len(set(pids)) == 2 and all(map(has_exited, pids))


async def test_an_abort_cancels_its_call_and_does_not_affect_other_runs():
    async def was_cancelled():
        return await run_calls(agent, call("was_cancelled")) == ["true"]

    async with create_agent(MCP(STDIO_COMMAND)) as agent:
        agent.model.add(call("block_forever"))
        chat = agent.conversation()
        run = chat.send("Go.")
        async for event in run:
            if event.type == "tool_progress":
                assert await run_calls(agent, call("add_numbers", a=1, b=1)) == ["2"]
                await chat.abort()
        assert (await run).status == "aborted"
        await wait_until(was_cancelled)


async def test_a_call_times_out_and_the_connection_stays_usable(server_url):
    async with create_agent(MCP(server_url, timeout=3)) as agent:
        timeout_result, sum_result = await run_calls(
            agent, call("block_forever"), call("add_numbers", a=1, b=1)
        )
    assert "did not answer within 3 s" in timeout_result
    assert sum_result == "2"


async def test_a_crashed_server_is_restarted_and_the_call_is_not_repeated():
    async with create_agent(MCP(STDIO_COMMAND)) as agent:
        first_pid, crash_result, second_pid = await run_calls(
            agent, call("get_pid"), call("crash_process"), call("get_pid")
        )
        assert "may or may not have taken effect" in crash_result
        assert first_pid != second_pid
        os.kill(int(second_pid), signal.SIGKILL)
        await wait_until(lambda: has_exited(second_pid))
        assert await run_calls(agent, call("add_numbers", a=1, b=1)) == ["2"]


async def test_an_idle_connection_closes_and_reopens_on_demand():
    async with create_agent(MCP(STDIO_COMMAND, idle_timeout=0.2)) as agent:
        [pid] = await run_calls(agent, call("get_pid"))
        await wait_until(lambda: has_exited(pid))
        assert await run_calls(agent, call("add_numbers", a=1, b=1)) == ["2"]


@pytest.mark.parametrize("is_legacy", [False, True])
async def test_calls_reconnect_after_an_http_server_restarts(is_legacy):
    add_call = call("add_numbers", a=1, b=1)
    with HTTPServerProcess("http", is_legacy) as server:
        async with create_agent(MCP(server.url)) as agent:
            chat = agent.conversation()
            assert await run_calls(agent, add_call, chat=chat) == ["2"]
            server.stop_process()
            server.start_process()
            assert await run_calls(agent, add_call, chat=chat) == ["2"]
            server.stop_process()
            assert "could not be reached" in (await run_calls(agent, add_call, chat=chat))[0]
            server.start_process()
            assert await run_calls(agent, add_call, chat=chat) == ["2"]


async def test_an_unreachable_server_raises_mcp_error_and_the_conversation_stays_usable():
    with HTTPServerProcess("http") as server:
        server.stop_process()
        async with create_agent(MCP(server.url, name="shop")) as agent:
            chat = agent.conversation()
            with pytest.raises(MCPError, match="'shop' could not be reached"):
                await chat.send("Go.")
            server.start_process()
            assert await run_calls(agent, call("shop__add_numbers", a=1, b=1), chat=chat) == ["2"]


@pytest.mark.parametrize(
    ("command", "connect_timeout", "expected_error"),
    [
        (["/no/such/program"], 30, "No such file"),
        ([sys.executable, "-c", "import no_such_module"], 30, "No module named"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.3, "did not answer within"),
    ],
)
async def test_a_startup_error_names_its_cause(command, connect_timeout, expected_error):
    async with create_agent(MCP(command, connect_timeout=connect_timeout)) as agent:
        with pytest.raises(MCPError, match=expected_error):
            await agent.task("Go.")


async def test_closing_the_agent_terminates_a_server_that_is_still_starting(tmp_path):
    pid_file = tmp_path / "server.pid"
    command = ["sh", "-c", 'echo $$ > "$0"; exec tail -f /dev/null', pid_file]
    async with create_agent(MCP(command)) as agent:
        chat = agent.conversation()
        chat.send("Go.")
        await wait_until(lambda: pid_file.exists() and pid_file.read_text())
        await chat.abort()
    assert has_exited(pid_file.read_text())


async def test_an_unreachable_optional_server_is_omitted_with_one_warning(caplog):
    async with create_agent(MCP(["/no/such/program"], optional=True)) as agent:
        assert await get_tool_specs(agent) == await get_tool_specs(agent) == {}
    assert caplog.text.count("could not be reached") == 1


async def test_secrets_reach_the_server_but_not_the_store_or_the_logger(
    tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "viewfinder")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-model-key")
    store = tmp_path / "log.db"
    env = {"SHOP_TOKEN": "s3cret-in-env", "AUTHOR": "Jo Bloggs"}
    async with create_agent(MCP(STDIO_COMMAND, env=env), store=store) as agent:
        names = ["SHOP_TOKEN", "AUTHOR", "OPENAI_API_KEY"]
        values = await run_calls(agent, *(call("get_setting", name=name) for name in names))
        assert values == ["[redacted]", "Jo Bloggs", "unset"]
    failing_command = [sys.executable, "-c", "import os; exit(os.environ['ODD'])"]
    async with create_agent(
        MCP(failing_command, env={"ODD": "s3cret-oddly-named"}), store=store
    ) as agent:
        with pytest.raises(MCPError, match=r"\[redacted\]"):
            await agent.conversation().send("Go.")
    with HTTPServerProcess("http") as server:
        authorized = MCP(server.url, headers={"Authorization": "Bearer s3cret-in-header"})
        async with create_agent(authorized, store=store) as agent:
            assert await run_calls(agent, call("get_setting", name="authorization")) == [
                "[redacted]"
            ]
        unauthorized = MCP(
            server.url + "?key=s3cret-in-url", headers={"Authorization": "Bearer wrong-token"}
        )
        async with create_agent(unauthorized, store=store) as agent:
            with pytest.raises(MCPError, match="HTTP 401"):
                await agent.conversation().send("Go.")
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir()) + caplog.text.encode()
    assert b"HTTP 401" in written and b"s3cret" not in written and b"wrong-token" not in written
