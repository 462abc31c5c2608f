"""End-to-end tests of the page hooks in Chromium, against a real gateway."""

import asyncio
import contextlib
import json
import os

import pytest
import pytest_asyncio

from tests.page.browser import CHROMIUM, ESBUILD, open_browser, serve_test_app, wait_until_loaded
from tests.page.support import AUTH, get_context_text, get_sent_tool_results, get_tool_names
from tests.page.test_forms import SCHEMA
from tests.waiting import wait_until
from viewfinder import Agent
from viewfinder.gateway import Gateway
from viewfinder.kit.page import Form, Tabs
from viewfinder.stores import MemoryStore
from viewfinder.testing import ScriptedModel, call

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(
        not (CHROMIUM and ESBUILD.exists()) and os.environ.get("CI") != "true",
        reason="needs Chromium, and `npm ci` in web/",
    ),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with open_browser() as browser:
        yield browser


@contextlib.asynccontextmanager
async def serve_scripted_app(browser, *steps, tabs=None):
    model = ScriptedModel(*steps)
    forms = [Form("signup", "Sign up.", SCHEMA)]
    gateway = Gateway(
        Agent(model=model, store=MemoryStore()), auth=AUTH, forms=forms, tabs=tabs or Tabs()
    )
    async with serve_test_app(browser, gateway) as open_tab:
        yield open_tab, model
    model.assert_done()


async def post_message(page):
    await page.evaluate("client.post('Go.')")


async def wait_for_tool_results(model):
    await wait_until(lambda: not model.steps)
    return get_sent_tool_results(model)


async def get_executed_actions(page):
    return json.loads(await page.evaluate("localStorage.ran ?? '[]'"))


async def wait_for_approval_id(page):
    expression = "client.state.pending.find((wait) => wait.kind === 'approval')?.id"
    handle = await page.wait_for_function(expression)
    return await handle.json_value()


async def approve_call(page):
    await page.evaluate(
        "(id) => client.answer(id, {approve: true})", await wait_for_approval_id(page)
    )


@pytest.mark.parametrize("start_path", ["/", "/plain/"])
async def test_one_run_navigates_filters_and_reads_data(browser, start_path):
    """Under /plain the navigation loads a new document, which reports the result."""
    steps = call("navigate", page="invoices"), call("set_page_state", status="overdue", sort="id")
    async with serve_scripted_app(browser, *steps, "Two.") as (open_tab, model):
        page = await open_tab(start_path)
        await post_message(page)
        navigated, filtered = map(json.loads, await wait_for_tool_results(model))
        await page.get_by_text("Rows 2,4").wait_for()
    assert navigated["navigatedTo"] == f"{start_path}invoices"
    assert (filtered["applied"], filtered["data"]) == (["status", "sort"], [2, 4])
    assert "set_page_state" not in get_tool_names(model.requests[0])
    assert '{"status":"overdue","sort":"id"}' in get_context_text(model.requests[2])


async def test_only_the_tab_that_sent_the_message_runs_the_call(browser):
    async with serve_scripted_app(browser, "Hello.", call("pay"), "OK.") as (open_tab, model):
        first = await open_tab()
        await first.evaluate("client.send('Hi.')")
        async with first.expect_popup() as popup:  # It gets a copy of sessionStorage.
            await first.evaluate("void open('/')")
        second = await popup.value
        await wait_until_loaded(second)
        assert await second.evaluate("client.state.id") == await first.evaluate("client.state.id")
        await post_message(second)
        assert await wait_for_tool_results(model) == ["Paid."]
        paid = [await tab.evaluate("'paidAt' in window") for tab in (first, second)]
        assert paid == [False, True]
        assert await get_executed_actions(second) == ["pay"]


async def test_a_reload_during_a_call_gives_an_unknown_outcome_without_a_rerun(browser):
    async with serve_scripted_app(browser, call("pay", hold=True), "OK.") as (open_tab, model):
        page = await open_tab()
        await post_message(page)
        await page.wait_for_function("!!window.release")
        await page.reload()
        assert "interrupted during the call. It may have" in (await wait_for_tool_results(model))[0]
        assert await get_executed_actions(page) == ["pay"]


async def test_a_result_survives_a_dropped_connection_and_a_reload(browser):
    async with serve_scripted_app(browser, call("pay"), "OK.") as (open_tab, model):
        page = await open_tab()
        await page.route("**/page/results", lambda route: route.abort())
        async with page.expect_event(
            "requestfailed", lambda request: request.url.endswith("/results")
        ):
            await post_message(page)
        await page.reload()
        await page.unroute("**/page/results")
        assert await wait_for_tool_results(model) == ["Paid."]
        assert await get_executed_actions(page) == ["pay"]


async def test_an_approval_survives_a_reload(browser):
    async with serve_scripted_app(browser, call("delete"), "OK.") as (open_tab, model):
        page = await open_tab("/invoices/7")
        await post_message(page)
        await wait_for_approval_id(page)
        await page.reload()
        await approve_call(page)
        assert await wait_for_tool_results(model) == ["Done."]
        assert await get_executed_actions(page) == ["delete 7"]


async def test_an_approved_call_does_not_run_after_user_navigation(browser):
    async with serve_scripted_app(browser, call("delete"), "OK.") as (open_tab, model):
        page = await open_tab("/invoices/7")
        await post_message(page)
        await wait_for_approval_id(page)
        await page.goto("/invoices/8")
        await approve_call(page)
        assert "gone to another page" in (await wait_for_tool_results(model))[0]
        assert await get_executed_actions(page) == []
    assert "/invoices/8" in get_context_text(model.requests[1])


async def test_a_conditional_form_is_restored_and_submits_once(browser):
    set_kind = call("update_signup", kind="company")
    set_vat = call("update_signup", vat="FR1")
    async with serve_scripted_app(browser, set_kind, "And?", set_vat, "OK.", set_vat, "OK.") as (
        open_tab,
        model,
    ):
        page = await open_tab("/signup")
        for expected_text in ('"company"},false]', '"FR1"},true]', '"FR1"},true]'):
            await page.evaluate("client.send('Go.')")
            await page.reload()
            await page.get_by_text(expected_text).wait_for()
        first, second, third = get_sent_tool_results(model)
        assert (json.loads(first)["missing"], json.loads(second)["submitted"]) == (["vat"], True)
        assert "already been submitted" in third
        assert await get_executed_actions(page) == ["signup FR1"]


async def test_submit_form_fills_react_inputs_and_rejects_hidden_inputs(browser):
    value_sets = [{}, {"csrf": "x"}, {"note": "Hi"}]
    calls = [call("submit_form", selector="#note", values=values) for values in value_sets]
    calls += [call("submit_form", selector="form"), call("highlight_element", selector="#note")]
    async with serve_scripted_app(browser, calls, "OK.") as (open_tab, model):
        page = await open_tab("/signup")
        await post_message(page)
        empty, hidden, sent, unlisted, highlighted = await wait_for_tool_results(model)
        assert await get_executed_actions(page) == ["note Hi"]
    assert empty.startswith("Not submitted. note")
    assert hidden.startswith("No input csrf")
    assert unlisted.startswith("Invalid arguments")
    assert (sent, highlighted) == ('{"submitted":true}', "Done.")


@pytest.mark.parametrize("start_path", ["/", "/plain/"])
async def test_dispatch_navigates_and_asks_for_confirmation_in_the_browser(browser, start_path):
    tabs = Tabs()
    async with serve_scripted_app(browser, tabs=tabs) as (open_tab, _):
        page = await open_tab(start_path)
        await wait_until(lambda: tabs.manifest("ann"))
        navigated = await tabs.dispatch("ann", "navigate", {"page": "invoice", "id": 7})
        assert navigated.result["navigatedTo"] == f"{start_path}invoices/7"
        button = page.get_by_role("button", name="Allow delete")
        expired, _ = await asyncio.gather(
            tabs.dispatch("ann", "delete", timeout=3), button.wait_for()
        )
        assert expired.message.startswith("Not run")
        await button.wait_for(state="detached")
        deleted, _ = await asyncio.gather(tabs.dispatch("ann", "delete"), button.click())
        assert deleted.status == "success"
        assert await get_executed_actions(page) == ["delete 7"]
        await page.close()

        async def is_disconnected():
            return not await tabs.connected("ann")

        await wait_until(is_disconnected)
