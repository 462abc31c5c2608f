"""Changing an agent's configuration after it is created."""

import contextlib
import copy
from unittest import mock

import pytest

from tests.support import create_root, create_scripted_chat, get_tool_results
from tests.waiting import wait_until
from viewfinder import (
    Agent,
    Decision,
    Middleware,
    StateError,
    Text,
    ToolContext,
    on_run_end,
    tool,
    use_agents,
)
from viewfinder.kit import Permissions
from viewfinder.testing import ScriptedModel, call


def read_deps(context: ToolContext) -> str:
    return context.deps


async def test_a_patched_attribute_applies_until_the_patch_ends():
    steps = [call("read_deps"), "OK."] * 3
    chat, _ = create_scripted_chat(None, *steps, tools=[read_deps], deps=lambda _: "real")
    await chat.send("One")
    with mock.patch.object(chat.agent, "deps", lambda _: "fake"):
        await chat.send("Two")
    await chat.send("Three")
    assert await get_tool_results(chat) == ["real", "fake", "real"]


async def test_a_policy_assigned_after_first_use_applies_to_the_next_run():
    chat, _ = create_scripted_chat(None, "OK.", call("read_deps"), "OK.", tools=[read_deps])
    await chat.send("One")
    chat.agent.policy = lambda _: Decision("deny", "Closed.")
    await chat.send("Two")
    assert await get_tool_results(chat) == ["Not run: it is not permitted. Closed."]


async def test_a_copy_is_configured_independently():
    agent = Agent(model=ScriptedModel("One.", "Two."))
    assert await agent.task("Hi") == "One."
    clone = copy.copy(agent)
    clone.model = ScriptedModel("Clone.")
    assert [await clone.task("Hi"), await agent.task("Hi")] == ["Clone.", "Two."]


def test_t_strings_are_rendered_in_attributes_text_parts_and_errors():
    topic = "tides"
    agent = Agent()
    agent.description = t"About {topic}."
    assert agent.description == Text(t"About {topic}.").text == "About tides."
    assert str(StateError(t"About {topic}.")) == "About tides."


async def test_a_run_stays_done_when_its_deps_suppress_a_run_end_error():
    def raise_error(result):
        raise OSError("The disk is full.")

    def Audit():
        on_run_end(raise_error)

    chat, _ = create_scripted_chat(
        create_root(Audit), "OK.", deps=lambda _: contextlib.suppress(Exception)
    )
    result = await chat.send("Hi")
    assert (result.status, result.reason) == ("done", "end")


class ToolPrefix(Middleware):
    async def tool(self, call, proceed):
        return f"wrapped {await proceed(call)}"


@tool(requires_approval=True)
def read_deps_if_approved(context: ToolContext) -> str:
    return context.deps


ASSIGNMENTS = {
    "deps": (lambda _: "new", "new"),
    "middleware": ([ToolPrefix()], "wrapped old"),
    "policy": (lambda _: Decision("deny", "Closed."), "Not run: it is not permitted. Closed."),
}


def call_tool_once(name):
    """Return a model that calls the tool `name`, and then replies with its result."""

    def generate_reply(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call(name)

    return generate_reply


def create_parent(child, *, background=False):
    async def delegate_task(context: ToolContext) -> str:
        if background:
            return await context.spawn_background(child, "Go.")
        return (await context.spawn(child, "Go.")).text

    def generate_reply(request):
        last = request.messages[-1]
        return call("delegate_task") if last.text == "Delegate." else last.text

    def Delegation():
        use_agents(child)
        return delegate_task

    return Agent(create_root(Delegation), model=generate_reply, deps=lambda _: "old")


@pytest.mark.parametrize("name", ASSIGNMENTS)
async def test_an_assigned_attribute_applies_to_the_next_run(name):
    value, expected = ASSIGNMENTS[name]
    agent = Agent(model=call_tool_once("read_deps"), tools=[read_deps], deps=lambda _: "old")
    chat = agent.conversation()
    assert (await chat.send("One")).text == "old"
    setattr(agent, name, value)
    assert (await chat.send("Two")).text == expected


@pytest.mark.parametrize("name", ASSIGNMENTS)
async def test_an_attribute_assigned_to_a_subagent_applies_to_its_next_task(name):
    value, expected = ASSIGNMENTS[name]
    child = Agent(name="child", model=call_tool_once("read_deps"), tools=[read_deps])
    chat = create_parent(child).conversation()
    assert (await chat.send("Delegate.")).text == "old"
    setattr(child, name, value)
    assert (await chat.send("Delegate.")).text == expected


async def test_an_assigned_approver_answers_for_the_agent_and_its_subagents():
    model = call_tool_once("read_deps_if_approved")
    child = Agent(name="child", model=model, tools=[read_deps_if_approved], deps=lambda _: "old")
    for agent in (create_parent(child), child):
        chat = agent.conversation()
        agent.approver = lambda _: True
        assert (await chat.send("Delegate.")).text == "old"
        agent.approver = None
        assert (await chat.send("Delegate.")).status == "waiting"


@pytest.mark.parametrize("name", ASSIGNMENTS)
@pytest.mark.parametrize("assignee", ["parent", "child"])
@pytest.mark.parametrize("background", [False, True])
async def test_an_assigned_attribute_applies_when_a_waiting_subagent_resumes(
    name, assignee, background
):
    value, expected = ASSIGNMENTS[name]
    results = []

    def generate_reply(request):
        if request.messages[-1].role != "tool":
            return call("read_deps_if_approved")
        results.append(request.messages[-1].text)
        return "Done."

    child = Agent(name="child", model=generate_reply, tools=[read_deps_if_approved])
    async with create_parent(child, background=background) as parent:
        chat = parent.conversation()
        await chat.send("Delegate.")
        [wait] = await wait_until(parent.pending)
        if (name, assignee) == ("policy", "parent"):  # The parent's own call stays allowed.
            value = Permissions(deny=["read_deps_if_approved"])
            expected = "Not run: it is not permitted. The rule 'read_deps_if_approved' denies it."
        setattr(parent if assignee == "parent" else child, name, value)
        await chat.answer(wait.id, approve=True)
        assert await wait_until(lambda: results) == [expected]
