"""The `SubAgents` tool, and spawning from second_child_id tools."""

import asyncio

import pytest

from tests.support import get_tool_results, get_transcript
from tests.waiting import wait_forever, wait_until
from viewfinder import (
    Agent,
    Decision,
    Middleware,
    ModelError,
    ToolContext,
    Usage,
    component,
    tool,
    work,
)
from viewfinder.kit import SubAgents
from viewfinder.testing import Say, ScriptedModel, call


def echo_task(request):
    task = request.messages[-1].text
    if "fail" in task:
        raise ModelError("down")
    return f"<{task}>"


async def block_forever(request):
    await wait_forever()


def create_parent(children, *steps, **options):
    return Agent(model=ScriptedModel(*steps), tools=[SubAgents(*children)], **options)


def build_tasks(*texts):
    return [{"agent": "echo", "task": text} for text in texts]


def create_refund_agent(refunded_orders):
    """Return a child that asks to refund the order in its task. Its model is stateless."""

    @tool(requires_approval=True)
    def refund_order(order: str) -> str:
        refunded_orders.append(order)
        return "Refunded."

    def build_reply(request):
        first = request.messages[0]
        last = request.messages[-1]
        return call("refund_order", order=first.text) if last is first else last.text

    return Agent(name="echo", model=ScriptedModel(*[build_reply] * 20), tools=[refund_order])


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"task": "a"}, "<a>"),
        ({"chain": build_tasks("a{previous}", "b{previous}{previous}")}, "<b<a><a>>"),
        ({"chain": build_tasks("a", "fail", "c")}, "Step 2: echo did not finish (failed"),
        ({"parallel": build_tasks("a", "fail", "a")}, "2 of 3 succeeded.\n\n[1] echo: <a>\n\n[2]"),
        ({"parallel": build_tasks(*"123456789")}, "at most 8"),
        ({"task": "a", "chain": build_tasks("b")}, "exactly one"),
        ({"task": "a", "agent": "nobody"}, "no agent 'nobody'"),
        ({"status": True, "stop": ""}, "There are no background sub-agents."),
        ({"task": "a", "model": "openai:gpt-5"}, "no model"),
    ],
)
async def test_each_mode_returns_its_result_or_error(store, arguments, expected_text):
    agent = create_parent(
        [Agent(name="echo", model=echo_task)], call("subagent", arguments), "OK.", store=store
    )
    await agent.task("Go.")
    assert expected_text in agent.model.requests[1].messages[-1].text


async def test_a_child_inherits_the_parents_configuration_and_adds_to_its_usage():
    audited_calls = []

    class Audit(Middleware):
        async def tool(self, call, proceed):
            audited_calls.append((call.name, call.deps, call.conversation.owner))
            return await proceed(call)

    def deny_wipe(proposal):
        return Decision("deny" if proposal.tool.name == "wipe" else "allow")

    tools = [tool(lambda: 1, name="look"), tool(lambda: 1 / 0, name="wipe")]
    child = Agent(name="scout", tools=tools, policy=lambda proposal: Decision("allow"))
    replies = [[call("subagent", task="Look.")], [call("look"), call("wipe")], [], []]
    steps = [Say("Text.", calls, usage=Usage(1, 1)) for calls in replies]
    agent = create_parent(
        [child], *steps, policy=deny_wipe, middleware=[Audit()], deps=lambda info: "db"
    )
    run = agent.conversation(owner="ada").send("Secret plan.")
    child_event_types = [event.event.type async for event in run if event.type == "child_event"]
    assert (await run).usage == Usage(4, 4)
    assert {"text_delta", "tool_started", "run_finished"} <= set(child_event_types)
    assert audited_calls == [("subagent", "db", "ada"), ("look", "db", "ada")]
    assert "not permitted" in agent.model.requests[2].text
    assert agent.model.requests[1].text == "Look."


async def test_approvals_of_parallel_children_are_pending_in_the_parent(store):
    refunded_orders = []
    model = ScriptedModel(call("subagent", parallel=build_tasks("1", "2", "3")), "All done.")

    def open_conversation():
        return Agent(
            model=model, tools=[SubAgents(create_refund_agent(refunded_orders))], store=store
        ).conversation("c")

    pending = (await open_conversation().send("Go.")).pending
    assert sorted(wait.arguments["order"] for wait in pending) == ["1", "2", "3"]
    assert len(await open_conversation().agent.pending()) == 3
    for remaining_count, wait in zip([2, 1, 0], reversed(pending), strict=True):
        result = await open_conversation().answer(wait.id, approve=wait.arguments["order"] != "2")
        assert len(result.pending) == remaining_count
    assert (result.text, sorted(refunded_orders)) == ("All done.", ["1", "3"])


async def test_an_approval_propagates_through_two_levels():
    refunded_orders = []
    middle = create_parent(
        [create_refund_agent(refunded_orders)], call("subagent", task="7"), "Middle.", name="middle"
    )
    chat = create_parent([middle], call("subagent", task="Go."), "Top.").conversation()
    (wait,) = (await chat.send("Go.")).pending
    assert (await chat.answer(wait.id, approve=True)).text == "Top."
    assert refunded_orders == ["7"]


@pytest.mark.parametrize("child_waits", [False, True])
async def test_aborting_or_deleting_a_parent_cascades_to_its_children(store, child_waits):
    if child_waits:
        child = create_refund_agent([])
    else:
        child = Agent(name="echo", model=ScriptedModel(block_forever))
    chat = create_parent([child], call("subagent", task="1"), store=store).conversation()
    run = chat.send("Go.")
    if child_waits:
        await run
    else:
        await wait_until(lambda: child.model.requests)
    await chat.abort()
    (info,) = await chat.children()
    assert (info.status, info.pending, await chat.pending()) == ("idle", (), [])
    await chat.delete()
    assert await store.read(info.id) == []


async def test_nesting_depth_is_limited():
    @component
    def RecursiveSubAgents():
        return SubAgents(agent)

    def build_reply(request):
        last = request.messages[-1]
        return call("subagent", task="Deeper.") if last.role == "user" else last.text

    agent = Agent(
        name="deep", model=ScriptedModel(*[build_reply] * 20), tools=[RecursiveSubAgents()]
    )
    assert "nest at most 5 deep" in await agent.task("Go.")


async def test_a_background_child_returns_its_answer_and_can_be_listed_and_stopped(store):
    release = asyncio.Event()

    async def reply_when_released(request):
        if request.text != "a":
            await wait_forever()
        await release.wait()
        return "Found it."

    start_calls = [call("subagent", task=task, background=True) for task in "ab"]
    agent = create_parent(
        [Agent(name="echo", model=reply_when_released)], start_calls, "Started.", store=store
    )
    chat = agent.conversation()
    assert (await chat.send("Go.")).text == "Started."
    second_child_id = next(child.id for child in await chat.children() if child.title == "b")
    agent.model.add(
        [call("subagent", stop=second_child_id), call("subagent", status=True)], "Stopped.", "OK."
    )
    await chat.send("Stop b.")
    assert f"{second_child_id}: finished" in (await get_tool_results(chat))[-1]
    assert "running" in (await get_tool_results(chat))[-1]
    agent.model.add("Thanks.")
    release.set()
    await wait_until(lambda: not agent.model.steps)
    await chat.wait_for_idle()
    assert "Found it." in agent.model.requests[-1].messages[-1].text


async def test_a_background_childs_approval_is_answered_in_another_agent(store):
    refunded_orders = []
    model = ScriptedModel(call("subagent", task="9", background=True), "Started.", "Noted.")

    def open_conversation():
        return Agent(
            model=model, tools=[SubAgents(create_refund_agent(refunded_orders))], store=store
        ).conversation("c")

    first = open_conversation()
    async with first.agent:
        await first.send("Go.")
        await wait_until(first.pending)
        [child] = await first.children()
        await first.agent.conversation(child.id).wait_for_idle()
    second = open_conversation()
    (wait,) = await second.agent.pending()
    await second.answer(wait.id, approve=True)
    await second.wait_for_idle()
    assert (refunded_orders, await second.pending()) == (["9"], [])
    assert (await get_transcript(second))[-1] == ("assistant", "Noted.")


async def test_a_worker_resumes_a_background_child_after_its_agent_closes(store):
    model = ScriptedModel(call("subagent", task="a", background=True), "Started.", "Noted.")

    def create_agent(child_model):
        child = Agent(name="echo", model=child_model)
        return Agent(model=model, tools=[SubAgents(child)], store=store)

    async with create_agent(ScriptedModel(block_forever)) as first:
        await first.conversation("c").send("Go.")
    worker = asyncio.create_task(work(create_agent(echo_task)))
    await wait_until(lambda: len(model.requests) == 3)
    worker.cancel()
    await asyncio.wait([worker])
    assert "<a>" in model.requests[2].messages[-1].text


async def test_a_tool_can_spawn_children_with_asyncio_gather():
    refunded_orders = []
    child = create_refund_agent(refunded_orders)

    @tool(idempotent=True)
    async def refund_both_orders(context: ToolContext) -> list[str]:
        answers = await asyncio.gather(*(context.spawn(child, order) for order in "12"))
        return [answer.output for answer in answers]

    chat = Agent(
        model=ScriptedModel(call("refund_both_orders"), "OK."), tools=[refund_both_orders]
    ).conversation()
    for wait in (await chat.send("Go.")).pending:
        await chat.answer(wait.id, approve=True)
    assert await get_tool_results(chat) == ['["Refunded.","Refunded."]']


async def test_a_call_can_choose_among_the_named_models():
    children = SubAgents(
        Agent(name="echo", model=echo_task), models={"quick": ScriptedModel("Quick.")}
    )
    model = ScriptedModel(call("subagent", task="a", model="quick"), "OK.")
    await Agent(model=model, tools=[children]).task("Go.")
    assert model.requests[1].messages[-1].text == "Quick."
