"""A real gateway, a plain page that shows the widget under a strict CSP, and tabs that open it."""

import asyncio
from pathlib import Path

from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from tests.gateway.serving import AUTH, serve_app
from tests.waiting import wait_until
from viewfinder import Agent
from viewfinder.events import TextDelta
from viewfinder.gateway import Gateway
from viewfinder.stores import MemoryStore
from viewfinder.testing import ScriptedModel

AXE_PATH = Path(__file__).parents[2] / "web/node_modules/axe-core/axe.min.js"
CSP = "default-src 'self'; img-src * blob: data:; require-trusted-types-for 'script'"
PAGE_TEMPLATE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Test</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,"><script src="/assistant/viewfinder.js"></script>
<main><viewfinder-chat files feedback history token="{user}"></viewfinder-chat></main>
<script src="/page.js"></script>"""


def authenticate_by_cookie(request):
    return request.cookies.get("user")


class StreamingModel(ScriptedModel):
    """A scripted model whose replies a test can also stream, one chunk at a time."""

    def add_streamed_reply(self):
        """Add a reply, and return a function that emits one chunk of it. None ends the reply."""
        chunks = asyncio.Queue()

        async def stream_reply(request):
            text = ""
            while (chunk := await chunks.get()) is not None:
                self._emit_event(TextDelta(chunk))
                text += chunk
            # `ScriptedModel` would stream the returned text a second time.
            self._emit_event = lambda event: None
            return text

        self.add(stream_reply)
        return chunks.put_nowait

    async def complete(self, request, emit):
        self._emit_event = emit
        return await super().complete(request, lambda event: self._emit_event(event))

    def get_tool_results(self):
        """Return the text of each tool result in the last request."""
        return [message.text for message in self.requests[-1].messages if message.role == "tool"]


class Site:
    """A loopback server and its browser tabs. `stack` closes them."""

    def __init__(self, chromium, stack):
        self.chromium = chromium
        self.stack = stack
        self.model = StreamingModel()
        self.browser_errors = []

    async def serve_app(self, app):
        self.url = await self.stack.enter_async_context(serve_app(app))

    async def start_chat(
        self, *steps, script="", tools=(), auth=AUTH, path="/as/ana", **gateway_options
    ):
        """Serve the widget for a model that replies with `steps`, and return a tab of user ana.

        The page runs `script`, in which `chat` is the `<viewfinder-chat>` element. With the `path`
        "/", the element has no token.
        """
        self.model.add(*steps)
        self.agent = await self.stack.enter_async_context(
            Agent(model=self.model, tools=tools, store=MemoryStore())
        )
        gateway = Gateway({"test": self.agent}, auth=auth, **gateway_options)
        page_script = f"const chat = document.querySelector('viewfinder-chat'); {script}"

        async def render_page(request):
            html = PAGE_TEMPLATE.format(user=request.path_params.get("user", ""))
            return HTMLResponse(html, headers={"content-security-policy": CSP})

        routes = [
            Mount("/assistant", gateway),
            Route("/page.js", Response(page_script, media_type="text/javascript")),
            Route("/as/{user}", render_page),
            Route("/", render_page),
        ]
        await self.serve_app(Starlette(routes=routes, lifespan=gateway.lifespan))
        return await self.open_tab(path)

    async def open_tab(self, path, *, same_browser_as=None, **context_options):
        """Open `path` in a new browser context, or in that of the tab `same_browser_as`."""
        if same_browser_as:
            context = same_browser_as.page.context
        else:
            context = await self.chromium.new_context(**context_options)
        self.stack.push_async_callback(context.close)
        page = await context.new_page()
        page.on("pageerror", lambda error: self.browser_errors.append(str(error)))
        page.on("console", self._record_csp_violation)
        await page.goto(self.url + path)
        return Tab(page)

    async def set_user_cookie(self, tab, user):
        await tab.page.context.add_cookies([{"name": "user", "value": user, "url": str(self.url)}])

    async def wait_for_model_requests(self, count):
        await wait_until(lambda: len(self.model.requests) >= count)

    def _record_csp_violation(self, console_message):
        if "Policy" in console_message.text:
            self.browser_errors.append(console_message.text)


class Tab:
    """The widget's locators and user actions in one Playwright `page`."""

    def __init__(self, page):
        self.page = page
        self.message_input = page.get_by_role("textbox", name="Message")
        self.log = page.get_by_role("log")
        self.alert = page.locator(".vf-footer").get_by_role("alert")
        self.status = page.locator(".vf-status")
        self.replies = page.locator(".vf-assistant > .vf-markdown")
        self.user_messages = page.locator(".vf-bubble")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def send_message(self, text):
        await self.message_input.fill(text)
        await self.message_input.press("Enter")

    async def type_draft(self, text):
        """Type `text` without sending it, and wait until the tab has stored it."""
        await self.message_input.fill(text)
        is_stored = "text => Object.values(sessionStorage).some((value) => value.includes(text))"
        await self.page.wait_for_function(is_stored, arg=text)

    async def wait_for_text(self, text):
        await expect(self.log).to_contain_text(text)

    async def wait_until_idle(self):
        await expect(self.get_button("Stop")).to_be_hidden()

    async def assert_accessible(self):
        """Assert that axe finds no serious or critical violation."""
        await self.page.evaluate(AXE_PATH.read_text(encoding="utf-8"))
        report = await self.page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")
        serious_violations = [
            (violation["id"], violation["nodes"][0]["html"])
            for violation in report["violations"]
            if violation["impact"] in ("serious", "critical")
        ]
        assert serious_violations == []
