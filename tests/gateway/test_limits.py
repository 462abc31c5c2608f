"""Size, count and rate limits, and uploads."""

import asyncio
import json
import socket
from urllib.parse import urlsplit

import pytest

from tests.gateway.fixtures import BlockingStep
from tests.gateway.serving import (
    list_messages,
)
from tests.waiting import wait_until
from viewfinder import Usage
from viewfinder.gateway import Limits
from viewfinder.testing import Say, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def test_body_over_the_default_limits_is_rejected(start_gateway):
    ana = await start_gateway()
    path = f"{await ana.create_conversation()}/messages"

    async def generate_chunks():
        for _ in range(40):
            yield b" " * 65536

    def build_nested_json(depth):
        return '{"text": "", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    large_body = json.dumps({"text": "x" * 2**20})
    for body in (large_body, generate_chunks(), build_nested_json(65), build_nested_json(100_000)):
        assert (await ana.post(path, content=body)).json()["error"]["code"] == "too_large"
    long_message = {"id": "1", "role": "user", "content": "x" * (2**20 + 1)}
    for fields in ({"messages": [long_message]}, {"state": [0] * 2_000_000}):
        body = {"threadId": "t", "runId": "r", **fields}
        assert (await ana.post("/agents/support/ag-ui", json=body)).status_code == 413
    assert "empty" in (await ana.post(path, content=build_nested_json(64))).text


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b'{"text": 1}', b'{"text": " "}', b"\xff", b'{"text": "a", "id": ""}']
)
async def test_invalid_body_returns_400(start_gateway, body):
    ana = await start_gateway()
    response = await ana.post(f"{await ana.create_conversation()}/messages", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "bad_request")


async def test_concurrent_messages_cannot_exceed_the_queue_limit(start_gateway, model):
    blocking_step = BlockingStep()
    model.add(blocking_step)
    ana = await start_gateway(limits=Limits(queued_messages=3))
    chat_path = await ana.create_conversation()
    await ana.send_message(chat_path, "First")
    await blocking_step.started.wait()

    def post_message(message_id):
        return ana.post(f"{chat_path}/messages", json={"text": "More", "id": str(message_id)})

    responses = await asyncio.gather(*map(post_message, range(20)))
    queued = (await ana.request_json("GET", chat_path))["queued"]
    assert len(queued) == 3
    assert sorted(response.status_code for response in responses) == [200] * 3 + [429] * 17
    assert (await post_message(queued[0]["id"])).status_code == 200  # A repeated id.
    await ana.request_json("POST", f"{chat_path}/abort")
    model.add(*["Fine."] * 4)
    assert (await post_message("after")).status_code == 200


async def test_rate_limits_apply_per_user(start_gateway, model):
    model.add("One.")
    ana = await start_gateway(limits=Limits(requests_per_minute=4, messages_per_minute=1))
    chat_path = await ana.create_conversation()
    await ana.send_message(chat_path, "One")
    rejected = await ana.post(f"{chat_path}/messages", json={"text": "Two"})
    assert rejected.status_code == 429
    assert "messages a minute" in rejected.text
    assert 0 < int(rejected.headers["retry-after"]) <= 60
    assert [(await ana.get("/agents")).status_code for _ in range(2)] == [200, 429]
    await ana.create_client("bob").request_json("GET", "/agents")


async def test_token_limit_applies_across_a_users_conversations(start_gateway, model):
    model.add(Say("Costly.", usage=Usage(5000, 500)), "For Bob.")
    ana = await start_gateway(limits=Limits(tokens_per_hour=1000))
    await ana.send_and_wait(await ana.create_conversation(), "One")
    chat_path = await ana.create_conversation()

    async def fetch_rate_limit_error():
        response = await ana.post(f"{chat_path}/resume")
        return response.status_code == 429 and response.text

    assert "tokens an hour" in await wait_until(fetch_rate_limit_error)
    assert (await ana.post(f"{chat_path}/messages", json={"text": "Two"})).status_code == 429
    bob = ana.create_client("bob")
    assert (
        list_messages(await bob.send_and_wait(await bob.create_conversation(), "Hi"))[-1][1]
        == "For Bob."
    )


async def test_conversation_that_is_never_idle_is_charged(start_gateway, model):
    first_step = BlockingStep(Say("Costly.", usage=Usage(5000, 500)))
    second_step = BlockingStep()
    model.add(first_step, second_step)
    ana = await start_gateway(limits=Limits(tokens_per_hour=1000))
    chat_path = await ana.create_conversation()
    await ana.send_message(chat_path, "One")
    await first_step.started.wait()
    await ana.send_message(chat_path, "Two")
    first_step.released.set()
    await second_step.started.wait()
    rejected = await ana.post(f"{chat_path}/messages", json={"text": "Three"})
    assert rejected.status_code == 429
    assert "tokens an hour" in rejected.text


async def test_default_limits_accept_hundreds_of_queued_messages(start_gateway, model):
    model.add(BlockingStep())
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    for index in range(300):
        await ana.send_message(chat_path, f"Message {index}")
    assert len((await ana.request_json("GET", chat_path))["queued"]) == 299


async def test_concurrent_uploads_cannot_exceed_the_conversation_limit(start_gateway):
    ana = await start_gateway(limits=Limits(conversation_upload_bytes=250))
    path = f"{await ana.create_conversation()}/files"
    posts = (ana.post(path, content=b"%d" % index * 100) for index in range(10))
    assert (
        sorted(response.status_code for response in await asyncio.gather(*posts))
        == [200] * 2 + [413] * 8
    )


async def test_duplicate_upload_shares_its_content_in_memory(start_gateway):
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    for name in "ab":
        assert (await ana.post(f"{chat_path}/files?name={name}", content=PNG)).json()[
            "name"
        ] == name
    records = await ana.get_local_conversation(chat_path).records("upload")
    assert len({id(record.files[0].blob.data) for record in records}) == 1


async def test_deleting_a_running_conversation_still_charges_its_tokens(start_gateway, model):
    blocking_step = BlockingStep()
    model.add(Say(calls=[call("get_weather", city="Oslo")], usage=Usage(5000, 500)), blocking_step)
    ana = await start_gateway(limits=Limits(tokens_per_hour=1000))
    chat_path = await ana.create_conversation()
    await ana.send_message(chat_path, "One")
    await blocking_step.started.wait()
    await ana.request_json("DELETE", chat_path)
    rejected = await ana.post(f"{await ana.create_conversation()}/messages", json={"text": "Two"})
    assert rejected.status_code == 429


async def test_stream_limit_counts_only_open_streams(start_gateway, model):
    ana = await start_gateway(limits=Limits(streams=1))
    chat_path = await ana.create_conversation()
    message = {"id": "1", "role": "user", "content": "Hi"}
    async with ana.open_events(chat_path):
        assert (await ana.get(f"{chat_path}/events")).status_code == 429
        body = {"threadId": "t", "runId": "r", "messages": [message]}
        assert (await ana.post("/agents/support/ag-ui", json=body)).status_code == 429
    assert len(await ana.agent.conversations()) == 1  # The rejected request logged nothing.

    async def can_open_stream():
        return (await ana.get(f"{chat_path}/events?until=0")).status_code == 200

    await wait_until(can_open_stream)


async def test_stalled_reader_is_disconnected_and_can_reconnect(start_gateway, model):
    model.add(Say(["x" * 100_000] * 100))
    ana = await start_gateway(limits=Limits(streams=1, stall_seconds=0.2))
    chat_path = await ana.create_conversation()
    loop = asyncio.get_running_loop()

    async def can_open_stream():
        return (await ana.get(f"{chat_path}/events?until=0")).status_code == 200

    with socket.socket() as slow_socket:
        slow_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow_socket.setblocking(False)
        await loop.sock_connect(slow_socket, ("127.0.0.1", urlsplit(ana.url).port))
        request = f"GET {chat_path}/events HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ana\r\n\r\n"
        await loop.sock_sendall(slow_socket, request.encode())
        assert b"200" in await loop.sock_recv(slow_socket, 20)
        await ana.send_and_wait(chat_path, "Go")
        await wait_until(can_open_stream)
    cursor = (await ana.request_json("GET", chat_path))["cursor"]
    assert len((await ana.get(f"{chat_path}/events?until={cursor}")).text) > 10_000_000


async def test_upload_reaches_the_model_and_can_be_downloaded(start_gateway, model):
    model.add("A picture.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    other_path = await ana.create_conversation()
    file = (await ana.post(f"{chat_path}/files?name=../Ünï.JPG", content=PNG)).json()
    assert (file["name"], file["media_type"], file["is_image"]) == ("Ünï.JPG", "image/png", True)
    assert (
        await ana.post(f"{other_path}/messages", json={"files": [file["id"]]})
    ).status_code == 400
    view = await ana.send_and_wait(chat_path, "", files=[file["id"]])
    assert view["messages"][0]["attachments"] == [file]
    assert model.requests[0].messages[-1].media[0].blob.data == PNG
    response = await ana.get(f"{chat_path}/files/{file['id']}")
    assert (response.content, response.headers["content-type"]) == (PNG, "image/png")
    assert (await ana.get(f"{other_path}/files/{file['id']}")).status_code == 404


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/html", b"<script>alert(1)</script>"),
        ("image/svg+xml", b"<svg onload='alert(1)'/>"),
        ("image/png", b"<script>alert(1)</script>"),
        ("application/pdf", b"%PDF-1.7 \xff"),
    ],
)
async def test_upload_is_never_served_as_active_content(start_gateway, content_type, body):
    ana = await start_gateway()
    path = f"{await ana.create_conversation()}/files"
    options = {"params": {"name": 'a"\r\nx: y.html'}, "headers": {"content-type": content_type}}
    file = (await ana.post(path, content=body, **options)).json()
    headers = (await ana.get(f"{path}/{file['id']}")).headers
    assert not file["is_image"]
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''a%22x%3A%20y.html"
    assert headers["x-content-type-options"] == "nosniff"


async def test_multipart_upload_is_rejected(start_gateway):
    ana = await start_gateway()
    response = await ana.post(
        f"{await ana.create_conversation()}/files", files={"file": ("a.txt", b"Text")}
    )
    assert response.status_code == 415
    assert "not in a form" in response.text


async def test_uploads_are_checked_for_size_rate_and_type(start_gateway):
    limits = Limits(upload_bytes=100, conversation_upload_bytes=150, upload_bytes_per_hour=250)
    ana = await start_gateway(limits=limits)
    path = f"{await ana.create_conversation()}/files"
    bodies = [
        b"a" * 101,
        b"",
        b"PK\x03\x04\0",
        "é".encode("utf-16"),
        b"a" * 100,
        b"b" * 100,
        b"c" * 50,
    ]
    statuses = [(await ana.post(path, content=body)).status_code for body in bodies]
    assert statuses == [413, 415, 415, 415, 200, 413, 429]
