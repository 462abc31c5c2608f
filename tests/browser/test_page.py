"""The agent operates a page: from the model's call to the handler, and back."""

import re

import pytest
from playwright.async_api import expect

from tests.waiting import wait_until
from viewfinder import Agent
from viewfinder.stores import MemoryStore
from viewfinder.testing import call

# Lazy, because importing the example configures Django for the whole process.
lazy from examples.django_page.site import create_app  # isort: skip

pytestmark = pytest.mark.asyncio(loop_scope="module")

# The count is in `localStorage`, so that it includes every tab and page load.
ACTIONS_SCRIPT = """
const recordCall = () => (localStorage.callCount = Number(localStorage.callCount ?? 0) + 1);
chat.page.action({name: "pay", description: "Pay.", handler: recordCall});
chat.page.action({name: "wipe", description: "Wipe.", requiresApproval: true, handler: recordCall});
chat.page.action({name: "hang", description: "Hang.", timeoutMs: 5000,
                  handler: () => new Promise(recordCall)});
chat.page.action({name: "crash", handler() { throw new Error("No disk."); }});
chat.page.action({name: "dump", description: "Dump.", handler: () => "x".repeat(1e6)});
"""


async def get_call_count(tab):
    return int(await tab.page.evaluate("localStorage.callCount ?? 0"))


async def test_a_call_runs_only_in_the_tab_that_sent_the_message(site):
    tab = await site.start_chat("Hello.", call("pay"), "Paid.", script=ACTIONS_SCRIPT)
    await tab.send_message("Hi.")
    await tab.wait_for_text("Hello.")
    other_tab = await site.open_tab("/as/ana", same_browser_as=tab)
    bob_tab = await site.open_tab("/as/bob")
    await other_tab.wait_for_text("Hello.")
    await tab.page.evaluate("chat.client.on('action:invoke', () => (window.invoked = true)); 0")
    await other_tab.send_message("Pay.")
    await tab.wait_for_text("Paid.")
    await other_tab.wait_for_text("Paid.")
    assert await get_call_count(other_tab) == 1
    assert await get_call_count(bob_tab) == 0
    assert await tab.page.evaluate("window.invoked") is None


async def test_a_page_action_is_approved_after_a_reload_and_runs_once(site):
    tab = await site.start_chat(call("wipe"), "Wiped.", script=ACTIONS_SCRIPT)
    await tab.send_message("Wipe it.")
    await expect(tab.get_button("Approve")).to_be_visible()
    await tab.page.reload()
    await expect(tab.get_button("Approve")).to_be_visible()
    assert await get_call_count(tab) == 0
    await tab.get_button("Approve").click()
    await tab.wait_for_text("Wiped.")
    await tab.page.reload()
    await tab.wait_for_text("Wiped.")
    assert await get_call_count(tab) == 1


async def test_an_approval_policy_shows_a_confirmation_in_the_widget(site):
    script = ACTIONS_SCRIPT + "chat.configure({approvalPolicy: ({name}) => name === 'pay'})"
    tab = await site.start_chat(call("pay"), call("pay"), "Paid.", script=script)
    await tab.send_message("Pay.")
    await tab.get_button("Reject").click()
    await site.wait_for_model_requests(2)
    await tab.get_button("Approve").click()
    await tab.wait_for_text("Paid.")
    assert await get_call_count(tab) == 1


@pytest.mark.parametrize("interruption", ["reload", "close"])
async def test_an_interrupted_call_is_not_run_again(site, interruption):
    tab = await site.start_chat(call("hang"), "I cannot tell.", script=ACTIONS_SCRIPT)
    await tab.send_message("Go.")
    await expect(tab.status).to_have_text("Hang")
    await wait_until(lambda: get_call_count(tab))
    other_tab = await site.open_tab("/as/ana", same_browser_as=tab)
    await getattr(tab.page, interruption)()
    await other_tab.wait_for_text("I cannot tell.")
    await expect(other_tab.page.locator(".vf-step")).to_contain_text("Hang · ")
    assert re.search("unknown|may have had its effect", site.model.get_tool_results()[0])
    assert await get_call_count(other_tab) == 1


async def test_stop_aborts_a_call_that_hangs(site):
    tab = await site.start_chat(call("hang"), script=ACTIONS_SCRIPT)
    await tab.send_message("Go.")
    await wait_until(lambda: get_call_count(tab))
    await tab.get_button("Stop").click()
    await tab.wait_until_idle()
    await expect(tab.alert).to_be_empty()
    assert len(site.model.requests) == 1


async def test_a_handler_error_is_reported_and_a_large_result_is_truncated(site):
    tab = await site.start_chat([call("crash"), call("dump")], "Oh.", script=ACTIONS_SCRIPT)
    await tab.send_message("Go.")
    await tab.wait_for_text("Oh.")
    await tab.wait_for_text("Crash · Failed")
    error_result, large_result = site.model.get_tool_results()
    assert "No disk." in error_result
    assert "truncated" in large_result
    assert len(large_result) < 3000


async def test_an_oversized_manifest_shows_an_alert_and_the_chat_continues(site):
    script = ACTIONS_SCRIPT + "chat.page.context({name: 'rows', data: 'x'.repeat(300000)})"
    tab = await site.start_chat("Still here.", script=script)
    await tab.send_message("Hi.")
    await tab.wait_for_text("Still here.")
    await expect(tab.alert).to_contain_text("cannot use this page")
    assert not site.model.requests[0].tools


async def test_a_conditional_form_submits_once(site):
    script = """chat.page.form({
      name: "lead",
      schema: {type: "object", required: ["kind"], properties: {
        kind: {type: "string", enum: ["person", "company"]},
        vat: {type: "string", requiredWhen: {property: "kind", value: "company"}},
      }},
      submit: () => (localStorage.callCount = Number(localStorage.callCount ?? 0) + 1),
    })"""
    tab = await site.start_chat(
        call("update_lead", kind="company"), "Your VAT number?", script=script
    )
    await tab.send_message("We are a company.")
    await tab.wait_for_text("Your VAT number?")
    assert '"missing":["vat"]' in site.model.get_tool_results()[-1]
    assert await get_call_count(tab) == 0
    for reply in ("Sent.", "Sent already."):
        await tab.page.reload()
        site.model.add(call("update_lead", vat="DE1"), reply)
        await tab.send_message("It is DE1.")
        await tab.wait_for_text(reply)
        assert await get_call_count(tab) == 1


async def test_navigation_continues_across_a_full_page_load(site):
    script = """
      chat.page.navigation((path) => location.assign(path), [{name: "b", path: "/as/ana?b"}]);
      if (location.search) chat.page.action({name: "only_here", handler: () => "Arrived."});
    """
    steps = call("navigate", page="b"), call("only_here"), "All done."
    tab = await site.start_chat(*steps, script=script)
    await tab.send_message("Go there.")
    await tab.wait_for_text("All done.")
    assert site.model.get_tool_results()[-1] == "Arrived."


async def test_the_django_example_keeps_a_conversation_per_session(site):
    site.model.add("From ten to two.")
    await site.serve_app(create_app(Agent(model=site.model, store=MemoryStore())))
    tab = await site.open_tab("/")
    await tab.get_button("Open chat").click()
    await expect(tab.message_input).to_be_focused()
    await tab.get_button("When are you open on Saturday?").click()
    await tab.wait_for_text("From ten to two.")
    await tab.page.reload()
    await tab.wait_for_text("From ten to two.")
    await tab.assert_accessible()
    await tab.message_input.press("Escape")
    await expect(tab.get_button("Open chat")).to_be_focused()

    other_session_tab = await site.open_tab("/")
    await other_session_tab.get_button("Open chat").click()
    listing = await other_session_tab.page.evaluate(
        "document.querySelector('viewfinder-chat').client.list()"
    )
    assert listing["conversations"] == []
