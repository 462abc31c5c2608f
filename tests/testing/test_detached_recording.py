"""Recordings of conversations that continued while a call was detached."""

import pytest

from viewfinder import Agent, Section, Timeline, Wait, component, tool, use_state
from viewfinder.inspector import Recording
from viewfinder.kit import SubAgents
from viewfinder.testing import ScriptedModel, assert_replays, call

REFUND = call("refund_order", order="A1")


def get_time() -> str:
    """Return the time."""
    return "Noon."


def create_agent(*steps, approval_role="staff"):
    @component
    def Shop():
        refunds = use_state("refunds", [], type=list[str])

        @tool(requires_approval=bool(approval_role), approval_role=approval_role)
        def refund_order(order: str) -> str:
            """Refund an order."""
            refunds.set([*refunds.value, order])
            return f"Refunded {order}."

        def ask_staff() -> Wait:
            """Ask the staff."""
            return Wait("question", role="staff")

        section = Section(str(refunds.value), id="refunds")
        return [section, refund_order, ask_staff, get_time, Timeline()]

    return Agent(Shop, model=ScriptedModel(*steps))


async def start_detached_chat(agent):
    chat = agent.conversation(owner="ana")
    await chat.send("Refund it.")
    await chat.send("Any news?")
    return chat


async def assert_export_replays(chat, agent, tmp_path):
    (await Recording.of(chat)).save(tmp_path / "recording.json")
    await assert_replays(agent, tmp_path / "recording.json")


@pytest.mark.parametrize(
    "answer", [None, {"approve": True}, {"approve": False}, {"approve": False, "by": "ana"}]
)
@pytest.mark.parametrize(
    "calls",
    [[REFUND], [call("ask_staff")], [call("get_time"), REFUND, call("get_time")]],
    ids=["approval", "question", "several calls"],
)
async def test_a_detached_call_replays(calls, answer, tmp_path):
    chat = await start_detached_chat(create_agent(calls, *["Fine."] * 3))
    if answer:
        (wait,) = await chat.pending()
        await chat.answer(wait.id, value="Yes.", **answer)
    await chat.send("Thanks.")
    await assert_export_replays(chat, create_agent(), tmp_path)


async def test_calls_that_are_approved_in_reverse_order_replay(tmp_path):
    calls = [REFUND, call("refund_order", order="A2")]
    chat = await start_detached_chat(create_agent(calls, "Not yet.", "Both are refunded."))
    for wait in reversed(await chat.pending()):
        await chat.answer(wait.id, approve=True)
    await assert_export_replays(chat, create_agent(), tmp_path)


async def test_a_call_that_is_approved_during_a_run_replays(tmp_path):
    async def approve_during_reply(request):
        (wait,) = await chat.pending()
        await chat.answer(wait.id, approve=True).accepted()
        return call("get_time")

    chat = await start_detached_chat(create_agent(REFUND, "No.", approve_during_reply, "Done."))
    await chat.send("And now?")
    await assert_export_replays(chat, create_agent(), tmp_path)


async def test_a_fork_that_cancelled_a_detached_call_replays(tmp_path):
    chat = await start_detached_chat(create_agent(REFUND, "Not yet.", "It was cancelled."))
    fork = await chat.fork()
    await fork.send("And now?")
    await assert_export_replays(fork, create_agent(), tmp_path)


async def test_a_detached_call_in_a_subagent_replays(tmp_path):
    @tool(requires_approval=True, approval_role="staff")
    def refund_order(order: str) -> str:
        """Refund an order."""
        return "Refunded."

    clerk_model = ScriptedModel(REFUND, "I refunded it.")
    clerk = Agent(model=clerk_model, name="clerk", description="Refunds.", tools=[refund_order])
    model = ScriptedModel(call("subagent", task="Refund A1."), "Not yet.", "It is refunded.")
    agent = Agent(model=model, tools=[SubAgents(clerk)])
    chat = await start_detached_chat(agent)
    (wait,) = await chat.pending()
    await chat.answer(wait.id, approve=True)
    await assert_export_replays(chat, agent, tmp_path)


async def test_a_removed_approval_of_a_detached_call_is_reported(tmp_path):
    chat = await start_detached_chat(create_agent(REFUND, "Not yet."))
    with pytest.raises(AssertionError, match="refund_order no longer asks for approval"):
        await assert_export_replays(chat, create_agent(approval_role=None), tmp_path)
