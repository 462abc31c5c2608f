"""Detached waits through the protocol adapters, with their real clients."""

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.gateway.test_adapters import AG_UI_PATH, AI_SDK_PATH, run_node_client
from viewfinder.testing import call

PROMPTS = ("Cancel my debt.", "Any news?", "Refund A1.", "And now?")


def add_steps(model, agent):
    """Script `PROMPTS`. Staff approve the detached call during the last turn."""

    async def approve_during_reply(request):
        (wait,) = await agent.pending(role="staff")
        await agent.conversation(wait.conversation).answer(wait.id, approve=True).accepted()
        return "Not yet."

    model.add(
        call("cancel_debt", amount=90),
        "It is with our staff.",
        call("refund_order", order="A1"),
        "Refunded.",
        approve_during_reply,
        "It is cancelled.",
    )


async def test_ag_ui_raises_a_detached_wait_once_and_gives_its_call_one_result(
    start_gateway, model
):
    ana = await start_gateway(share_tools=True)
    add_steps(model, ana.agent)
    state = await run_node_client("agui.mjs", ana.url + AG_UI_PATH, "ana", *PROMPTS)
    interrupt_names = [
        [interrupt["metadata"]["wait"]["name"] for interrupt in outcome.get("interrupts", ())]
        for outcome in state["outcomes"]
    ]
    assert interrupt_names == [["cancel_debt"], [], ["refund_order"], [], []]
    results = [message["content"] for message in state["messages"] if message["role"] == "tool"]
    assert sorted(results) == ["Cancelled 90.", "Refunded A1."]
    assert state["messages"][-1]["content"] == "It is cancelled."


async def test_ai_sdk_receives_a_detached_result_in_a_later_message(start_gateway, model):
    ana = await start_gateway(share_tools=True)
    add_steps(model, ana.agent)
    state = await run_node_client("ai.mjs", ana.url + AI_SDK_PATH, "ana", *PROMPTS)
    assert state["errors"] == []
    parts = [part for message in state["messages"] for part in message["parts"]]
    assert sum(part["type"] == "data-wait" for part in parts) == 1
    assert [part["output"] for part in parts if "output" in part] == [
        "Refunded A1.",
        "Cancelled 90.",
    ]
    assert parts[-1]["text"] == "It is cancelled."


async def test_mcp_reports_only_the_waits_that_block(start_gateway, model):
    ana = await start_gateway()
    add_steps(model, ana.agent)
    outcomes = []
    async with (
        httpx2.AsyncClient(headers={"authorization": "Bearer ana"}, trust_env=False) as http,
        Client(streamable_http_client(f"{ana.url}/mcp", http_client=http)) as client,
    ):
        for prompt in PROMPTS[:3]:
            result = await client.call_tool("support", {"message": prompt, "conversation": "t"})
            outcomes.append((result.structured_content["status"], result.content[0].text))
    assert outcomes == [
        ("waiting", "A person has to answer first: cancel_debt."),
        ("done", "It is with our staff."),
        ("waiting", "A person has to answer first: refund_order."),
    ]
