"""A call belongs to one user, conversation and tab, and runs at most once."""

import asyncio

import pytest

from tests.page.support import (
    AUTH,
    FakeTab,
    build_action,
    get_sent_tool_results,
    get_tool_names,
    open_agent_tab,
    open_gateway_tab,
)
from viewfinder import Agent
from viewfinder.gateway import Gateway
from viewfinder.kit.page import Page
from viewfinder.testing import ScriptedModel, call

SUCCESS = {"status": "success", "result": "Saved."}


async def start_save_call(tab, **action_fields):
    """Offer the action `save`, send a message, and return the wait that the model's call opens."""
    tab.manifest["actions"] = [build_action("save", **action_fields)]
    await tab.send_message()
    return await tab.wait_for_pending()


async def test_one_concurrent_claim_is_granted_and_can_be_repeated(store):
    async with open_agent_tab(call("save"), "OK.", store=store) as tab:
        wait = await start_save_call(tab)
        granted = await asyncio.gather(
            *(tab.claim_call(wait, f"attempt-{index}") for index in range(10))
        )
        assert sum(granted) == 1
        winner = f"attempt-{granted.index(True)}"
        assert await tab.claim_call(wait, winner)
        await tab.report_outcome(wait, SUCCESS, "another", expected_status=409)
        await tab.report_outcome(wait, SUCCESS, winner)
        await tab.report_outcome(wait, SUCCESS, winner, expected_status=409)
        assert not await tab.claim_call(wait, winner)
        await tab.wait_for_status("idle")
    assert get_sent_tool_results(tab.model) == ["Saved."]


async def test_other_tabs_and_users_cannot_claim_or_answer_a_call():
    async with open_agent_tab(call("save")) as tab:
        wait = await start_save_call(tab)
        other_tab = FakeTab(tab.http, "tab-2")
        other_user = FakeTab(tab.http, tab.id, user="bob")
        other_tab.conversation_id = other_user.conversation_id = tab.conversation_id
        assert not await other_tab.claim_call(wait)
        claim = {"call": wait["id"], "tab": tab.id, "by": "b"}
        await other_user.post_to_conversation("page/claims", claim, expected_status=404)
        await other_user.report_outcome(wait, SUCCESS, expected_status=404)
        await tab.report_outcome(wait, SUCCESS, expected_status=409)
        await tab.answer_wait(wait, value="Saved.", expected_status=409)
        assert await tab.claim_call(wait)


async def test_an_unclaimed_call_expires_as_not_run():
    async with open_agent_tab(call("save"), "OK.", tools=[Page(timeout=0.05)]) as tab:
        tab.manifest["actions"] = [build_action("save")]
        await tab.send_message()
        await tab.wait_for_status("idle")
        log = await tab.agent.conversation(tab.conversation_id).log()
        expired_id = next(event.wait.id for event in log if event.type == "wait_opened")
        assert not await tab.claim_call({"id": expired_id})
    assert get_sent_tool_results(tab.model)[0].startswith("Not run")


async def test_a_claimed_call_expires_as_unknown():
    async with open_agent_tab(call("save"), "OK.") as tab:
        wait = await start_save_call(tab, timeout=2)
        assert await tab.claim_call(wait)
        await tab.wait_for_status("idle")
        await tab.report_outcome(wait, SUCCESS, expected_status=409)
    assert "outcome is unknown" in get_sent_tool_results(tab.model)[0]


@pytest.mark.parametrize(
    ("page", "action_fields", "step"),
    [
        (Page(), {"requires_approval": True}, call("save")),
        (Page(requires_approval=["sa*"]), {}, call("save")),
        (Page(mode="discover", requires_approval=True), {}, call("call_action", name="save")),
    ],
)
@pytest.mark.parametrize("approve", [True, False])
async def test_approval_is_obtained_by_the_server_before_the_call(
    page, action_fields, step, approve
):
    async with open_agent_tab(step, "OK.", tools=[page]) as tab:
        approval = await start_save_call(tab, **action_fields)
        assert approval["kind"] == "approval"
        assert not await tab.claim_call(approval)
        await tab.answer_wait(approval, approve=approve)
        if approve:
            assert (await tab.complete_next_call("Saved."))["approved"]
        await tab.wait_for_status("idle")
    assert ("Saved." if approve else "rejected") in get_sent_tool_results(tab.model)[0]


async def test_a_remembered_approval_covers_only_its_action():
    steps = [call("call_action", name=name) for name in ("save", "save", "wipe")]
    async with open_agent_tab(*steps, tools=[Page(mode="discover", requires_approval=True)]) as tab:
        tab.manifest["actions"] = [build_action("save"), build_action("wipe")]
        await tab.send_message()
        await tab.answer_wait(await tab.wait_for_pending(), approve=True, remember=True)
        await tab.complete_next_call()
        await tab.complete_next_call()
        wait = await tab.wait_for_pending()
    assert (wait["kind"], wait["arguments"]) == ("approval", {"name": "wipe"})


async def test_an_approval_after_an_abort_is_rejected():
    async with open_agent_tab(call("save")) as tab:
        approval = await start_save_call(tab, requires_approval=True)
        await tab.post_to_conversation("abort", {})
        await tab.answer_wait(approval, approve=True, expected_status=409)
        assert (await tab.wait_for_status("idle"))["pending"] == []


async def test_user_navigation_cancels_the_remaining_calls():
    async with open_agent_tab([call("save"), call("save")], "OK.") as tab:
        first = await start_save_call(tab)
        assert first["data"]["place"] == "home"
        assert await tab.claim_call(first)
        tab.manifest["place"] = "elsewhere"
        await tab.report_outcome(first, {"status": "error", "message": "Moved."})
        await tab.wait_for_status("idle")
    assert "gone to another page" in get_sent_tool_results(tab.model)[1]


async def test_navigation_by_a_call_does_not_cancel_the_remaining_calls():
    async with open_agent_tab([call("save"), call("save")], "OK.") as tab:
        await start_save_call(tab)
        await tab.complete_next_call(place="sorted")
        assert (await tab.complete_next_call())["place"] == "sorted"


@pytest.mark.parametrize(
    ("outcome", "expected_text"),
    [
        ({"status": "error", "message": "No such row."}, "No such row."),
        ({"status": "rejected"}, "the user declined"),
        ({"status": "success", "result": "x" * 300_000}, "over the limit"),
    ],
)
async def test_failures_are_error_results(outcome, expected_text):
    async with open_agent_tab(call("save"), "OK.") as tab:
        wait = await start_save_call(tab)
        await tab.claim_call(wait)
        await tab.report_outcome(wait, outcome)
        await tab.wait_for_status("idle")
    (result,) = [message for message in tab.model.requests[1].messages if message.role == "tool"]
    assert result.is_error
    assert expected_text in result.text


async def test_an_invalid_manifest_does_not_discard_the_result():
    async with open_agent_tab(call("save"), "OK.") as tab:
        await start_save_call(tab)
        await tab.complete_next_call("Saved.", actions=7)
        await tab.wait_for_status("idle")
    assert get_sent_tool_results(tab.model) == ["Saved."]
    assert get_tool_names(tab.model.requests[1]) == []


async def test_a_claimed_call_survives_a_server_restart(tmp_path):
    def create_gateway(model):
        return Gateway(Agent(model=model, store=tmp_path / "log.db"), auth=AUTH)

    async with open_gateway_tab(create_gateway(ScriptedModel(call("save")))) as old_tab:
        wait = await start_save_call(old_tab)
        assert await old_tab.claim_call(wait)
    model = ScriptedModel("OK.")
    async with open_gateway_tab(create_gateway(model)) as new_tab:
        new_tab.conversation_id = old_tab.conversation_id
        new_tab.manifest = old_tab.manifest
        assert not await new_tab.claim_call(wait, "attempt-2")
        await new_tab.report_outcome(wait, SUCCESS)
        await new_tab.wait_for_status("idle")
    assert get_sent_tool_results(model) == ["Saved."]
    assert get_tool_names(model.requests[0]) == ["save"]
