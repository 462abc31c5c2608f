"""Approvals, questions, policies and the expiry of waits."""

import asyncio

import pytest

from tests.support import assert_valid_request, create_root, create_scripted_chat, get_tool_results
from tests.waiting import wait_forever, wait_until
from viewfinder import (
    Agent,
    Answer,
    Decision,
    NotAllowedError,
    RunError,
    ToolContext,
    UsageError,
    Wait,
    WaitClosedError,
    on_tick_start,
    tool,
    use_state,
)
from viewfinder.testing import ScriptedModel, call


class Shop:
    """An agent with the tool `issue_refund`, which needs approval, and one that does not."""

    def __init__(self, store, *steps, agent_options=None, **refund_options):
        self.refunds = []
        self.counter = 0

        @tool(requires_approval=True, **refund_options)
        def issue_refund(amount: int) -> str:
            self.refunds.append(amount)
            return f"Refunded {amount}."

        def increment_counter() -> int:
            self.counter += 1
            return self.counter

        self.model = ScriptedModel(*steps)
        self.agent_options = {
            "model": self.model,
            "tools": [issue_refund, increment_counter],
            "store": store,
            **(agent_options or {}),
        }

    @property
    def chat(self):
        """The conversation, from a new agent each time, so that only the log is shared."""
        return Agent(**self.agent_options).conversation("c", owner="ada")

    async def request_refund(self):
        """Send a message, and return the waits that its run opened."""
        result = await self.chat.send("Refund me.")
        assert result.status == "waiting"
        return result.pending


async def test_an_approved_call_and_its_sibling_each_execute_once(store):
    shop = Shop(
        store, [call("increment_counter"), call("issue_refund", amount=5)], "Done.", "More."
    )
    (wait,) = await shop.request_refund()
    assert (wait.name, wait.arguments, shop.refunds) == ("issue_refund", {"amount": 5}, [])
    assert (await shop.chat.resume()).pending == (wait,)
    assert (await shop.chat.answer(wait.id, approve=True, by="ada")).text == "Done."
    with pytest.raises(WaitClosedError, match="no open wait"):
        await shop.chat.answer(wait.id, approve=True)
    await shop.chat.send("Thanks.")
    assert (shop.refunds, shop.counter) == ([5], 1)
    assert_valid_request(shop.model.requests[-1])
    permits = [event.permit for event in await shop.chat.log() if event.type == "tool_started"]
    assert permits == [None, "approved by ada"]


async def test_calls_execute_in_order_when_answered_in_reverse(store):
    shop = Shop(store, [call("issue_refund", amount=amount) for amount in (1, 2, 3)], "Done.")
    first, second, third = await shop.request_refund()
    assert len((await shop.chat.answer(third.id, approve=True)).pending) == 2
    await shop.chat.answer(second.id, approve=False, reason="Too much.")
    assert shop.refunds == []
    await shop.chat.answer(first.id, approve=True, arguments={"amount": 9})
    assert shop.refunds == [9, 3]
    assert "rejected. Reason: Too much." in (await get_tool_results(shop.chat))[1]


async def test_edited_arguments_are_validated_and_reported_to_the_model(store):
    shop = Shop(store, [call("issue_refund", amount=1)] * 2, "Done.")
    first, second = await shop.request_refund()
    await shop.chat.answer(first.id, approve=True, arguments={"amount": "lots"})
    await shop.chat.answer(second.id, approve=True, arguments={"amount": 2})
    invalid, edited = await get_tool_results(shop.chat)
    assert "Invalid arguments" in invalid
    assert '{"amount":2}' in edited
    assert shop.refunds == [2]


async def test_edited_arguments_are_checked_against_the_policy_again():
    def require_staff_above_100(proposal):
        return Decision("ask", role="staff" if proposal.arguments["amount"] > 100 else None)

    shop = Shop(
        Agent().store,
        call("issue_refund", amount=1),
        agent_options={"policy": require_staff_above_100},
    )
    (wait,) = await shop.request_refund()
    result = await shop.chat.answer(wait.id, approve=True, arguments={"amount": 999}, by="ada")
    assert [(wait.role, wait.arguments) for wait in result.pending] == [("staff", {"amount": 999})]
    assert shop.refunds == []


async def test_a_remembered_approval_applies_to_later_calls(store):
    shop = Shop(store, call("issue_refund", amount=1), call("issue_refund", amount=2), "Done.")
    (wait,) = await shop.request_refund()
    assert (await shop.chat.answer(wait.id, approve=True, remember=True)).status == "done"
    assert shop.refunds == [1, 2]


async def test_a_wait_with_a_role_is_listed_for_and_answered_by_only_that_role(store):
    shop = Shop(store, call("issue_refund", amount=1), "Done.", approval_role="staff")
    (wait,) = await shop.request_refund()
    assert await shop.chat.agent.pending(role="staff") == [wait]
    assert await shop.chat.agent.pending(role="admin") == []
    with pytest.raises(NotAllowedError, match="role 'staff'"):
        await shop.chat.answer(wait.id, approve=True, by="ada")
    with pytest.raises(UsageError, match="approve=True or approve=False"):
        await shop.chat.answer(wait.id, approve="no")
    await shop.chat.answer(wait.id, approve=True, by="bo", roles=["staff"])
    assert await shop.chat.agent.pending() == []


async def test_another_user_cannot_answer_for_the_owner(store):
    shop = Shop(store, call("issue_refund", amount=1))
    (wait,) = await shop.request_refund()
    with pytest.raises(NotAllowedError, match="owner"):
        await shop.chat.answer(wait.id, approve=True, by="eve", roles=["staff"])


async def test_a_wait_expires_after_its_timeout(store):
    shop = Shop(store, call("issue_refund", amount=1), "Too late.", approval_timeout=0.5)
    chat = shop.chat
    (wait,) = (await chat.send("Refund me.")).pending
    await wait_until(lambda: get_tool_results(chat))
    await chat.wait_for_idle()
    assert "expired" in (await get_tool_results(chat))[0]
    with pytest.raises(WaitClosedError):
        await chat.answer(wait.id, approve=True)
    assert shop.refunds == []


async def test_a_send_cancels_open_waits_and_continues(store):
    shop = Shop(store, call("issue_refund", amount=1), "As you wish.")
    (wait,) = await shop.request_refund()
    assert (await shop.chat.send("Never mind.")).text == "As you wish."
    assert_valid_request(shop.model.requests[1])
    assert shop.model.requests[1].messages[-2].is_error
    with pytest.raises(WaitClosedError):
        await shop.chat.answer(wait.id, approve=True)


async def test_a_waiting_run_can_be_aborted(store):
    shop = Shop(store, call("issue_refund", amount=1))
    await shop.request_refund()
    assert await shop.chat.abort()
    info = await shop.chat.info()
    assert (info.status, info.pending) == ("idle", ())


@pytest.mark.parametrize(
    ("approver", "expected_refunds"),
    [
        (lambda wait: True, [1]),
        (lambda wait: Answer(arguments={"amount": 2}), [2]),
        (lambda wait: False, []),
        (lambda wait: "yes", []),
        (lambda wait: 1 / 0, []),
    ],
)
async def test_an_approver_answers_in_process_and_fails_closed(approver, expected_refunds):
    shop = Shop(None, call("issue_refund", amount=1), "Done.", agent_options={"approver": approver})
    assert await shop.chat.agent.task("Refund me.") == "Done."
    assert shop.refunds == expected_refunds


@pytest.mark.parametrize(
    "policy", [lambda proposal: None, lambda proposal: 1 / 0, lambda proposal: Decision("sure")]
)
async def test_a_policy_that_raises_or_returns_an_invalid_value_denies(policy):
    shop = Shop(None, call("increment_counter"), "Done.", agent_options={"policy": policy})
    await shop.chat.send("Count.")
    assert shop.counter == 0
    assert "not permitted" in shop.model.requests[1].text


async def test_a_task_that_opens_a_wait_raises_an_error_that_names_the_fix():
    shop = Shop(None, call("issue_refund", amount=1))
    with pytest.raises(RunError, match=r"waiting for an answer about issue_refund.*approver="):
        await shop.chat.agent.task("Refund me.")


async def test_an_approval_outlives_a_new_description_and_an_optional_parameter(store):
    @tool(requires_approval=True)
    def issue_refund(amount: int, currency: str = "EUR") -> str:
        """Refund an order."""
        return f"Refunded {amount} {currency}."

    shop = Shop(store, call("issue_refund", amount=1), "OK.")
    (wait,) = await shop.request_refund()
    shop.agent_options["tools"] = [issue_refund]
    result = await shop.chat.answer(wait.id, approve=True)
    assert (result.status, result.call_error) == ("done", None)
    assert await get_tool_results(shop.chat) == ["Refunded 1 EUR."]


@pytest.mark.parametrize("expected_text", ["currency", "no longer available", "not permitted"])
async def test_the_approver_is_told_when_an_approved_call_cannot_run(store, expected_text):
    @tool(requires_approval=True)
    def issue_refund(amount: int, currency: str) -> None:
        raise AssertionError

    shop = Shop(store, call("issue_refund", amount=1), "OK.")
    (wait,) = await shop.request_refund()
    shop.agent_options |= {
        "currency": {"tools": [issue_refund]},
        "no longer available": {"tools": []},
        "not permitted": {"policy": lambda _: Decision("deny")},
    }[expected_text]
    run = shop.chat.answer(wait.id, approve=True)
    assert expected_text in await run.wait_for_call_error()
    result = await run
    assert (result.status, result.reason) == ("stopped", "not_run")
    assert expected_text in result.call_error
    assert expected_text in (await get_tool_results(shop.chat))[-1]
    assert shop.refunds == []


async def test_resuming_does_not_repeat_on_tick_start():
    started_ticks = []

    def GuardedAction():
        on_tick_start(lambda tick: started_ticks.append(tick.number))
        return tool(lambda: "OK", name="act", requires_approval=True)

    chat, _ = create_scripted_chat(create_root(GuardedAction), call("act"), "Done.")
    await chat.answer((await chat.send("Go.")).pending[0].id, approve=True)
    assert started_ticks == [1, 2]


async def test_an_answer_becomes_the_result_or_is_passed_to_a_rerun(store):
    def Questionnaire():
        name = use_state("name", "")

        def ask_colour() -> Wait:
            return Wait(data={"text": "Which colour?"})

        def sign_form(context: ToolContext) -> Wait | str:
            if context.answer is None:
                return Wait("form", rerun=True)
            name.set(context.answer.value)
            return "Signed."

        return [ask_colour, sign_form]

    chat, _ = create_scripted_chat(
        create_root(Questionnaire), [call("ask_colour"), call("sign_form")], "Done.", store=store
    )
    (wait,) = (await chat.send("Go.")).pending
    assert (wait.kind, wait.data) == ("question", {"text": "Which colour?"})
    (wait,) = (await chat.answer(wait.id, value="red")).pending
    await chat.answer(wait.id, value="Ada")
    assert await get_tool_results(chat) == ["red", "Signed."]
    assert (await chat.snapshot()).state == {"name": "Ada"}


async def test_a_wait_is_claimed_once_and_then_expires_as_unknown(store):
    def click_button() -> Wait:
        return Wait("browser")

    chat, _ = create_scripted_chat(
        None, call("click_button"), "OK.", tools=[click_button], store=store
    )
    (wait,) = (await chat.send("Go.")).pending
    other = Agent(store=store, model=chat.agent.model).conversation(chat.id)
    claims = await asyncio.gather(
        *(handle.claim(wait.id, "tab", timeout=0.2) for handle in (chat, other))
    )
    assert sorted(claims) == [False, True]
    await wait_until(lambda: get_tool_results(chat))
    assert "outcome is unknown" in (await get_tool_results(chat))[0]
    await chat.wait_for_idle()


async def test_an_approval_survives_a_failure_to_resume(store):
    deps_errors = [None, ConnectionError("down"), None]

    def create_deps(info):
        if error := deps_errors.pop(0):
            raise error

    shop = Shop(store, call("issue_refund", amount=1), "Done.", agent_options={"deps": create_deps})
    (wait,) = await shop.request_refund()
    with pytest.raises(ConnectionError):
        await shop.chat.answer(wait.id, approve=True)
    assert (await shop.chat.resume()).text == "Done."
    assert shop.refunds == [1]


@pytest.mark.parametrize("method", ["send", "answer"])
async def test_a_send_or_an_answer_preempts_a_blocked_approver(method):
    async def block_approval(wait):
        await wait_forever()

    shop = Shop(
        None,
        call("issue_refund", amount=1),
        "Not refunded.",
        agent_options={"approver": block_approval},
    )
    chat = shop.chat
    chat.send("Refund me.")
    await wait_until(chat.pending)
    (wait,) = await chat.pending()
    run = chat.send("No, don't.") if method == "send" else chat.answer(wait.id, approve=False)
    assert ((await run).text, shop.refunds) == ("Not refunded.", [])


async def test_the_approval_role_can_depend_on_the_conversation():
    shop = Shop(
        None,
        *[call("issue_refund", amount=1), "OK."] * 2,
        approval_role=lambda conversation: f"staff:{conversation.props['shop']}",
    )
    agent = shop.chat.agent
    chat = agent.conversation(props={"shop": "north"})
    (wait,) = (await chat.send("Refund me.")).pending
    with pytest.raises(NotAllowedError):
        await chat.answer(wait.id, approve=True, by="eve", roles=["staff", "staff:south"])
    await chat.answer(wait.id, approve=True, by="bo", roles=["staff:north"])
    assert (await agent.conversation().send("I have no shop.")).status == "done"
    assert shop.refunds == [1]
