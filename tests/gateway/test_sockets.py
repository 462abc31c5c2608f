"""The WebSocket transport."""

import itertools
import json

import pytest
from starlette.routing import Mount, Router
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.gateway.serving import AUTH, join_text_deltas, serve_app
from viewfinder.gateway import Gateway, sockets
from viewfinder.testing import Say, call


def connect_socket(url, **options):
    return connect(url.replace("http", "ws") + "/ws", proxy=None, **options)


class SocketClient:
    """Sends requests over `socket`, and collects the `events` and the `responses` by id."""

    def __init__(self, socket, token="ana"):
        self.token = token
        self.events = []
        self.responses = {}
        self._socket = socket
        self._request_ids = itertools.count(1)

    async def send_request(self, method, path, body=None):
        """Send a request, and return its id."""
        request_id = next(self._request_ids)
        frame = {"id": request_id, "method": method, "path": path, "body": body}
        await self._socket.send(json.dumps(frame | {"token": self.token}))
        return request_id

    async def read_until(self, condition):
        while not condition():
            frame = json.loads(await self._socket.recv())
            self.events += frame.get("events", ())
            if "status" in frame:
                self.responses[frame["id"]] = frame

    async def fetch_response(self, method, path, body=None):
        request_id = await self.send_request(method, path, body)
        await self.read_until(lambda: request_id in self.responses)
        return self.responses[request_id]

    async def wait_for_event(self, event_type):
        await self.read_until(lambda: any(event["type"] == event_type for event in self.events))
        return next(event for event in self.events if event["type"] == event_type)


async def test_socket_serves_the_http_protocol_under_a_prefix(start_gateway, model, create_client):
    model.add(call("refund_order", order="A1"), Say(["Do", "ne."]))
    agent = (await start_gateway()).agent
    app = Router([Mount("/agent", Gateway(agent, auth=AUTH))])
    async with serve_app(app) as url, connect_socket(f"{url}/agent") as socket:
        client = SocketClient(socket)
        created = await client.fetch_response("POST", "/conversations")
        chat_path = f"/conversations/{created['body']['id']}"
        stream_id = await client.send_request("GET", f"{chat_path}/events?after=1")
        await client.fetch_response("POST", f"{chat_path}/messages", {"text": "Refund"})
        wait = (await client.wait_for_event("wait_opened"))["wait"]
        answer = {"id": wait["id"], "approve": True}
        await client.fetch_response("POST", f"{chat_path}/answers", answer)
        await client.wait_for_event("run_finished")
        assert join_text_deltas(client.events) == "Done."

        logged_events = [event for event in client.events if "seq" in event]
        async with create_client(f"{url}/agent", "ana").open_events(chat_path) as reader:
            assert await reader.read_until("run_finished") == logged_events

        await socket.send(json.dumps({"id": stream_id, "method": "CANCEL"}))
        await client.read_until(lambda: stream_id in client.responses)
        assert client.responses[stream_id] == {"id": stream_id, "status": 200, "body": None}


async def test_each_frame_is_authenticated_and_validated(start_gateway):
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    async with connect_socket(ana.url) as socket:
        client = SocketClient(socket)
        statuses = []
        for token in (None, "invalid", "bob", "ana"):
            client.token = token
            statuses.append((await client.fetch_response("GET", chat_path))["status"])
        assert statuses == [401, 401, 404, 200]
        client.token = "bob"
        assert (await client.fetch_response("GET", f"{chat_path}/events"))["status"] == 404
        assert (await client.fetch_response("GET", "/viewfinder.js"))["status"] == 400
        assert (await client.fetch_response("GET", "\n%?é"))["status"] == 404
        assert (await client.fetch_response("PUT", "/me"))["status"] == 405
    headers = {"authorization": "Bearer ana"}
    async with connect_socket(ana.url, additional_headers=headers) as socket:
        client = SocketClient(socket, token=None)
        assert (await client.fetch_response("GET", chat_path))["status"] == 200


async def test_cross_origin_handshake_is_rejected(start_gateway):
    ana = await start_gateway()
    with pytest.raises(InvalidStatus, match="403"):
        await connect_socket(ana.url, origin="https://evil.test")


@pytest.mark.parametrize(
    ("frame", "expected_code"),
    [("{", 1008), (" " * 2**21, 1009), (None, 1000)],
    ids=["malformed", "too_large", "idle"],
)
async def test_socket_closes_on_an_invalid_frame_or_idle_timeout(
    start_gateway, monkeypatch, frame, expected_code
):
    monkeypatch.setattr(sockets, "IDLE_TIMEOUT", 30 if frame else 0.05)
    ana = await start_gateway()
    async with connect_socket(ana.url) as socket:
        if frame:
            await socket.send(frame)
        with pytest.raises(ConnectionClosed):
            await SocketClient(socket).read_until(lambda: False)
        assert socket.close_code == expected_code
