"""Detached waits in the full-screen app and in the plain line mode."""

import io

from tests.gateway.fixtures import cancel_debt
from tests.tui.conftest import run_chat_app_through_gateway
from tests.tui.driver import run_chat_app
from viewfinder import Agent
from viewfinder.stores import MemoryStore
from viewfinder.testing import ScriptedModel, call
from viewfinder.tui import Lines


def create_agent(*later_steps):
    model = ScriptedModel(call("cancel_debt", amount=90), "It is with our staff.", *later_steps)
    return Agent(model=model, tools=[cancel_debt], store=MemoryStore())


async def test_a_customer_continues_while_staff_approve():
    agent = create_agent("It is cancelled.")
    async with run_chat_app_through_gateway(agent) as driver:
        await driver.submit_text("Cancel my debt.")
        await driver.wait_for_text("? cancel_debt", "Waiting")
        await driver.submit_text("Any news?")
        await driver.wait_for_final_text("It is with our staff.")
        await driver.wait_for_text("cancel_debt(amount=90) is pending: it waits for staff.")
        (wait,) = await agent.pending()
        await agent.conversation(wait.conversation).answer(wait.id, approve=True)
        await driver.wait_for_text("✓ cancel_debt", "Cancelled 90.", "It is cancelled.")
        assert "pending" not in driver.screen_text.lower()


async def test_a_line_is_a_message_and_not_an_answer_to_a_detached_wait():
    agent = create_agent("Yes what?")
    chat = agent.conversation()
    await chat.send("Cancel my debt.")
    await chat.send("Any news?")
    async with run_chat_app(agent, chat) as driver:
        await driver.wait_for_text("… cancel_debt", "Pending")
        await driver.submit_text("yes")
        await driver.wait_for_final_text("Yes what?")
        assert len(await chat.pending()) == 1


async def test_line_mode_lists_a_detached_wait_and_never_approves_it(capsys):
    async with create_agent() as agent:
        chat = agent.conversation()
        await chat.send("Cancel my debt.")
        lines = Lines(io.StringIO(), interactive=False)
        result = await lines.follow(chat.send("Any news?"))
        result = await lines.resolve_waits(chat, result, approve_all=True)
        assert (result.status, len(await chat.pending())) == ("done", 1)
    assert capsys.readouterr().err == "… cancel_debt(amount=90) is pending: it waits for staff.\n"
