"""A user is a tenant and an id, and reaches nothing of another tenant."""

import hashlib
import json
import time

import jwt
import pytest
from websockets.asyncio.client import connect

from tests.gateway.serving import get_conversation_id, list_messages
from tests.waiting import wait_until
from viewfinder import Agent, UsageError
from viewfinder.gateway import JWT, Gateway, Limits, StaticTokens, User, Webhook
from viewfinder.kit import Form, Tabs
from viewfinder.stores import MemoryStore, assign_tenants
from viewfinder.testing import call

KEY = "a secret that is long enough for HS256"
AUTH = StaticTokens(
    {
        "ana": User("ana", tenant="north"),
        "north staff": User("sam", tenant="north", roles=["staff", "operator"]),
        "south ana": User("ana", tenant="south"),
        "south staff": User("sam", tenant="south", roles=["staff", "operator"]),
        "south ana as staff": User("ana", tenant="south", roles=["staff", "operator"]),
        "no tenant": User("ana", roles=["staff", "operator"]),
    }
)
OUTSIDERS = ["south ana", "south staff", "south ana as staff", "no tenant"]
INSPECTOR_PATHS = ["outline", "tick", "parts", "body", "file", "recording", "fork"]


async def post_to_thread(client, text, thread_id="1"):
    """Send `text` through AG-UI, and return the id of the conversation that takes it."""
    message = {"id": text, "role": "user", "content": text}
    body = {"threadId": thread_id, "runId": "1", "messages": [message]}
    response = await client.post("/agents/support/ag-ui", json=body)
    assert response.status_code == 200, response.text
    return response.headers["x-conversation-id"]


@pytest.mark.parametrize("token", OUTSIDERS)
async def test_no_endpoint_exposes_a_conversation_to_another_tenant(start_gateway, model, token):
    model.add("PRIVATE reply", call("cancel_debt", amount=987654321))
    ana = await start_gateway(
        auth=AUTH,
        share_tools=True,
        inspector=True,
        tabs=Tabs(),
        forms=[Form("support", "A form.", {"type": "object", "properties": {}})],
    )
    chat_path = await ana.create_conversation()
    chat_id = get_conversation_id(chat_path)
    file_id = (await ana.post(f"{chat_path}/files", content=b"PRIVATE file")).json()["id"]
    await ana.send_and_wait(chat_path, "PRIVATE words", files=[file_id])
    await ana.request_json("POST", f"{chat_path}/feedback", {"rating": "negative"})
    (wait,) = (await ana.send_and_wait(chat_path, "Cancel my debt"))["pending"]
    initial_log = await ana.get_local_conversation(chat_path).log()
    model.add(*[repr] * 3)  # Replies with its whole input.
    message = {
        "id": "m",
        "role": "user",
        "content": "Hi",
        "parts": [{"type": "text", "text": "Hi"}],
    }
    body = {
        "id": wait["id"],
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
        "threadId": chat_id,
        "runId": "r",
        "messages": [message],
    }
    arguments = {"name": "support", "arguments": {"message": "Hi", "conversation": chat_id}}
    adapter_bodies = {
        "/agents/{name}/ai-sdk": {"id": chat_id, "messages": [message | {"id": "n"}]},
        "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments},
    }
    outsider = ana.create_client(token)

    def assert_reveals_nothing(text, label):
        text = text.replace(f'"threadId":"{chat_id}"', "")  # AG-UI echoes the client's thread id.
        assert not any(secret in text for secret in ("PRIVATE", "987654321", chat_id)), label

    document = await ana.request_json("GET", "/openapi.json")
    for template, operations in document["paths"].items():
        for method in map(str.upper, operations):
            path = template.format(id=chat_id, file=file_id, name="support", tab="t")
            request_body = adapter_bodies.get(template, body)
            async with outsider.stream(method, path, json=request_body) as response:
                if "{id}" in template:
                    assert response.status_code == 404, template
                if template != "/tabs/{tab}/events":  # That stream never ends.
                    assert_reveals_nothing((await response.aread()).decode(), template)

    async with connect(f"{ana.url.replace('http', 'ws')}/ws", proxy=None) as socket:
        for path in (chat_path, f"{chat_path}/events"):
            await socket.send(json.dumps({"id": 1, "method": "GET", "path": path, "token": token}))
            assert json.loads(await socket.recv())["status"] == 404

    query = {"id": chat_id, "tick": 1, "stop": 5, "count": 5, "hash": file_id}
    for name in INSPECTOR_PATHS:
        response = await outsider.request(
            "POST" if name == "fork" else "GET",
            f"/inspector/api/{name}",
            params=query,
            headers={"x-viewfinder-inspector": "1"},
        )
        assert response.status_code == (403 if token == "south ana" else 404), name
    for name in ("conversations", "feedback"):
        for filters in ({}, {"search": chat_id}, {"search": "ana"}, {"tenant": "north"}):
            response = await outsider.get(f"/inspector/api/{name}", params=filters)
            assert_reveals_nothing(response.text, (name, filters))

    assert not model.steps  # Each adapter ran, in a conversation of the outsider's own.
    assert await ana.get_local_conversation(chat_path).log() == initial_log


async def test_roles_hold_within_the_tenant(start_gateway, model):
    model.add(call("cancel_debt", amount=5), "Cancelled.")
    ana = await start_gateway(auth=AUTH, inspector=True)
    chat_path = await ana.create_conversation()
    await ana.send_and_wait(chat_path, "Cancel my debt")
    staff = ana.create_client("north staff")
    (wait,) = (await staff.request_json("GET", "/pending"))["pending"]
    await staff.request_json("POST", f"{chat_path}/answers", {"id": wait["id"], "approve": True})
    assert list_messages(await ana.wait_for_idle(chat_path))[-1] == ("assistant", "Cancelled.")

    fork_query = {"id": wait["conversation"], "tick": 2}
    headers = {"x-viewfinder-inspector": "1"}
    await staff.post("/inspector/api/fork", params=fork_query, headers=headers)
    listed = await staff.request_json("GET", "/inspector/api/conversations")
    assert [info["tenant"] for info in listed["items"]] == ["north", "north"]


async def test_same_thread_and_user_id_give_each_tenant_a_conversation(start_gateway, model):
    model.add(*["Hello."] * 6)
    ana = await start_gateway(auth=AUTH)
    clients = [ana, ana.create_client("south ana"), ana.create_client("no tenant")]
    first_ids = [await post_to_thread(client, "One") for client in clients]
    assert [await post_to_thread(client, "Two") for client in clients] == first_ids
    assert [len(request.messages) for request in model.requests] == [1, 1, 1, 3, 3, 3]
    infos = [await ana.agent.conversation(chat_id).info() for chat_id in first_ids]
    assert [info.tenant for info in infos] == ["north", "south", None]


async def test_thread_without_a_tenant_keeps_its_id_and_follows_an_assigned_tenant(
    start_gateway, model
):
    model.add(*["Hello."] * 4)
    ana = await start_gateway(auth=AUTH)
    user_without_tenant = ana.create_client("no tenant")
    released_id = hashlib.sha256(b'["agent","ana","1"]').hexdigest()[:32]
    assert await post_to_thread(user_without_tenant, "One") == released_id

    await assign_tenants(ana.agent.store, lambda info: "north")

    assert await post_to_thread(ana, "Two") == released_id
    other_id = await post_to_thread(user_without_tenant, "Three")
    assert other_id != released_id
    assert await post_to_thread(user_without_tenant, "Four") == other_id
    assert [len(request.messages) for request in model.requests] == [1, 3, 1, 3]


@pytest.mark.parametrize("limits", [Limits(requests_per_minute=2), Limits(messages_per_minute=1)])
async def test_rate_limits_are_separate(start_gateway, model, limits):
    model.add("Hello.", "Hello.")
    ana = await start_gateway(auth=AUTH, limits=limits)
    for client in (ana, ana.create_client("south ana")):
        chat_path = await client.create_conversation()
        await client.send_message(chat_path, "Hi")
        assert (await client.post(f"{chat_path}/messages", json={"text": "Hi"})).status_code == 429


async def test_token_usage_is_charged_to_the_tenant(start_gateway, model):
    model.add(*["Hello."] * 3)
    ana = await start_gateway(auth=AUTH, limits=Limits(tokens_per_hour=2))
    chat_path = await ana.create_conversation()
    await ana.send_and_wait(chat_path, "Hi")
    assert (await ana.post(f"{chat_path}/messages", json={"text": "Hi"})).status_code == 429
    await post_to_thread(ana.create_client("south ana"), "Hi")


async def test_stream_limits_and_tabs_are_separate(start_gateway):
    tabs = Tabs()
    ana = await start_gateway(auth=AUTH, tabs=tabs, limits=Limits(streams=1))
    async with (
        ana.stream("GET", "/tabs/north-tab/events"),
        ana.create_client("south ana").stream("GET", "/tabs/south-tab/events") as response,
    ):
        assert response.status_code == 200
        for tenant in ("north", "south"):
            connected = await wait_until(lambda tenant=tenant: tabs.connected("ana", tenant=tenant))
            assert connected == [f"{tenant}-tab"]
        assert await tabs.connected("ana") == []
        assert not await tabs.get_channel("ana", "north-tab", tenant="south").is_connected()


@pytest.mark.parametrize(
    ("token", "header_value", "expected_status"),
    [
        ("ana", "north/ana", 200),
        ("ana", "ana", 200),
        ("ana", "/ana", 409),
        ("south ana", "north/ana", 409),
        ("no tenant", "north/ana", 409),
        ("no tenant", "/ana", 200),
    ],
)
async def test_expected_user_includes_the_tenant(
    start_gateway, token, header_value, expected_status
):
    client = (await start_gateway(auth=AUTH)).create_client(token)
    response = await client.post("/conversations", headers={"x-expected-user": header_value})
    assert response.status_code == expected_status


async def test_jwt_needs_its_tenant_claim(start_gateway):
    ana = await start_gateway(auth=JWT(KEY, tenant_claim="org"))

    async def get_current_user(**claims):
        claims |= {"sub": "ana", "exp": int(time.time()) + 60}
        token = jwt.encode(claims, jwt.Key.load(KEY, "HS256"), algorithm="HS256")
        return await ana.create_client(token).get("/me")

    assert (await get_current_user(org=7)).json() == {"id": "ana", "tenant": "7"}
    for claims in ({}, {"org": None}, {"org": ""}, {"org": ["north"]}):
        assert (await get_current_user(**claims)).status_code == 401


async def test_webhook_conversation_has_the_tenant_of_its_channel(start_gateway, model):
    class UndeliveredWebhook(Webhook):
        async def deliver(self, message, reply):
            pass

    model.add("Hello.")
    webhook = UndeliveredWebhook(KEY, reply_to="", tenant="north")
    ana = await start_gateway(auth=AUTH, channels={"sms": webhook})
    body = b'{"user": "1", "text": "Hi", "tenant": "south"}'
    await ana.post("/channels/sms", content=body, headers=webhook.sign("1", body))
    (info,) = await ana.agent.conversations()
    assert (info.owner, info.tenant) == ("sms:1", "north")


def test_user_with_props_must_give_a_tenant():
    with pytest.raises(UsageError, match="tenant=None"):
        User("ana", props={"shop": "north"})
    assert User("ana", props={"plan": "pro"}, tenant=None).tenant is None
    assert User("ana") == User("ana", tenant=None) != User("ana", tenant="north")


@pytest.mark.parametrize("tenant", ["", False, ["north"]])
def test_invalid_tenant_is_rejected(tenant):
    with pytest.raises(UsageError, match=r"User\.tenant"):
        User("ana", tenant=tenant)


def test_gateway_with_auth_needs_an_explicit_store():
    with pytest.raises(UsageError, match=r"'b' has no store=.*MemoryStore\(\)"):
        Gateway({"a": Agent(store=MemoryStore()), "b": Agent()}, auth=AUTH)
    Gateway(Agent(), auth=None)
