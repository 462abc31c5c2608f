"""Access control: authentication, ownership, origins and hosts."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import HTTPException

from tests.gateway.serving import (
    get_conversation_id,
    list_messages,
)
from viewfinder import UsageError
from viewfinder.gateway import JWT, StaticTokens, User, Webhook, streams
from viewfinder.kit import Form, Tabs
from viewfinder.testing import call

KEY = "a secret that is long enough for HS256"
JWT_KEY = jwt.Key.load(KEY, "HS256")
PUBLIC_PATHS = {"/", "/health", "/openapi.json", "/viewfinder.js", "/viewfinder-helpers.js"}


async def test_no_endpoint_exposes_a_conversation_to_another_or_anonymous_user(
    start_gateway, model
):
    model.add("PRIVATE reply", call("refund_order", order="PRIVATE order"))
    ana = await start_gateway(
        chat_page=True,
        share_tools=True,
        tabs=Tabs(),
        forms=[Form("support", "A form.", {"type": "object", "properties": {}})],
        channels={"support": Webhook(KEY, reply_to="http://127.0.0.1/unused")},
    )
    chat_path = await ana.create_conversation()
    chat_id = get_conversation_id(chat_path)
    file_id = (await ana.post(f"{chat_path}/files", content=b"PRIVATE file")).json()["id"]
    await ana.send_and_wait(chat_path, "PRIVATE words", files=[file_id])
    initial_view = await ana.send_and_wait(chat_path, "Refund")
    wait_id = initial_view["pending"][0]["id"]
    model.add(*[lambda request: repr(request)] * 3)  # Replies with its whole input.
    # A body that every endpoint would accept from Ana, with her ids in every id field.
    body = {
        "id": wait_id,
        "approve": True,
        "text": "Hi",
        "title": "Mine",
        "rating": "negative",
        "call": wait_id,
        "tab": "t",
        "by": "b",
        "outcome": {"status": "success"},
        "page": None,
        "step": "begin",
        "values": {},
        "threadId": chat_id,
        "runId": "r",
        "resume": [{"interruptId": wait_id, "status": "resolved", "payload": True}],
        "messages": [
            {"id": "m", "role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]}
        ],
    }
    arguments = {"name": "support", "arguments": {"message": "Hi", "conversation": chat_id}}
    adapter_bodies = {
        "/agents/{name}/ai-sdk": {"id": chat_id, "messages": [body["messages"][0] | {"id": "n"}]},
        "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments},
    }
    document = await ana.request_json("GET", "/openapi.json")
    operations = {
        (method.upper(), template): operation
        for template, operations_by_method in document["paths"].items()
        for method, operation in operations_by_method.items()
    }
    public_templates = {
        template for (_, template), operation in operations.items() if "security" in operation
    }
    assert public_templates == PUBLIC_PATHS | {"/channels/{name}"}
    for token in ("bob", None, "invalid"):
        client = ana.create_client(token)
        is_authenticated = token == "bob"
        for method, template in operations:
            path = template.format(id=chat_id, file=file_id, name="support", tab="t")
            request_body = adapter_bodies.get(template, body)
            async with client.stream(method, path, json=request_body) as response:
                is_infinite = template == "/tabs/{tab}/events"
                text = "" if is_infinite else (await response.aread()).decode()
            label = f"{method} {template} with the token {token}"
            assert "PRIVATE" not in text, label
            # AG-UI echoes the thread id that the client sent.
            assert chat_id not in text.replace(f'"threadId":"{chat_id}"', ""), label
            if template in PUBLIC_PATHS or (is_authenticated and template in adapter_bodies):
                assert response.status_code == 200, label
            elif not is_authenticated:
                assert response.status_code == 401, label
            elif "{id}" in template:
                assert response.status_code == 404, label
    assert not model.steps  # Each adapter ran, in a conversation of Bob's own.
    assert await ana.request_json("GET", chat_path) == initial_view


async def test_same_thread_id_gives_each_user_a_separate_conversation(start_gateway, model):
    model.add("For Ana.", "For Bob.")
    ana = await start_gateway()
    for client in (ana, ana.create_client("bob")):
        message = {"id": "1", "role": "user", "content": "Hi"}
        body = {"threadId": "1", "runId": "1", "messages": [message]}
        response = await client.post("/agents/support/ag-ui", json=body)
    view = await client.request_json(
        "GET", f"/conversations/{response.headers['x-conversation-id']}"
    )
    assert list_messages(view) == [("user", "Hi"), ("assistant", "For Bob.")]


async def test_mismatched_expected_user_is_rejected_without_side_effects(start_gateway):
    ana = await start_gateway(auth=lambda request: "zoë 100%")
    rejected = await ana.post("/conversations", headers={"x-expected-user": "ana"})
    assert (rejected.status_code, rejected.json()["error"]["code"]) == (409, "user_changed")
    listed = await ana.get("/conversations", headers={"x-expected-user": "zo%C3%AB%20100%25"})
    assert listed.json()["conversations"] == []


async def test_conversation_without_an_owner_is_not_found(start_gateway):
    ana = await start_gateway()
    await ana.agent.conversation("nightly").create()
    assert (await ana.get("/conversations/nightly")).status_code == 404


async def get_create_status(client, token=None, **headers):
    """Try to create a conversation with `headers`, and return the status code."""
    if token:
        headers["authorization"] = f"Bearer {token}"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return (await client.post("/conversations", headers=headers)).status_code


@pytest.mark.filterwarnings("error::jwt.warnings.RemovedInPyjwt3Warning")
async def test_jwt_signature_and_claims_are_verified(start_gateway):
    auth = JWT(
        KEY,
        audience="shop",
        user=lambda claims: User(claims["sub"], tenant=None, props={"org": claims["org"]}),
    )
    ana = await start_gateway(auth=auth)
    claims = {"sub": "ana", "org": 7, "aud": "shop", "exp": time.time() + 600}
    assert await get_create_status(ana, jwt.encode(claims, JWT_KEY)) == 200
    infos = await ana.agent.conversations()
    assert [(info.owner, info.props) for info in infos] == [("ana", {"org": 7})]
    for token in [
        jwt.encode(claims | {"exp": time.time() - 600}, JWT_KEY),
        jwt.encode(claims | {"aud": "bank"}, JWT_KEY),
        jwt.encode({name: value for name, value in claims.items() if name != "exp"}, JWT_KEY),
        jwt.encode(claims, jwt.Key.load(KEY[::-1], "HS256")),
        jwt.encode(claims, None, "none"),
        "malformed",
    ]:
        assert await get_create_status(ana, token) == 401


async def test_jwt_accepts_an_asymmetric_key(start_gateway):
    key = ec.generate_private_key(ec.SECP256R1())
    ana = await start_gateway(auth=JWT(key.public_key(), algorithms=["ES256"]))
    claims = {"sub": "ana", "exp": time.time() + 600}
    assert await get_create_status(ana, jwt.encode(claims, jwt.Key.load(key, "ES256"))) == 200
    assert await get_create_status(ana, jwt.encode(claims, JWT_KEY)) == 401


async def test_jwt_accepts_each_listed_algorithm_and_no_other(start_gateway):
    secret = KEY * 2
    ana = await start_gateway(auth=JWT(secret, algorithms=["HS256", "HS384"]))
    claims = {"sub": "ana", "exp": time.time() + 600}
    for algorithm, expected_status in [("HS256", 200), ("HS384", 200), ("HS512", 401)]:
        token = jwt.encode(claims, jwt.Key.load(secret, algorithm))
        assert await get_create_status(ana, token) == expected_status


def test_insecure_auth_configuration_is_rejected():
    with pytest.raises(UsageError):
        StaticTokens({"": "ana"})
    with pytest.raises(UsageError):
        JWT(KEY, algorithms=["none"])


async def test_auth_accepts_a_synchronous_function(start_gateway):
    def identify_user(request):
        identity = request.headers["x-identity"]
        if identity == "banned":
            raise HTTPException(403, "Banned.")
        return json.loads(identity)

    ana = await start_gateway(auth=identify_user)
    expected_statuses = {
        "0": 200,
        "null": 401,
        "false": 401,
        '""': 401,
        "banned": 403,
        "true": 500,
        "{": 500,
    }
    assert {
        identity: await get_create_status(ana, x_identity=identity)
        for identity in expected_statuses
    } == expected_statuses
    assert [info.owner for info in await ana.agent.conversations()] == ["0"]


async def test_stream_ends_when_its_credentials_become_invalid(start_gateway, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_INTERVAL", 0.02)
    monkeypatch.setattr(streams, "CREDENTIAL_CHECK_INTERVAL", 0.02)
    current_user = "ana"

    async def identify_user(request):
        return current_user

    ana = await start_gateway(auth=identify_user)
    async with ana.open_events(await ana.create_conversation()) as reader:
        current_user = None
        assert await reader.read_to_end() == []


async def test_cross_origin_request_with_a_cookie_is_rejected(start_gateway):
    async def identify_user(request):
        return request.cookies.get("session")

    ana = (await start_gateway(auth=identify_user)).create_client(cookies={"session": "ana"})
    assert await get_create_status(ana) == await get_create_status(ana, origin=ana.url) == 200
    assert (
        await get_create_status(ana, origin="https://proxied.test", sec_fetch_site="same-origin")
        == 200
    )
    for origin in ("https://evil.test", "null", f"{ana.url}0"):
        assert await get_create_status(ana, origin=origin) == 403
    preflight = {"origin": "https://evil.test", "access-control-request-method": "POST"}
    response = await ana.options("/conversations", headers=preflight)
    assert "access-control-allow-origin" not in response.headers


async def test_allowed_origin_gets_cors_headers(start_gateway):
    ana = await start_gateway(origins=["https://App.test/"])
    preflight_headers = {
        "access-control-request-method": "PATCH",
        "access-control-request-headers": "authorization",
    }
    for origin, expected in [("https://app.test", 200), ("https://evil.test", 400)]:
        response = await ana.options(
            "/conversations/x", headers={"origin": origin, **preflight_headers}
        )
        assert response.status_code == expected
    response = await ana.create_client().get("/agents", headers={"origin": "https://app.test"})
    assert response.status_code == 401
    assert response.headers["access-control-allow-origin"] == "https://app.test"
    assert await get_create_status(ana, origin="https://evil.test") == 403


async def test_without_auth_only_loopback_hosts_are_allowed(start_gateway):
    anonymous = (await start_gateway(auth=None)).create_client()
    expected_statuses = {
        "localhost:8000": 200,
        "[::1]:80": 200,
        "evil.test": 403,
        "localhost.evil.test": 403,
    }
    assert {
        host: await get_create_status(anonymous, host=host) for host in expected_statuses
    } == expected_statuses
    assert await get_create_status(anonymous, origin="https://evil.test") == 403


async def test_inspector_is_disabled_by_default_and_requires_the_operator_role(start_gateway):
    path = "/inspector/api/conversations"
    assert (await (await start_gateway()).create_client("olga").get(path)).status_code == 404
    ana = await start_gateway(inspector=True)
    clients = [ana, ana.create_client(), ana.create_client("olga")]
    assert [(await client.get(path)).status_code for client in clients] == [403, 403, 200]
    assert (await ana.get("/inspector", follow_redirects=True)).url.path == "/inspector/"


async def test_chat_page_omits_the_token_and_bundle_is_cacheable(start_gateway):
    assert (await (await start_gateway()).get("/")).status_code == 404
    anonymous = (await start_gateway(chat_page=True)).create_client()
    page = await anonymous.get("/?token=<SECRET>")
    assert "viewfinder-chat" in page.text
    assert "SECRET" not in page.text
    assert page.headers["referrer-policy"] == "strict-origin"
    bundle = await anonymous.get("/viewfinder.js")
    assert bundle.headers["content-encoding"] == "gzip"
    assert "viewfinder-chat" in bundle.text
    revalidated = await anonymous.get(
        "/viewfinder.js", headers={"if-none-match": bundle.headers["etag"]}
    )
    assert revalidated.status_code == 304


async def test_me_endpoint_returns_the_user_id(start_gateway):
    ana = await start_gateway()
    response = await ana.get("/me")
    assert response.json() == {"id": "ana", "tenant": None}
    assert response.headers["cache-control"] == "no-store"
    assert (await ana.create_client().get("/me")).status_code == 401
