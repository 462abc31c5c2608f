"""A request that is in progress during a deletion does not restore the conversation."""

import asyncio

import pytest

from tests.gateway.fixtures import BlockingStep, refund_order
from tests.gateway.serving import get_conversation_id
from tests.waiting import wait_until
from viewfinder import Agent, tool
from viewfinder.gateway import ChannelAdapter, Incoming
from viewfinder.kit import Form
from viewfinder.stores import Query, SQLiteStore
from viewfinder.testing import call


class InterceptingStore(SQLiteStore):
    """Awaits `after_lookup` once, between the next lookup of a conversation and its result."""

    after_lookup = None

    async def info(self, id):
        info = await super().info(id)
        after_lookup, self.after_lookup = self.after_lookup, None
        if after_lookup:
            await after_lookup()
        return info


@tool(audience="user")
def support() -> str:
    """Do nothing."""
    return "Done."


@pytest.fixture
def agent(model, tmp_path):
    store = InterceptingStore(tmp_path / "chats.db")
    return Agent(model=model, tools=[refund_order, support], store=store)


def list_errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("is_id_reused", [False, True])
async def test_no_endpoint_writes_after_a_deletion(
    start_gateway, agent, model, caplog, is_id_reused
):
    form = Form("support", "A form.", {"type": "object", "properties": {}})
    ana = await start_gateway(agent, forms=[form])
    document = await ana.request_json("GET", "/openapi.json")
    operations = [
        (method.upper(), template)
        for template, methods in document["paths"].items()
        for method in methods
        if "{id}" in template or template.startswith("/agents/") or template == "/mcp"
    ]
    for method, template in operations:
        model.add(call("refund_order", order="A7"))
        chat_path = await ana.create_conversation()
        (wait,) = (await ana.send_and_wait(chat_path, "Refund"))["pending"]
        chat = ana.get_local_conversation(chat_path)

        async def delete_conversation(chat=chat):
            await chat.delete()
            if is_id_reused:
                await agent.conversation(chat.id, owner="bob").create()

        message = {"id": "m", "role": "user", "content": "Hi"}
        message["parts"] = [{"type": "text", "text": "Hi"}]
        body = {
            "id": chat.id if template.endswith("ai-sdk") else wait["id"],
            "approve": True,
            "text": "Hi",
            "title": "Mine",
            "rating": "negative",
            "call": wait["id"],
            "tab": "t",
            "by": "b",
            "outcome": {"status": "success"},
            "page": None,
            "step": "begin",
            "values": {},
            "threadId": chat.id,
            "runId": "r",
            "messages": [message],
        }
        if template == "/mcp":
            params = {"name": "support", "arguments": {"message": "Hi", "conversation": chat.id}}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        agent.store.after_lookup = delete_conversation
        path = template.format(id=chat.id, file="f", name="support")
        response = await ana.request(method, path, json=body)

        if template == "/mcp":
            assert "There is no such conversation." in response.text
        elif method in ("POST", "PATCH") and not template.endswith("/channels/{name}"):
            assert response.status_code == 404, template
        log = await agent.conversation(chat.id).log()
        assert [event.type for event in log] == ["created"] * is_id_reused, template
    assert list_errors(caplog) == []


async def test_upload_in_progress_is_rejected(start_gateway, agent):
    ana = await start_gateway(agent)
    chat_path = await ana.create_conversation()
    is_looked_up = asyncio.Event()

    async def signal_lookup():
        is_looked_up.set()

    async def stream_file():
        yield b"first half, "
        await is_looked_up.wait()
        await ana.request_json("DELETE", chat_path)
        yield b"second half"

    agent.store.after_lookup = signal_lookup
    assert (await ana.post(f"{chat_path}/files", content=stream_file())).status_code == 404
    assert await agent.store.info(get_conversation_id(chat_path)) is None


async def test_channel_delivery_does_not_restore_a_new_thread(start_gateway, agent, model, caplog):
    delivery_tasks = []

    class DeletingChannel(ChannelAdapter):
        async def read(self, headers, body):
            return Incoming(id=body.decode(), user="ana", thread="1", text="Hi")

        async def deliver(self, message, reply):
            await agent.conversation(reply.conversation).delete()
            delivery_tasks.append(asyncio.current_task())

    model.add("Hello.", "Hello again.")
    ana = await start_gateway(agent, channels={"sms": DeletingChannel()})
    for message_id in ("1", "2"):  # The thread is usable again after the deletion.
        await ana.post("/channels/sms", content=message_id)
        await wait_until(lambda: delivery_tasks)
        await asyncio.wait([delivery_tasks.pop()])
        assert await agent.store.find(Query()) == []
    assert [len(request.messages) for request in model.requests] == [1, 1]
    assert list_errors(caplog) == []


async def test_deletion_during_a_run_ends_an_adapter_stream(start_gateway, agent, model, caplog):
    step = BlockingStep()
    model.add(step)
    ana = await start_gateway(agent)
    body = {
        "threadId": "1",
        "runId": "1",
        "messages": [{"id": "1", "role": "user", "content": "Hi"}],
    }
    async with ana.stream("POST", "/agents/support/ag-ui", json=body) as response:
        await step.started.wait()
        await agent.conversation(response.headers["x-conversation-id"]).delete()
        await response.aread()
    assert await agent.store.find(Query()) == []
    assert list_errors(caplog) == []
