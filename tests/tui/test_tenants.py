"""The app keeps to the tenant of the conversation that it was opened with."""

from tests.tui.driver import run_chat_app
from viewfinder import Agent
from viewfinder.testing import ScriptedModel


async def test_new_and_listed_conversations_have_the_same_tenant():
    agent = Agent(model=ScriptedModel("Hello.", "Noted."))
    await agent.conversation(tenant="south").send("Another shop")
    async with run_chat_app(agent, agent.conversation(tenant="north")) as driver:
        await driver.pilot.press("ctrl+n")
        await driver.submit_text("This shop")
        await driver.wait_for_final_text("Noted.")
        await driver.pilot.press("ctrl+r")
        await driver.wait_for_text("Resume a conversation")
        assert "Another shop" not in driver.screen_text
        assert [info.title for info in await agent.conversations(tenant="north")] == ["This shop"]
