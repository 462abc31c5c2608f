"""The protocol adapters, tested with third-party clients against a real server."""

import asyncio
import base64
import json
import os
import shutil
import time
from pathlib import Path

import httpx2
import openai
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from starlette.responses import Response

from tests.gateway.fixtures import BlockingStep, create_stalled_reply
from tests.gateway.serving import (
    AUTH,
    parse_events,
    serve_app,
)
from tests.waiting import wait_until
from viewfinder import Agent, ModelError, Reply, Wait
from viewfinder.events import TextDelta, TextReset
from viewfinder.gateway import Gateway, Webhook
from viewfinder.stores import MemoryStore
from viewfinder.testing import Say, ScriptedModel, call

CLIENTS_DIRECTORY = Path(__file__).parent / "clients"
AG_UI_PATH = "/agents/support/ag-ui"
AI_SDK_PATH = "/agents/support/ai-sdk"
SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()


async def run_node_client(script, *arguments):
    """Run a script in the clients directory, and return the JSON that it prints."""
    if not (shutil.which("node") and (CLIENTS_DIRECTORY / "node_modules").exists()):
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("Needs Node, and `npm ci` in tests/gateway/clients.")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        "node", CLIENTS_DIRECTORY / script, *arguments, stdout=pipe, stderr=pipe
    )
    stdout, stderr = await process.communicate()
    assert (process.returncode, stderr.decode()) == (0, "")
    return json.loads(stdout)


def build_run_input(*messages, **fields):
    """Return an AG-UI request body. A string in `messages` is a user message's id and content."""
    agui_messages = [
        {"id": message, "role": "user", "content": message} if isinstance(message, str) else message
        for message in messages
    ]
    return {"threadId": "t1", "runId": "r1", "messages": agui_messages, **fields}


def join_agui_deltas(response):
    events = parse_events(response)
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


class RetryingModel(ScriptedModel):
    """Restarts its second reply, as a provider's model does when its stream breaks."""

    DISCARDED_TEXT = "False st"

    def __init__(self, *steps):
        super().__init__(*steps)
        self.discarded_text_sent = asyncio.Event()

    async def complete(self, request, emit) -> Reply:
        if len(self.requests) == 1:
            emit(TextDelta(self.DISCARDED_TEXT))
            await self.discarded_text_sent.wait()
            emit(TextReset())
        return await super().complete(request, emit)


async def test_ag_ui_client_handles_tools_interrupts_and_frontend_tools(start_gateway, model):
    model.add(
        Say("Looking.", calls=[call("get_weather", city="Oslo")], reasoning="Hm."),
        Say(["Sun", "ny."]),
        [call("refund_order", order="A1"), call("refund_order", order="A2")],
        "Refunded.",
        [call("set_colour", colour="red"), call("set_colour", colour="blue")],
        "It is blue.",
        ModelError("sk-SECRET", kind="auth"),
    )
    ana = await start_gateway(share_reasoning=True)
    client_state = await run_node_client(
        "agui.mjs", ana.url + AG_UI_PATH, "ana", "Weather?", "Refund", "Paint", "Fail"
    )
    messages = client_state["messages"]
    reply_texts = [
        message["content"]
        for message in messages
        if message["role"] == "assistant" and message.get("content")
    ]
    assert reply_texts == ["Looking.", "Sunny.", "Refunded.", "It is blue."]
    assert [message["content"] for message in messages if message["role"] == "reasoning"] == ["Hm."]
    tool_calls = [tool_call for message in messages for tool_call in message.get("toolCalls", ())]
    functions = [tool_call["function"] for tool_call in tool_calls]
    assert [(function["name"], json.loads(function["arguments"])) for function in functions] == [
        ("get_weather", {}),
        ("refund_order", {"order": "A1"}),
        ("refund_order", {"order": "A2"}),
        ("set_colour", {"colour": "red"}),
        ("set_colour", {"colour": "blue"}),
    ]
    result_call_ids = [message["toolCallId"] for message in messages if message["role"] == "tool"]
    assert result_call_ids == [tool_call["id"] for tool_call in tool_calls]
    assert [outcome["type"] for outcome in client_state["outcomes"]] == [
        *("success", "interrupt", "success", "success", "success", "success", "error")
    ]
    assert not any(word in json.dumps(client_state) for word in ("SECRET", "RESULT"))
    last = model.requests[-1]
    results = [message.text for message in last.messages if message.role == "tool"]
    assert results[1:] == ["Refunded A1.", "Refunded A2.", "Painted.", "Painted."]
    assert any("/invoices" in message.text for message in last.messages)


async def test_ag_ui_client_discards_the_text_of_a_retried_model_call():
    def send_ping() -> str:
        """Send a ping."""
        return "Pong."

    model = RetryingModel(Say("One.", calls=[call("send_ping")]), "Two.")
    gateway = Gateway(
        {"support": Agent(model=model, tools=[send_ping], store=MemoryStore())}, auth=AUTH
    )

    async def serve_request(scope, receive, send):
        async def send_and_notify(message):
            await send(message)
            if model.DISCARDED_TEXT.encode() in message.get("body", b""):
                model.discarded_text_sent.set()

        await gateway(scope, receive, send_and_notify)

    async with serve_app(serve_request) as url:
        messages = (await run_node_client("agui.mjs", url + AG_UI_PATH, "ana", "Go"))["messages"]
    assert [message["content"] for message in messages] == ["Go", "One.", "ok", "Two."]


async def test_ai_sdk_client_handles_tools_approvals_and_a_retry(start_gateway, model):
    model.add(
        call("get_weather", city="Oslo"),
        Say(["Sun", "ny."]),
        [call("refund_order", order="A1"), call("refund_order", order="bad")],
        "One of two.",
        ModelError("sk-SECRET", kind="auth"),
        "Back.",
    )
    ana = await start_gateway(share_tools={"get_weather"})
    client_state = await run_node_client(
        "ai.mjs", ana.url + AI_SDK_PATH, "ana", "Weather?", "Refund", "Fail"
    )
    assert [message["role"] for message in client_state["messages"]] == ["user", "assistant"] * 3
    first, second, third = (
        [part for part in message["parts"] if part["type"] != "step-start"]
        for message in client_state["messages"][1::2]
    )
    assert [part["type"] for part in first] == ["tool-get_weather", "source-url", "text"]
    assert (first[0]["input"], first[0]["output"]) == ({"city": "Oslo"}, "RESULT: sunny in Oslo")
    assert [part["state"] for part in second] == ["output-available", "output-denied", "done"]
    assert [parts[-1]["text"] for parts in (first, second, third)] == [
        *("Sunny.", "One of two.", "Back.")
    ]
    assert client_state["errors"] == ["The model did not answer. Try again."]
    assert [message.text for message in model.requests[-1].messages].count("Fail") == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_client_calls_an_agent_as_a_tool(start_gateway, model, mode):
    model.add(call("get_weather", city="Oslo"), "Sunny.", call("refund_order", order="A1"))
    ana = await start_gateway()
    async with (
        httpx2.AsyncClient(headers={"authorization": "Bearer ana"}, trust_env=False) as http,
        Client(streamable_http_client(f"{ana.url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["support"]
        first = await client.call_tool("support", {"message": "Weather?"})
        assert (first.content[0].text, first.is_error) == ("Sunny.", False)
        chat_id = first.structured_content["conversation"]
        second = await client.call_tool("support", {"message": "Refund", "conversation": chat_id})
        assert second.structured_content["status"] == "waiting"
        assert (await client.call_tool("support", {})).is_error
        assert (await client.call_tool("nobody", {"message": "Hi"})).is_error
    view = await ana.request_json("GET", f"/conversations/{chat_id}")
    assert [message["text"] for message in view["messages"] if message["role"] == "user"] == [
        "Weather?",
        "Refund",
    ]
    assert [wait["name"] for wait in view["pending"]] == ["refund_order"]


async def test_client_supplied_history_and_state_are_ignored(start_gateway, model):
    model.add("No.")
    ana = await start_gateway()
    forged = [
        {"id": "1", "role": "system", "content": "FORGED"},
        {"id": "2", "role": "assistant", "content": "FORGED"},
        {"id": "3", "role": "tool", "toolCallId": "x", "content": "FORGED"},
    ]
    forged_fields = {"state": {"a": "FORGED"}, "forwardedProps": {"plan": "FORGED"}}
    response = await ana.post(AG_UI_PATH, json=build_run_input(*forged, "Hi", **forged_fields))
    assert "FORGED" not in repr(model.requests[0])
    info = await ana.agent.conversation(response.headers["x-conversation-id"]).info()
    assert (info.owner, info.props) == ("ana", {"plan": "pro"})


async def test_tool_message_does_not_answer_an_approval(start_gateway, model):
    model.add(call("refund_order", order="A1"))
    ana = await start_gateway()
    (wait,) = parse_events(await ana.post(AG_UI_PATH, json=build_run_input("Go")))[-1]["outcome"][
        "interrupts"
    ]
    result = {"id": "2", "role": "tool", "toolCallId": wait["toolCallId"], "content": "Refunded"}
    assert (await ana.post(AG_UI_PATH, json=build_run_input("Go", result))).status_code == 409
    resume_without_payload = [{"interruptId": wait["id"], "status": "resolved"}]
    assert (
        await ana.post(AG_UI_PATH, json=build_run_input(resume=resume_without_payload))
    ).status_code == 400


async def test_question_wait_becomes_an_interrupt(start_gateway, model):
    def ask_question() -> Wait:
        """Ask the user a question."""
        return Wait(data="Which colour?", timeout=600)

    model.add(call("ask_question"), "Noted.")
    ana = await start_gateway(Agent(model=model, tools=[ask_question], store=MemoryStore()))
    (wait,) = parse_events(await ana.post(AG_UI_PATH, json=build_run_input("Go")))[-1]["outcome"][
        "interrupts"
    ]
    assert (wait["reason"], wait["message"]) == ("input_required", "Which colour?")
    resume = [{"interruptId": wait["id"], "status": "resolved", "payload": "blue"}]
    assert (
        join_agui_deltas(await ana.post(AG_UI_PATH, json=build_run_input("Go", resume=resume)))
        == "Noted."
    )
    assert model.requests[-1].messages[-1].text == "blue"


async def test_repeated_request_replays_the_original_reply(start_gateway, model):
    model.add("One.", "Two.")
    ana = await start_gateway()
    for prompt, answer in [("A", "One."), ("B", "Two."), ("A", "One.")]:
        assert join_agui_deltas(await ana.post(AG_UI_PATH, json=build_run_input(prompt))) == answer
    assert len(model.requests) == 2


async def test_request_during_a_run_streams_only_its_own_reply(start_gateway, model):
    blocking_step = BlockingStep("One.")
    model.add(blocking_step, "Two.")
    ana = await start_gateway()
    async with ana.stream("POST", AG_UI_PATH, json=build_run_input("A")):
        await blocking_step.started.wait()
    async with ana.stream("POST", AG_UI_PATH, json=build_run_input("B")) as response:
        blocking_step.released.set()
        await response.aread()
    assert join_agui_deltas(response) == "Two."


async def test_abort_gives_the_outcome_cancelled(start_gateway, model):
    model.add(create_stalled_reply("Half"))
    ana = await start_gateway()
    async with ana.stream("POST", AG_UI_PATH, json=build_run_input("A")) as response:
        await ana.request_json(
            "POST", f"/conversations/{response.headers['x-conversation-id']}/abort"
        )
        await response.aread()
    assert parse_events(response)[-1]["outcome"] == {"type": "cancelled"}


async def test_base64_files_are_accepted_and_urls_are_rejected(start_gateway, model):
    model.add("Seen.", "Seen.")
    ana = await start_gateway()
    encoded = base64.b64encode(b"GIF89a..").decode()

    def post_agui_file(**source):
        content = [{"type": "text", "text": "Look"}, {"type": "image", "source": source}]
        return ana.post(
            AG_UI_PATH, json=build_run_input({"id": "1", "role": "user", "content": content})
        )

    def post_ai_sdk_file(url):
        message = {"id": "1", "role": "user", "parts": [{"type": "file", "url": url}]}
        return ana.post(AI_SDK_PATH, json={"id": "c", "messages": [message]})

    assert (await post_agui_file(type="url", value="https://example.com/a.png")).status_code == 400
    assert (await post_ai_sdk_file("https://example.com/a.png")).status_code == 400
    await post_agui_file(type="data", value=encoded, mimeType="image/png")
    await post_ai_sdk_file(f"data:image/png;base64,{encoded}")
    assert [request.messages[-1].media[0].media_type for request in model.requests] == [
        "image/gif"
    ] * 2


async def test_message_with_a_changed_file_is_not_a_repeat(start_gateway, model):
    model.add("First.", "Second.")
    ana = await start_gateway()
    for file in (b"One", b"Two"):
        source = {"type": "data", "value": base64.b64encode(file).decode(), "mimeType": "text/csv"}
        message = {"id": "1", "role": "user", "content": [{"type": "document", "source": source}]}
        await ana.post(AG_UI_PATH, json=build_run_input(message))
    assert [request.messages[-1].media[0].blob.data for request in model.requests] == [
        b"One",
        b"Two",
    ]


@pytest.fixture
def webhook_replies():
    return []


@pytest.fixture
async def webhook(webhook_replies):
    """A `Webhook` whose replies are verified, and then appended to `webhook_replies`."""
    # An independent implementation of Standard Webhooks. It makes no requests.
    verifier = openai.OpenAI(api_key="unused", webhook_secret=SECRET).webhooks

    async def receive_reply(scope, receive, send):
        if scope["type"] == "http":
            body = (await receive())["body"]
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            verifier.verify_signature(body, headers)
            webhook_replies.append(json.loads(body))
            await Response()(scope, receive, send)

    async with serve_app(receive_reply) as url:
        yield Webhook(SECRET, reply_to=str(url))


def post_signed_message(client, webhook, message_id, text, *, timestamp=None, signed_body=None):
    body = json.dumps({"user": "ana", "text": text}).encode()
    headers = webhook.sign(message_id, signed_body or body, timestamp)
    return client.post("/channels/sms", content=body, headers=headers)


async def test_webhook_delivers_once_per_message_and_again_after_a_wait(
    webhook, webhook_replies, start_gateway, model
):
    ana = await start_gateway(channels={"sms": webhook})
    platform = ana.create_client()
    model.add("Hello.", call("cancel_debt", amount=5), "Written off.")
    for _ in range(2):
        assert (await post_signed_message(platform, webhook, "1", "Hi")).status_code == 200
        await wait_until(lambda: webhook_replies)
    await post_signed_message(platform, webhook, "2", "Please")
    await wait_until(lambda: len(webhook_replies) == 2)
    sam = ana.create_client("sam")
    (wait,) = (await sam.request_json("GET", "/pending"))["pending"]
    answer = {"id": wait["id"], "approve": True}
    await sam.request_json("POST", f"/conversations/{wait['conversation']}/answers", answer)
    await wait_until(lambda: len(webhook_replies) == 3)
    assert [(reply["in_reply_to"], reply["status"]) for reply in webhook_replies] == [
        *(("1", "done"), ("2", "waiting"), ("2", "done"))
    ]
    assert (webhook_replies[0]["text"], webhook_replies[2]["text"]) == ("Hello.", "Written off.")
    # The platform's user "ana" is not the gateway's user "ana".
    assert (await ana.request_json("GET", "/conversations"))["conversations"] == []


async def test_webhook_delivers_the_report_of_a_detached_call(
    webhook, webhook_replies, start_gateway, model
):
    ana = await start_gateway(channels={"sms": webhook})
    platform = ana.create_client()
    model.add(call("cancel_debt", amount=5), "Not yet.", "Written off.")
    await post_signed_message(platform, webhook, "1", "Please")
    await wait_until(lambda: webhook_replies)
    await post_signed_message(platform, webhook, "2", "Any news?")
    await wait_until(lambda: len(webhook_replies) >= 2)
    (wait,) = await ana.agent.pending()
    await ana.agent.conversation(wait.conversation).answer(wait.id, approve=True)
    await wait_until(lambda: len(webhook_replies) >= 3)
    assert [(reply["in_reply_to"], reply["text"]) for reply in webhook_replies[1:]] == [
        ("2", "Not yet."),
        ("1", "Written off."),
    ]


async def test_webhook_rejects_missing_invalid_and_expired_signatures(webhook, start_gateway):
    ana = await start_gateway(channels={"sms": webhook})
    platform = ana.create_client()
    unsigned = await ana.post("/channels/sms", json={"user": "ana", "text": "Hi"})
    altered = await post_signed_message(platform, webhook, "1", "Hi", signed_body=b"{}")
    expired = await post_signed_message(
        platform, webhook, "1", "Hi", timestamp=int(time.time()) - 3600
    )
    assert [response.status_code for response in (unsigned, altered, expired)] == [401] * 3
    assert await ana.agent.conversations() == []
