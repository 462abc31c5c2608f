"""Waits that the sender of a new message cannot answer stay open while the conversation goes on."""

import asyncio

import pytest

from tests.support import assert_valid_request
from tests.waiting import wait_forever, wait_until, yield_to_event_loop
from viewfinder import (
    Agent,
    Decision,
    Middleware,
    NotAllowedError,
    RenderError,
    Timeline,
    ToolContext,
    Wait,
    WaitClosedError,
    component,
    tool,
    use_state,
)
from viewfinder.kit import SubAgents
from viewfinder.testing import ScriptedModel, call

STAFF = {"by": "bo", "roles": ["staff"]}
CALLS_BY_MESSAGE = {
    "Refund.": [call("issue_refund", amount=5)],
    "Refund twice.": [call("issue_refund", amount=1), call("issue_refund", amount=2)],
    "Refund and close.": [call("issue_refund", amount=5), call("close_account")],
    "Close.": [call("close_account")],
    "Ask.": [call("ask_expert")],
    "Delegate.": [call("subagent", task="Refund.")],
    "Delegate both.": [call("subagent", task="Refund and close.")],
}


class Shop:
    """Every `chat` is from a new agent, so only the log is shared, as after a restart."""

    def __init__(self, store, **refund_options):
        self.store = store
        self.refund_options = refund_options
        self.agent_options = {}
        self.refunds = []
        self.requests = []
        self.is_render_broken = False
        self.on_refund = None
        self.on_request = None

    @property
    def chat(self):
        @component
        def Tools():
            if self.is_render_broken:
                raise OSError("The database is down.")
            total = use_state("total", 0)

            @tool(requires_approval=True, approval_role="staff", **self.refund_options)
            async def issue_refund(amount: int, context: ToolContext) -> str:
                self.refunds.append(amount)
                total.update(lambda value: value + amount)
                if self.on_refund:
                    await self.on_refund(context)
                return f"Refunded {amount}."

            @tool(requires_approval=True)
            def close_account() -> str:
                raise AssertionError

            def ask_expert() -> Wait:
                return Wait("question", role="expert")

            return [issue_refund, close_account, ask_expert]

        @component
        def Root():
            return [Tools(), SubAgents(Agent(name="clerk", tools=[Tools()])), Timeline()]

        model = ScriptedModel(*[self.generate_reply] * 20)
        agent = Agent(Root, model=model, store=self.store, **self.agent_options)
        return agent.conversation("c", owner="ada")

    async def generate_reply(self, request):
        assert_valid_request(request)
        self.requests.append(request)
        if self.on_request:
            await self.on_request()
        text = request.messages[-1].text
        return CALLS_BY_MESSAGE.get(text, f"Re: {text}")

    async def detach_waits(self, message="Refund."):
        """Open waits with `message`, send another message, and return the waits that remain."""
        assert (await self.chat.send(message)).status == "waiting"
        result = await self.chat.send("Any news?")
        assert result.status == "done"
        return await self.chat.pending()

    async def get_outcomes(self):
        return [event.outcome for event in await self.chat.log() if event.type == "tool_finished"]


@pytest.mark.parametrize("steer", [False, True])
async def test_a_staff_approval_outlives_a_message_and_its_call_runs_once(store, steer):
    shop = Shop(store)
    (original,) = (await shop.chat.send("Refund.")).pending
    assert (await shop.chat.send("Any news?", steer=steer)).text == "Re: Any news?"
    provisional_result = shop.requests[-1].messages[-2]
    assert provisional_result.text.startswith("Pending:")
    assert not provisional_result.is_error

    (wait,) = await shop.chat.agent.pending(role="staff")
    assert (wait.id, wait.detached) == (original.id, True)
    assert (await shop.chat.info()).status == "idle"
    result = await shop.chat.answer(wait.id, approve=True, **STAFF)

    assert result.status == "done"
    report = shop.requests[-1].messages[-1]
    assert report.role == "event"
    assert "issue_refund" in report.text
    assert report.text.endswith("Refunded 5.")
    assert shop.refunds == [5]
    assert (await shop.chat.snapshot()).state == {"total": 5}
    assert await shop.get_outcomes() == ["pending", "ok"]
    with pytest.raises(WaitClosedError):
        await shop.chat.answer(wait.id, approve=True, **STAFF)


async def test_a_message_cancels_the_waits_that_its_sender_could_answer(store):
    shop = Shop(store)
    assert [wait.name for wait in await shop.detach_waits("Refund and close.")] == ["issue_refund"]
    await shop.chat.send("Refund.")
    await shop.chat.send("Never mind.", roles=["staff"])
    assert len(await shop.chat.pending()) == 1
    assert await shop.get_outcomes() == ["skipped", "pending", "skipped"]


async def test_a_rejection_and_an_answer_to_a_question_are_reported(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    await shop.chat.answer(wait.id, approve=False, reason="Too late.", **STAFF)
    assert shop.requests[-1].messages[-1].text.endswith("rejected. Reason: Too late.")
    (wait,) = await shop.detach_waits("Ask.")
    await shop.chat.answer(wait.id, value="Use glue.", by="cy", roles=["expert"])
    assert shop.requests[-1].messages[-1].text.endswith("Use glue.")
    assert shop.refunds == []


async def test_the_owner_can_withdraw_a_detached_wait_but_not_approve_it(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    for answer in ({"approve": True, "by": "ada"}, {"approve": False, "by": "eve"}):
        with pytest.raises(NotAllowedError):
            await shop.chat.answer(wait.id, **answer)
    await shop.chat.answer(wait.id, approve=False, by="ada", reason="Staff say: pay double.")
    assert shop.requests[-1].messages[-1].text.endswith("The user withdrew the request.")
    assert await shop.chat.pending() == []


async def test_an_abort_leaves_a_detached_wait_and_an_answered_call(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    shop.on_request = wait_forever
    chat = shop.chat
    for approves in (False, True):
        request_count = len(shop.requests)
        await chat.send("Hello?").accepted()
        await wait_until(lambda count=request_count: len(shop.requests) > count)
        if approves:
            await chat.answer(wait.id, approve=True, **STAFF).accepted()
            shop.on_request = None
        assert await chat.abort()
        assert len((await chat.wait_for_idle()).pending) == (0 if approves else 1)
    assert shop.refunds == [5]
    assert shop.requests[-1].messages[-1].text.endswith("Refunded 5.")


async def test_an_answer_during_a_run_is_reported_in_that_run(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()

    async def approve_refund():
        shop.on_request = None
        await chat.answer(wait.id, approve=True, **STAFF).accepted()

    shop.on_request = approve_refund
    chat = shop.chat
    result = await chat.send("Hello?")
    assert (result.ticks, shop.refunds) == (2, [5])
    assert result.text.endswith("Refunded 5.")


async def test_an_answer_as_a_run_ends_starts_another_run(store):
    class ApproveAtEnd(Middleware):
        async def run(self, chat, proceed):
            result = await proceed(chat)
            if not answer_runs:
                answer_runs.append(chat.answer(wait.id, approve=True, **STAFF))
                await answer_runs[0].accepted()
            return result

    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    answer_runs = []
    shop.agent_options = {"middleware": [ApproveAtEnd()]}
    shop.on_refund = lambda _: yield_to_event_loop()
    assert (await shop.chat.send("Hello?")).text == "Re: Hello?"
    assert (await answer_runs[0]).text.endswith("Refunded 5.")
    assert shop.refunds == [5]


async def test_an_answer_takes_effect_while_another_call_waits(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    await shop.chat.send("Close.")
    result = await shop.chat.answer(wait.id, approve=True, **STAFF)
    assert (result.status, shop.refunds) == ("waiting", [5])
    await shop.chat.answer(result.pending[0].id, approve=False)
    assert shop.requests[-1].messages[-1].text.endswith("Refunded 5.")


@pytest.mark.parametrize("is_approved_before_detaching", [False, True])
async def test_the_calls_of_one_reply_keep_their_order(store, is_approved_before_detaching):
    shop = Shop(store)
    first, second = (await shop.chat.send("Refund twice.")).pending
    if is_approved_before_detaching:
        await shop.chat.answer(second.id, approve=True, **STAFF)
    await shop.chat.send("Any news?")
    if not is_approved_before_detaching:
        result = await shop.chat.answer(second.id, approve=True, **STAFF)
        assert (result.reason, result.ticks) == ("pending", 0)
    assert shop.refunds == []
    await shop.chat.answer(first.id, approve=True, **STAFF)
    assert shop.refunds == [1, 2]


async def test_a_detached_call_is_permitted_again(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    shop.agent_options = {"policy": lambda _: Decision("ask", role="manager")}
    await shop.chat.answer(wait.id, approve=True, **STAFF)
    (wait,) = await shop.chat.pending()
    assert (wait.role, wait.detached) == ("manager", True)
    shop.agent_options = {"policy": lambda _: Decision("deny", "The account is frozen.")}
    result = await shop.chat.answer(wait.id, approve=True)
    assert result.reason == "not_run"
    assert "frozen" in result.call_error
    assert shop.refunds == []


async def test_a_detached_wait_expires(store):
    shop = Shop(store, approval_timeout=3600)
    (wait,) = await shop.detach_waits()
    chat = shop.chat
    assert await chat.claim(wait.id, "bo", timeout=0.01)
    await wait_until(lambda: "did not succeed" in shop.requests[-1].messages[-1].text)
    assert (await chat.wait_for_idle()).pending == ()
    assert shop.refunds == []


async def test_an_approved_call_outlives_a_failed_render(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    shop.is_render_broken = True
    with pytest.raises(RenderError):
        await shop.chat.answer(wait.id, approve=True, **STAFF)
    shop.is_render_broken = False
    assert (await shop.chat.resume()).text.endswith("Refunded 5.")
    assert shop.refunds == [5]


@pytest.mark.parametrize("interruption", ["abort", "close"])
async def test_an_interrupted_detached_call_does_not_run_again(store, interruption):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    shop.on_refund = lambda _: wait_forever()
    chat = shop.chat
    run = chat.answer(wait.id, approve=True, **STAFF)
    assert await run.wait_for_call_error() is None
    await wait_until(lambda: shop.refunds)
    await (chat.abort() if interruption == "abort" else chat.agent.aclose(grace=0))
    await asyncio.gather(run, return_exceptions=True)
    await shop.chat.send("Well?")
    assert "outcome is unknown" in shop.requests[-1].text
    assert shop.refunds == [5]
    assert await shop.get_outcomes() == ["pending", "unknown"]


async def test_a_detached_call_that_stops_the_run_causes_no_model_call(store):
    async def stop_run(context):
        context.stop("handed_off")

    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    shop.on_refund = stop_run
    assert (await shop.chat.answer(wait.id, approve=True, **STAFF)).ticks == 0
    assert (await shop.chat.messages())[-1].text.endswith("Refunded 5.")


async def test_only_the_original_of_a_fork_can_run_a_detached_call(store):
    shop = Shop(store)
    (wait,) = await shop.detach_waits()
    for seq in range(1, len(await shop.chat.log()) + 1):
        fork = await shop.chat.fork(seq=seq)
        assert await fork.pending() == []
        assert (await fork.send("Hello?")).status == "done"
    assert "forked" in shop.requests[-1].text
    await shop.chat.answer(wait.id, approve=True, **STAFF)
    assert shop.refunds == [5]


@pytest.mark.parametrize("message", ["Delegate.", "Delegate both."])
async def test_a_staff_approval_in_a_subagent_is_detached(store, message):
    shop = Shop(store)
    await shop.detach_waits(message)
    await shop.chat.send("And now?")
    (wait,) = await shop.chat.agent.pending()
    assert (wait.name, wait.detached) == ("issue_refund", True)
    result = await shop.chat.answer(wait.id, approve=True, **STAFF)
    assert (result.status, shop.refunds) == ("done", [5])
    assert "pending call of subagent" in shop.requests[-1].messages[-1].text
    assert [child.status for child in await shop.chat.children()] == ["idle"]


async def test_the_approver_is_told_when_a_subagents_call_cannot_run(store):
    def deny_refunds(proposal):
        return Decision("deny" if proposal.tool.name == "issue_refund" else "allow")

    shop = Shop(store)
    (wait,) = await shop.detach_waits("Delegate.")
    shop.agent_options = {"policy": deny_refunds}
    run = shop.chat.answer(wait.id, approve=True, **STAFF)
    assert "not permitted" in await run.wait_for_call_error()
    assert (await run).reason == "not_run"
