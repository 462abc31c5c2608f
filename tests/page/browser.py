"""Runs the test app in Chromium, against a real gateway."""

import contextlib
import functools
import os
import shutil
import subprocess
from pathlib import Path

from playwright.async_api import async_playwright
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from tests.chromium import launch_chromium
from tests.gateway.serving import serve_app

WEB_DIRECTORY = Path(__file__).parents[2] / "web"
ESBUILD = WEB_DIRECTORY / "node_modules" / ".bin" / "esbuild"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
_APP_HTML = '<!doctype html><title>Test</title><main></main><script src="/app.js"></script>'


@functools.cache
def build_app_bundle():
    command = [ESBUILD, "test/page/app.tsx", "--bundle", "--jsx=automatic", "--log-level=error"]
    return subprocess.run(command, cwd=WEB_DIRECTORY, check=True, stdout=subprocess.PIPE).stdout


@contextlib.asynccontextmanager
async def open_browser():
    async with async_playwright() as playwright:
        yield await launch_chromium(playwright)


@contextlib.asynccontextmanager
async def serve_test_app(browser, gateway):
    """Yield a function that opens a path in a new tab. Fail if any tab has an uncaught error."""
    script = build_app_bundle()
    uncaught_errors = []
    routes = [
        Mount("/vf", gateway),
        Route("/app.js", lambda _: Response(script, media_type="text/javascript")),
        Route("/{path:path}", lambda _: HTMLResponse(_APP_HTML)),
    ]
    async with (
        serve_app(Starlette(routes=routes, lifespan=gateway.lifespan)) as url,
        await browser.new_context(base_url=url) as context,
    ):
        context.on("weberror", lambda event: uncaught_errors.append(event.error))

        async def open_tab(path="/"):
            page = await context.new_page()
            await page.goto(path)
            await wait_until_loaded(page)
            return page

        yield open_tab
    assert not uncaught_errors


async def wait_until_loaded(page):
    await page.wait_for_function("window.client?.page.actions.has('pay') && !client.state.loading")
