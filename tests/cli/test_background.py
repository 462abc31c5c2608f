"""`run` and plain `chat` wait for background sub-agents."""

import shutil
import signal
import subprocess

import pytest

from tests.cli.shell import EXIT_TIMEOUT, PROJECT_ROOT, read_until

PARENT_SOURCE = """
import shop
from waiting import wait_until

from viewfinder import Agent, LanguageModel, ModelError
from viewfinder.kit import SubAgents
from viewfinder.testing import Say, ScriptedModel, call

class ParentModel(LanguageModel):
    name = "parent"

    async def complete(self, request, emit):
        last_message = request.messages[-1]
        if "finished:" in last_message.text:
            report = last_message.text.split("finished:")[1].strip().splitlines()[0]
            step = ModelError("It is down.") if "error" in report else Say(f"Report: {report}")
        elif last_message.role == "tool":
            step = Say("Started.")
        else:
            step = call("subagent", task=last_message.text, background=True)
        return await ScriptedModel(step).complete(request, emit)

async def has_parent_run_ended():
    [parent] = await agent.conversations(limit=1)
    return parent.status != "running"

class ChildModel(shop.ShopModel):
    "Replies to its task only after the parent's run has ended, unless the task is 'immediate'."

    async def complete(self, request, emit):
        last_message = request.messages[-1]
        if last_message.role == "user" and last_message.text != "immediate":
            await wait_until(has_parent_run_ended)
        return await super().complete(request, emit)

child = Agent(name="child", model=ChildModel(), tools=[shop.refund_order])
agent = Agent(model=ParentModel(), tools=[SubAgents(child)])
"""


@pytest.fixture(autouse=True)
def parent_agent_file(shell):
    shell.write_file("parent.py", PARENT_SOURCE)
    shutil.copy(PROJECT_ROOT / "tests/waiting.py", shell.directory)


def test_each_reply_is_printed_once(shell):
    first_output = shell.run_command("run", "parent.py", "delayed")
    assert first_output.stdout == "Started.\nReport: You said: delayed\n"

    second_output = shell.run_command("chat", "parent.py", "-c", stdin="immediate\n")
    assert second_output.stdout.count("Report: You said: immediate\n") == 1
    assert "delayed" not in second_output.stdout

    assert shell.run_command("run", "parent.py", "-c").stdout == ""


def test_sub_agent_approval_stays_open_for_a_later_process(shell):
    result = shell.run_json_command("run", "parent.py", "refund", exit_code=3)
    assert result["pending"][0]["name"] == "refund_order"

    output = shell.run_command("run", "parent.py", "-c", "--approve")
    assert output.stdout == "Report: Result: Refunded.\n"

    result = shell.run_json_command("run", "parent.py", "refund", "--yes")
    assert result["text"] == "Report: Result: Refunded."
    assert shell.read_refunds() == ["A1", "A1"]


def test_failure_of_the_run_that_a_report_starts_fails_the_command(shell):
    assert "It is down." in shell.run_command("run", "parent.py", "error", exit_code=1).stderr


def test_sigint_stops_waiting_for_sub_agents(shell):
    process = shell.start_process("run", "parent.py", "hang", stdin=subprocess.DEVNULL)
    read_until(process.stderr, "Waiting for background")
    process.send_signal(signal.SIGINT)
    assert process.wait(EXIT_TIMEOUT) == 130
    assert b"Traceback" not in process.stderr.read()
