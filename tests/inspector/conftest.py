import asyncio
import contextlib

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from tests.chromium import launch_chromium
from tests.models.conftest import model_class, provider  # noqa: F401
from viewfinder.inspector import Inspector, serve_inspector


@pytest.fixture
async def page():
    """A Chromium tab. An uncaught error or a Content Security Policy violation fails the test."""
    expect.set_options(timeout=30_000)
    errors = []

    def record_policy_violation(console_message):
        if "Policy" in console_message.text:
            errors.append(console_message.text)

    async with async_playwright() as playwright, await launch_chromium(playwright) as browser:
        page = await browser.new_page(viewport={"width": 1400, "height": 900})
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", record_policy_violation)
        yield page
    assert errors == []


@pytest.fixture
async def server_factory():
    """A function that starts `serve_inspector` on a source, and returns the page's URL."""
    server_tasks = []

    async def start_server(source):
        url_future = asyncio.Future()
        server_task = asyncio.create_task(serve_inspector(source, ready=url_future.set_result))
        server_tasks.append(server_task)
        # If the server fails to start, the result of its task raises the error.
        finished, _ = await asyncio.wait(
            [url_future, server_task], return_when=asyncio.FIRST_COMPLETED
        )
        return finished.pop().result()

    yield start_server
    for server_task in server_tasks:
        server_task.cancel()
        await asyncio.wait([server_task])


@pytest.fixture
async def client_factory():
    """A function that returns an in-process client of the inspector's API for a source."""

    async def authorize_everyone(request):
        return True

    async with contextlib.AsyncExitStack() as stack:

        def create_client(source):
            inspector = Inspector(source, authorize=authorize_everyone)
            stack.push_async_callback(inspector.aclose)
            transport = httpx.ASGITransport(inspector)
            return httpx.AsyncClient(transport=transport, base_url="http://localhost/api/")

        yield create_client
