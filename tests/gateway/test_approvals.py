"""The queue of open waits, and what whoever answers is told."""

import pytest

from tests.gateway.fixtures import cancel_debt, refund_order
from viewfinder import Agent, Decision, ToolCall
from viewfinder.client import RemoteAgent
from viewfinder.stores import MemoryStore
from viewfinder.testing import call


def create_agent(name, tool, arguments):
    async def call_tool(request):
        return ToolCall("1", tool.name, arguments)

    return Agent(name=name, model=call_tool, tools=[tool], store=MemoryStore())


async def test_pending_is_paged_oldest_first_across_agents(start_gateway):
    debts = create_agent("debts", cancel_debt, {"amount": 5})
    refunds = create_agent("refunds", refund_order, {"order": "A7"})
    await refunds.conversation(owner="ana").send("Only Ana may answer this.")
    owners = ["ana", "sam", "bob", "sam", "cy"]
    for owner in owners:
        await (refunds if owner == "sam" else debts).conversation(owner=owner).send("Please.")
    sam = (await start_gateway(agents={"debts": debts, "refunds": refunds})).create_client("sam")
    pages = [await sam.request_json("GET", "/pending?limit=2")]
    # The cursor stays valid when its own wait closes.
    await refunds.conversation(pages[0]["pending"][1]["conversation"]).abort()
    while cursor := pages[-1]["next"]:
        pages.append(await sam.request_json("GET", f"/pending?limit=2&after={cursor}"))
    waits = [wait for page in pages for wait in page["pending"]]
    assert (len(pages), [wait["owner"] for wait in waits]) == (3, owners)
    times = [wait["opened_at"] for wait in waits]
    assert times == sorted(times)
    assert times[0] > 0


@pytest.mark.parametrize("query", ["after=nonsense", "after=%00", "limit=0", "limit=1001"])
async def test_invalid_page_of_waits_is_a_bad_request(start_gateway, query):
    ana = await start_gateway()
    assert (await ana.get(f"/pending?{query}")).status_code == 400


async def test_client_reads_every_page_of_waits(start_gateway):
    agent = create_agent("debts", cancel_debt, {"amount": 5})
    owners = [f"user {index}" for index in range(1001)]
    for owner in owners:
        await agent.conversation(owner=owner).send("Please.")
    async with RemoteAgent((await start_gateway(agent)).url, token="sam") as sam:
        assert [wait.owner for wait in await sam.pending()] == owners


@pytest.mark.parametrize(("token", "expected_count"), [("ana", 1), ("sam", 0)])
async def test_message_cancels_only_a_wait_that_its_sender_could_answer(
    start_gateway, model, token, expected_count
):
    model.add(call("cancel_debt", amount=5), "Noted.")
    client = (await start_gateway()).create_client(token)
    chat_path = await client.create_conversation()
    await client.send_and_wait(chat_path, "Cancel my debt")
    assert len((await client.send_and_wait(chat_path, "Any news?"))["pending"]) == expected_count


async def test_owner_withdraws_a_detached_wait_but_cannot_approve_it(start_gateway, model):
    model.add(call("cancel_debt", amount=5), "It is with our staff.", "Withdrawn.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    await ana.send_and_wait(chat_path, "Cancel my debt")
    (wait,) = (await ana.send_and_wait(chat_path, "Any news?"))["pending"]
    answer = {"id": wait["id"], "approve": True}
    assert (await ana.post(f"{chat_path}/answers", json=answer)).status_code == 403
    await ana.request_json("POST", f"{chat_path}/answers", answer | {"approve": False})
    assert (await ana.wait_for_idle(chat_path))["pending"] == []
    assert "withdrew" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize("is_detached", [False, True])
@pytest.mark.parametrize("amount", [5, 500])
async def test_approver_is_told_if_the_call_cannot_run(start_gateway, model, is_detached, amount):
    def limit_amount(proposal):
        if proposal.arguments["amount"] > 100:
            return Decision("deny", "The limit is 100.")
        return Decision("allow")

    model.add(call("cancel_debt", amount=5), "One.", "Two.")
    agent = Agent(model=model, tools=[cancel_debt], policy=limit_amount, store=MemoryStore())
    ana = await start_gateway(agent)
    chat_path = await ana.create_conversation()
    await ana.send_and_wait(chat_path, "Cancel my debt")
    if is_detached:
        await ana.send_and_wait(chat_path, "Any news?")
    async with RemoteAgent(ana.url, token="sam") as sam:
        (wait,) = await sam.pending()
        chat = sam.conversation(wait.conversation)
        result = await chat.answer(wait.id, approve=True, arguments={"amount": amount})
    if amount > 100:
        assert (result.status, result.reason) == ("stopped", "not_run")
        assert "The limit is 100." in result.call_error
    else:
        assert (result.status, result.call_error) == ("done", None)
