"""The inspector's page for a conversation with a detached call."""

from playwright.async_api import expect

from tests.gateway.fixtures import cancel_debt
from viewfinder import Agent
from viewfinder.testing import ScriptedModel, call


async def test_a_detached_call_is_drawn_with_the_tick_that_requested_it(page, server_factory):
    model = ScriptedModel(call("cancel_debt", amount=90), "Not yet.", "It is cancelled.")
    async with Agent(model=model, tools=[cancel_debt]) as agent:
        chat = agent.conversation()
        (wait,) = (await chat.send("Cancel my debt.")).pending
        await chat.send("Any news?")
        await chat.answer(wait.id, approve=True)
        await page.goto(await server_factory(agent))
        await page.get_by_role("link", name="Cancel my debt.").click()
        await expect(page.locator(".columns")).to_have_attribute("data-tick", "3")
        await page.keyboard.press("Home")
        await expect(page.locator(".span .title")).to_have_text(
            ["scripted", "approval: cancel_debt", "cancel_debt"]
        )
        await expect(page.locator(".waiting", has_text="pending")).to_be_visible()
        await expect(page.locator(".failed")).to_have_count(0)
