"""Forms that the server holds, and the record that lets each submit once."""

import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.page.support import FakeTab, get_sent_tool_results, open_agent_tab
from viewfinder import ToolContext, ToolError, UsageError, Wait
from viewfinder.kit.page import Form
from viewfinder.testing import call

SCHEMA = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["person", "company"]},
        "vat": {"type": "string", "requiredWhen": {"property": "kind", "value": "company"}},
    },
    "required": ["kind", "vat"],
}
PERSON = {"kind": "person"}
CONDITIONS = json.loads(Path(__file__).with_name("conditions.json").read_text())


async def post_form_step(tab, step="submit", values=PERSON):
    await tab.ensure_conversation()
    return await tab.post_to_conversation("forms/signup", {"step": step, "values": values})


async def get_form_record(tab):
    return await tab.request_json("GET", f"/conversations/{tab.conversation_id}/forms/signup")


@pytest.mark.parametrize(("condition", "values", "is_required"), CONDITIONS)
def test_required_when_conditions_match_the_shared_table(condition, values, is_required):
    """The browser's tests read the same table."""
    form = Form("f", "", {"properties": {"a": {}, "b": {"requiredWhen": condition}}})
    if is_required:
        with pytest.raises(ToolError, match='"b" is a required'):
            form.validate_values(values)
    else:
        expected = {name: value for name, value in values.items() if value != ""}
        assert form.validate_values(values) == expected


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("two words", SCHEMA),
        ("f", {"type": "array"}),
        ("f", {"properties": {"a": {"requiredWhen": {"property": "b", "op": "!=", "value": 1}}}}),
        ("f", {"properties": {"a": {"requiredWhen": {"anyOf": [{"value": 1}]}}}}),
    ],
)
def test_an_invalid_name_or_schema_raises_at_construction(name, schema):
    with pytest.raises(UsageError):
        Form(name, "", schema)


def test_the_description_may_be_a_t_string():
    assert Form("signup", t"Join {'Acme'}.", SCHEMA).to_definition().description == "Join Acme."


async def test_a_server_form_is_validated_and_submitted_once(store):
    received = []

    async def save_submission(submission):
        received.append(submission)
        return {"number": 7}

    async with open_agent_tab(
        forms=[Form("signup", "", SCHEMA, submit=save_submission)], store=store
    ) as tab:
        assert "vat" in (await post_form_step(tab, values={"kind": "company"}))["error"]
        replies = await asyncio.gather(
            *(post_form_step(tab, values=PERSON | {"x": 1}) for _ in range(5))
        )
        assert [reply["result"] for reply in replies if reply["granted"]] == [{"number": 7}]
        assert await post_form_step(tab) == {"granted": False, "status": "submitted"}
        assert await get_form_record(tab) == {"status": "submitted", "values": PERSON}
        await post_form_step(tab, "reopen", {})
        assert (await post_form_step(tab))["granted"]
        bob = FakeTab(tab.http, user="bob")
        await bob.request_json(
            "GET", f"/conversations/{tab.conversation_id}/forms/signup", expected_status=404
        )
    assert [submission.values for submission in received] == [PERSON] * 2
    assert [submission.conversation.owner for submission in received] == ["ann"] * 2
    assert received[0].id != received[1].id


@pytest.mark.parametrize(
    ("error", "status", "delivery_count"),
    [(ToolError("Taken."), "open", 2), (KeyError("k3y"), "submitting", 1)],
)
async def test_only_a_tool_error_reopens_the_form(error, status, delivery_count):
    received = []

    def save_submission(submission):
        received.append(submission)
        raise error

    async with open_agent_tab(forms=[Form("signup", "", SCHEMA, submit=save_submission)]) as tab:
        reply = await post_form_step(tab)
        await post_form_step(tab)
    assert (reply["status"], len(received)) == (status, delivery_count)
    assert "k3y" not in reply["error"]


async def test_the_destination_url_and_headers_never_reach_the_client_or_log():
    received = []

    async def handle_post(request):
        received.append((request.headers["authorization"], await request.json()))
        return web.Response(status=422 if len(received) == 1 else 200, text="s3cret")

    app = web.Application()
    app.router.add_post("/s3cret", handle_post)
    async with TestServer(app) as server:
        url = str(server.make_url("/s3cret"))
        form = Form("signup", "Sign up.", SCHEMA, submit=url, headers={"authorization": "s3cret"})
        async with open_agent_tab(forms=[form]) as tab:
            definition = await tab.request_json("GET", "/forms/signup")
            replies = [await post_form_step(tab), await post_form_step(tab)]
            await tab.request_json("GET", "/forms/other", expected_status=404)
            log = await tab.agent.conversation(tab.conversation_id).log()
    assert (definition["schema"], definition["submits"]) == (SCHEMA, True)
    assert [reply["status"] for reply in replies] == ["open", "submitted"]
    assert received == [("s3cret", PERSON)] * 2
    assert "s3cret" not in repr([definition, replies, form, log])


async def test_a_browser_form_begins_once_and_its_values_are_stored():
    async with open_agent_tab("OK.") as tab:
        tab.manifest["context"] = [{"name": "form:signup", "data": {"values": {"kind": "company"}}}]
        await tab.send_message()
        assert await get_form_record(tab) == {"status": "open", "values": {"kind": "company"}}
        assert [(await post_form_step(tab, "begin"))["granted"] for _ in range(2)] == [True, False]
        assert (await post_form_step(tab, "done"))["status"] == "submitted"
        await post_form_step(tab, "reopen", {})
        assert await get_form_record(tab) == {"status": "open", "values": {}}


def register_user(context: ToolContext):
    """Sign the user up."""
    values = Form("signup", "Who are you?", SCHEMA).ask(context, values=PERSON)
    return values if isinstance(values, Wait) else f"Welcome, {values['vat']}."


async def test_a_tool_asks_until_the_form_is_valid():
    async with open_agent_tab(call("register_user"), "OK.", tools=[register_user]) as tab:
        await tab.send_message()
        wait = await tab.wait_for_pending()
        assert (wait["kind"], wait["data"]["values"]) == ("form", PERSON)
        await tab.answer_wait(wait, value={"kind": "company"})
        wait = await tab.wait_for_pending()
        assert "vat" in wait["data"]["error"]
        await tab.answer_wait(wait, value={"kind": "company", "vat": "FR1"})
        await tab.wait_for_status("idle")
    assert get_sent_tool_results(tab.model) == ["Welcome, FR1."]


async def test_a_declined_form_is_an_error_result():
    async with open_agent_tab(call("register_user"), "OK.", tools=[register_user]) as tab:
        await tab.send_message()
        await tab.answer_wait(await tab.wait_for_pending(), approve=False)
        await tab.wait_for_status("idle")
    assert "declined" in get_sent_tool_results(tab.model)[0]
