import contextlib

import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.browser.site import Site
from tests.chromium import launch_chromium

expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def chromium():
    async with async_playwright() as playwright:
        yield await launch_chromium(playwright)


@pytest_asyncio.fixture(loop_scope="module")
async def site(chromium):
    """A site whose tabs must have no uncaught error and no CSP violation."""
    async with contextlib.AsyncExitStack() as stack:
        site = Site(chromium, stack)
        yield site
    assert site.browser_errors == []
