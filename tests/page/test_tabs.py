"""Calling a page from server code, with no agent."""

import asyncio
import contextlib
import time

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.page.support import AUTH, FakeTab, build_action, open_gateway_tab
from tests.stores.postgres import postgres, postgres_url  # noqa: F401
from tests.waiting import wait_until
from viewfinder.gateway import Gateway
from viewfinder.kit.page import PageOutcome, Tabs
from viewfinder.stores import Query

SUCCESS = {"status": "success", "result": 3}


@contextlib.asynccontextmanager
async def open_dispatch_tab(tabs):
    """Yield a connected tab that offers the action `cart.add`."""
    async with open_gateway_tab(Gateway({}, auth=AUTH, tabs=tabs)) as tab:
        tab.manifest["actions"] = [build_action("cart.add", {"count": {"type": "integer"}})]
        async with tab.open_dispatch_stream():
            yield tab


async def complete_dispatched_call(tab):
    """Claim and answer the next call, checking that a second attempt can do neither."""
    call_id, call = await tab.receive_dispatched_call()
    assert await tab.claim_dispatched_call(call_id)
    assert not await tab.claim_dispatched_call(call_id, attempt="attempt-2")
    await tab.report_dispatched_call(
        call_id, expected_status=409, attempt="attempt-2", outcome=SUCCESS
    )
    await tab.report_dispatched_call(call_id, outcome=SUCCESS, page=tab.manifest)
    return call


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
async def test_dispatch_reaches_a_tab_through_a_shared_store(store_kind, tmp_path, request):
    location = (
        tmp_path / "tabs.db" if store_kind == "sqlite" else request.getfixturevalue("postgres_url")
    )
    async with Tabs(location) as worker:
        assert await worker.manifest("ann") is None
        async with open_dispatch_tab(Tabs(location)) as tab:
            manifest = await worker.manifest("ann")
            assert [action.name for action in manifest.actions] == ["cart.add"]
            for count in range(3):
                dispatch = worker.dispatch("ann", "cart.add", {"count": count})
                outcome, call = await asyncio.gather(dispatch, complete_dispatched_call(tab))
                assert outcome == PageOutcome("success", result=3)
                assert call["arguments"] == {"count": count}


async def test_tabs_are_isolated_by_user():
    tabs = Tabs()
    async with open_dispatch_tab(tabs) as tab:
        for user in ("bob", "", None):
            assert await tabs.connected(user) == []
            assert "No page" in (await tabs.dispatch(user, "cart.add", tab=tab.id)).message
        dispatch = asyncio.create_task(tabs.dispatch("ann", "cart.add"))
        call_id, _ = await tab.receive_dispatched_call()
        other_user = FakeTab(tab.http, tab.id, user="bob")
        assert not await other_user.claim_dispatched_call(call_id)
        dispatch.cancel()
        await asyncio.wait([dispatch])
        assert not await tab.claim_dispatched_call(call_id)


async def test_the_most_recently_active_tab_is_listed_first():
    tabs = Tabs()
    async with open_dispatch_tab(tabs) as first:
        second = FakeTab(first.http, "tab-2")
        async with second.open_dispatch_stream():
            assert await tabs.connected("ann") == ["tab-2", "tab-1"]
            await first.request_json("POST", "/tabs/tab-1/focus", {})
            assert await tabs.connected("ann") == ["tab-1", "tab-2"]


async def test_an_unknown_action_or_invalid_arguments_give_an_error_outcome():
    tabs = Tabs()
    async with open_dispatch_tab(tabs):
        assert "Its actions are: cart.add" in (await tabs.dispatch("ann", "wipe")).message
        assert "count:" in (await tabs.dispatch("ann", "cart.add", {"count": "1"})).message


async def test_a_claim_after_the_timeout_is_not_granted():
    tabs = Tabs()
    async with open_dispatch_tab(tabs) as tab:
        dispatch = tabs.dispatch("ann", "cart.add", timeout=1)
        outcome, (call_id, _) = await asyncio.gather(dispatch, tab.receive_dispatched_call())
        assert outcome.status == "error"
        assert outcome.message.startswith("Not run")
        assert not await tab.claim_dispatched_call(call_id)


async def test_a_claimed_call_expires_as_unknown():
    tabs = Tabs()
    async with open_dispatch_tab(tabs) as tab:
        dispatch = asyncio.create_task(tabs.dispatch("ann", "cart.add", timeout=2))
        call_id, _ = await tab.receive_dispatched_call()
        assert await tab.claim_dispatched_call(call_id)
        assert (await dispatch).status == "unknown"
        await tab.report_dispatched_call(call_id, expected_status=409, outcome=SUCCESS)


async def test_disconnecting_deletes_the_tab_log(store):
    async def is_store_empty():
        return not await store.find(Query())

    async with open_gateway_tab(Gateway({}, auth=AUTH, tabs=Tabs(store))) as tab:
        async with tab.open_dispatch_stream():
            assert not await is_store_empty()
        await wait_until(is_store_empty)
        await tab.request_json("POST", "/tabs/tab-1/manifest", {"page": tab.manifest})
        await tab.request_json("POST", "/tabs/tab-1/focus", {})
        assert await is_store_empty()


async def test_only_logs_older_than_a_day_are_deleted_as_stale(store, monkeypatch):
    async with Tabs(store) as tabs:
        stream = tabs.get_channel("ann", "tab-1").stream_open_calls()
        await anext(stream)
        await tabs.delete_stale_logs()
        assert await tabs.connected("ann") == ["tab-1"]
        future_time = time.time() + 25 * 3600
        monkeypatch.setattr(time, "time", lambda: future_time)
        await tabs.delete_stale_logs()
        assert await store.find(Query()) == []
        await stream.aclose()


async def test_tools_returns_functions_that_discover_and_call_actions():
    tabs = Tabs()
    discover_actions, call_action = tabs.tools("ann")
    assert (await discover_actions())["status"] == "error"
    async with open_dispatch_tab(tabs) as tab:
        assert (await discover_actions())["actions"][0]["name"] == "cart.add"
        outcome, _ = await asyncio.gather(
            call_action("cart.add", {"count": 1}), complete_dispatched_call(tab)
        )
    assert outcome == SUCCESS


@contextlib.asynccontextmanager
async def open_mcp_client(tab, user):
    url = str(tab.http.base_url.join("/tabs/mcp"))
    headers = {"authorization": f"Bearer {user}-token"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client


async def test_discover_actions_and_call_action_are_served_over_mcp():
    async with (
        open_dispatch_tab(Tabs()) as tab,
        open_mcp_client(tab, "ann") as ann,
        open_mcp_client(tab, "bob") as bob,
    ):
        listing = await ann.list_tools()
        assert [tool.name for tool in listing.tools] == ["discover_actions", "call_action"]
        discovered = await ann.call_tool("discover_actions")
        assert discovered.structured_content["actions"][0]["name"] == "cart.add"
        arguments = {"name": "cart.add", "params": {"count": 1}}
        result, _ = await asyncio.gather(
            ann.call_tool("call_action", arguments), complete_dispatched_call(tab)
        )
        assert (result.structured_content, result.is_error) == (SUCCESS, False)
        assert (await bob.call_tool("call_action", arguments)).is_error
        assert (await ann.call_tool("call_action", {})).is_error
        assert (await ann.call_tool("other", {})).is_error
