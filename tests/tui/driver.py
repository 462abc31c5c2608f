"""Operates the app through its user interface, with Textual's pilot."""

from contextlib import asynccontextmanager

from tests.waiting import wait_until
from viewfinder.tui import ChatApp, Composer

SCREEN_SIZE = (100, 32)
IDLE_KEY_HINT = "Ctrl+C quit"


class AppDriver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def screen_text(self):
        """The visible text."""
        update = self.app.screen._compositor.render_full_update(simplify=True)
        rows = update.strips[: self.app.size.height]
        return "\n".join("".join(strip.text for strip in row) for row in rows)

    async def submit_text(self, text):
        self.app.query_one(Composer).insert(text)
        await self.pilot.press("enter")

    async def wait_for_text(self, *texts):
        """Wait until all of `texts` are visible at once."""
        try:
            await wait_until(lambda: all(text in self.screen_text for text in texts))
        except TimeoutError:
            raise AssertionError(f"Expected {texts} on the screen:\n{self.screen_text}") from None

    async def wait_until_hidden(self, text):
        await wait_until(lambda: text not in self.screen_text)

    async def wait_for_final_text(self, text):
        """Wait until `text` is visible and the run has ended."""
        await self.wait_for_text(text, IDLE_KEY_HINT)


@asynccontextmanager
async def run_chat_app(agent, conversation=None, app_class=ChatApp):
    """Run the app headless, yield its `AppDriver`, and then close `agent`."""
    try:
        async with app_class(agent, conversation).run_test(size=SCREEN_SIZE) as pilot:
            yield AppDriver(pilot)
    finally:
        await agent.aclose()
