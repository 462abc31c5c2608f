"""A staff approval is neither lost nor delayed by steers, sub-agents, restarts or tick limits."""

import asyncio

import pytest

from tests.support import assert_valid_request
from tests.waiting import wait_forever, wait_until
from viewfinder import Agent, ToolContext, ToolError, tool
from viewfinder.kit import SubAgents
from viewfinder.testing import ScriptedModel, call

STAFF = {"approve": True, "by": "bo", "roles": ["staff"]}
CALLS_BY_MESSAGE = {
    "Refund 1.": [call("issue_refund", amount=1)],
    "Refund 2.": [call("issue_refund", amount=2)],
    "Refund twice.": [call("issue_refund", amount=1), call("issue_refund", amount=2)],
    "Delegate twice.": [call("subagent", task="Refund twice.")],
    "Spawn in parallel.": [
        call("spawn_clerk", task="Refund 1."),
        call("spawn_clerk", task="Refund 2."),
    ],
    "Spawn.": [call("spawn_clerk", task="Refund 1.")],
    "Spawn twice.": [call("spawn_clerk", task="Refund twice.")],
    "Look up.": [call("look_up_order")],
}


class Shop:
    """Every `chat` is from a new agent, so only the log is shared, as after a restart."""

    def __init__(self, store, approver=None):
        self.store = store
        self.approver = approver
        self.refunds = []
        self.requests = []
        self.on_refund = None
        self.on_lookup = None
        self.is_clerk_available = True

    @property
    def chat(self):
        @tool(approval_role="staff")
        async def issue_refund(amount: int) -> str:
            self.refunds.append(amount)
            if self.on_refund:
                await self.on_refund()
            return f"Refunded {amount}."

        @tool(concurrent=True)
        async def spawn_clerk(task: str, context: ToolContext) -> str:
            if not self.is_clerk_available:
                raise ToolError("The clerk is unavailable.")
            return (await context.spawn(clerk, task)).text

        async def look_up_order() -> str:
            await self.on_lookup()
            return "Shipped."

        clerk = Agent(name="clerk", tools=[issue_refund])
        tools = [issue_refund, spawn_clerk, look_up_order, SubAgents(clerk)]
        model = ScriptedModel(*[self.generate_reply] * 20)
        agent = Agent(model=model, tools=tools, store=self.store, approver=self.approver)
        return agent.conversation("c", owner="ada")

    def generate_reply(self, request):
        assert_valid_request(request)
        self.requests.append(request)
        text = request.messages[-1].text
        return CALLS_BY_MESSAGE.get(text, f"Re: {text}")

    async def open_waits(self, message, *, detach):
        assert (await self.chat.send(message)).status == "waiting"
        if detach:
            await self.chat.send("Any news?")
        return sorted(await self.chat.pending(), key=lambda wait: wait.arguments["amount"])


async def test_an_injected_message_does_not_skip_a_call_with_an_open_approval(store):
    shop = Shop(store)
    first, second = await shop.open_waits("Refund twice.", detach=False)
    await shop.chat.inject("The parcel has arrived.")
    assert (await shop.chat.answer(first.id, **STAFF)).pending == (second,)
    await shop.chat.answer(second.id, **STAFF)
    assert shop.refunds == [1, 2]
    assert "The parcel has arrived." in shop.requests[-1].text


async def test_detached_parallel_subagents_continue_independently(store):
    shop = Shop(store)
    first, second = await shop.open_waits("Spawn in parallel.", detach=True)
    await shop.chat.answer(second.id, **STAFF)
    assert shop.requests[-1].messages[-1].text.endswith("Refunded 2.")
    await shop.chat.answer(first.id, **STAFF)
    assert shop.refunds == [2, 1]


async def test_a_detached_call_that_waits_again_is_not_running_after_a_restart(store):
    shop = Shop(store)
    first, second = await shop.open_waits("Spawn twice.", detach=True)
    await shop.chat.answer(first.id, **STAFF)
    await shop.chat.send("And now?")
    await shop.chat.answer(second.id, **STAFF)
    assert shop.refunds == [1, 2]
    assert shop.requests[-1].messages[-1].text.endswith("Refunded 2.")


async def test_a_message_after_a_shutdown_keeps_the_approvals_of_a_running_subagent(store):
    shop = Shop(store)
    first, second = await shop.open_waits("Delegate twice.", detach=False)
    shop.on_refund = wait_forever
    chat = shop.chat
    run = chat.answer(first.id, **STAFF)
    await wait_until(lambda: shop.refunds)
    await chat.agent.aclose(grace=0)
    await asyncio.gather(run, return_exceptions=True)

    shop.on_refund = None
    assert (await shop.chat.send("Any news?")).text == "Re: Any news?"
    await shop.chat.answer(second.id, **STAFF)
    assert shop.refunds == [1, 2]
    assert shop.requests[-1].messages[-1].text.endswith("Refunded 2.")


@pytest.mark.parametrize("detach", [False, True])
async def test_the_approver_is_told_when_the_answer_does_not_reach_the_subagent(store, detach):
    shop = Shop(store)
    (wait,) = await shop.open_waits("Spawn.", detach=detach)
    shop.is_clerk_available = False
    result = await shop.chat.answer(wait.id, **STAFF)
    assert (result.status, result.reason, shop.refunds) == ("stopped", "not_run", [])
    assert result.call_error.startswith("Not run")


async def test_a_result_is_reported_although_the_run_reaches_max_ticks(store):
    shop = Shop(store)
    (wait,) = await shop.open_waits("Refund 1.", detach=True)
    chat = shop.chat
    shop.on_lookup = lambda: chat.answer(wait.id, **STAFF).accepted()
    assert (await chat.send("Look up.", max_ticks=1)).reason == "max_ticks"
    await chat.wait_for_idle()
    assert shop.requests[-1].messages[-1].text.endswith("Refunded 1.")


@pytest.mark.parametrize("ending", ["approval", "withdrawal", "shutdown"])
async def test_an_approver_in_the_process_outlives_a_message(store, ending):
    verdict = asyncio.Future()
    waits = []

    async def ask_staff(wait):
        waits.append(wait)
        return await verdict

    shop = Shop(store, approver=ask_staff)
    chat = shop.chat
    await chat.send("Refund 1.").accepted()
    await wait_until(lambda: waits)
    assert (await chat.send("Any news?")).text == "Re: Any news?"
    assert not verdict.cancelled()

    if ending == "approval":
        verdict.set_result(True)
        await wait_until(lambda: shop.requests[-1].messages[-1].text.endswith("Refunded 1."))
        await chat.wait_for_idle()
    elif ending == "withdrawal":
        await chat.answer(waits[0].id, approve=False, by="ada")
        await wait_until(verdict.cancelled)
    else:
        async with asyncio.timeout(30):
            await chat.agent.aclose(grace=3600)
        await wait_until(verdict.cancelled)
    assert shop.refunds == ([1] if ending == "approval" else [])
    assert len(await shop.chat.pending()) == (1 if ending == "shutdown" else 0)
