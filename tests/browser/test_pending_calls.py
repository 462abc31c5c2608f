"""A detached wait in the widget: the call is pending while the chat continues."""

import pytest
from playwright.async_api import expect

from tests.gateway.fixtures import cancel_debt
from viewfinder.testing import call

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def start_pending_call(site, *later_steps, **options):
    steps = [call("cancel_debt", amount=90), "It is with our staff.", *later_steps]
    tab = await site.start_chat(*steps, tools=[cancel_debt], **options)
    await tab.send_message("Cancel my debt.")
    await tab.wait_for_text("Waiting for an answer from someone else")
    await tab.send_message("Any news?")
    await tab.wait_for_text("It is with our staff.")
    return tab


async def assert_pending(tab):
    await expect(tab.page.locator(".vf-step")).to_have_text(["Cancel debt · Pending"])
    await expect(tab.get_button("Withdraw")).to_be_enabled()
    await expect(tab.status).to_be_empty()
    await tab.wait_until_idle()


async def assert_state_matches_the_gateway(tab):
    """Assert that the browser's reducer and the gateway's transcript computed the same state."""
    state = await tab.page.evaluate("chat.client.state")
    path = f"/conversations/{state['id']}"
    view = await tab.page.evaluate("path => chat.client.http.request('GET', path)", path)
    for name in ("status", "messages", "pending"):
        assert state[name] == view[name]


async def test_a_call_stays_pending_through_stop_and_reload_until_staff_approve(site):
    tab = await start_pending_call(site, share_tools=True)
    await assert_pending(tab)
    await assert_state_matches_the_gateway(tab)
    await tab.assert_accessible()

    site.model.add_streamed_reply()("Once upon")
    await tab.send_message("Tell me a story.")
    await tab.wait_for_text("Once upon")
    await tab.get_button("Stop").click()
    await assert_pending(tab)
    await tab.page.reload()
    await assert_pending(tab)

    site.model.add("Your debt is cancelled.")
    (wait,) = await site.agent.pending(role="staff")
    chat = site.agent.conversation(wait.conversation)
    await chat.answer(wait.id, approve=True, arguments={"amount": 50}, by="sam", roles=["staff"])
    await tab.wait_for_text("Your debt is cancelled.")
    await tab.wait_until_idle()
    await expect(tab.page.locator(".vf-step")).to_have_attribute("data-status", "ok")
    await expect(tab.get_button("Withdraw")).to_be_hidden()
    await assert_state_matches_the_gateway(tab)


async def test_the_owner_withdraws_a_pending_call(site):
    tab = await start_pending_call(site, "I have withdrawn it.")
    await tab.get_button("Withdraw").press("Enter")
    await tab.wait_for_text("I have withdrawn it.")
    await expect(tab.page.locator(".vf-step")).to_have_text(["Cancel debt · Declined"])
    await expect(tab.message_input).to_be_focused()
    assert "The user withdrew the request." in site.model.requests[-1].text
    assert await site.agent.pending() == []
