"""A real server on a free loopback port, and HTTP clients for its users."""

import asyncio
import contextlib
import json
import socket

import httpx
import uvicorn

from tests.waiting import wait_until
from viewfinder.gateway import StaticTokens, User

AUTH = StaticTokens(
    {
        "ana": User("ana", tenant=None, props={"plan": "pro"}),
        "bob": "bob",
        "sam": User("sam", roles=["staff"]),
        "olga": User("olga", roles=["operator"]),
    }
)
"""Each user's token is their id."""


class _Server(uvicorn.Server):
    """A server that leaves pytest's signal handlers in place."""

    def capture_signals(self):
        return contextlib.nullcontext()


class ServerUrl(str):
    """The base URL of a running `server`."""

    def __new__(cls, url, server=None):
        instance = super().__new__(cls, url)
        instance._server = server
        return instance

    def drop_connections(self):
        """Abort every open connection, as a network failure would."""
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()


@contextlib.asynccontextmanager
async def serve_app(app):
    """Serve the ASGI `app` for the duration of the block, and yield its `ServerUrl`."""
    server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = ServerUrl(f"http://127.0.0.1:{listener.getsockname()[1]}", server)
        server_task = asyncio.create_task(server.serve([listener]))
        await wait_until(lambda: server.started or server_task.done())
        try:
            yield url
        finally:
            url.drop_connections()
            server.should_exit = True
            await server_task


class UserClient(httpx.AsyncClient):
    """One user's HTTP client for the native protocol. `chat_path` is `/conversations/{id}`."""

    def __init__(self, url, token=None, **options):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        options = {"headers": headers, "timeout": 30, "verify": False, **options}
        super().__init__(base_url=url, trust_env=False, **options)
        self.url = url

    async def request_json(self, method, path, body=None):
        """Send a request that must succeed, and return the response's JSON."""
        response = await self.request(method, path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    async def create_conversation(self, **body):
        """Create a conversation, and return its path."""
        summary = await self.request_json("POST", "/conversations", body)
        return f"/conversations/{summary['id']}"

    async def send_message(self, chat_path, text, **body):
        return await self.request_json("POST", f"{chat_path}/messages", {"text": text, **body})

    async def wait_for_idle(self, chat_path):
        """Return the conversation's view once its status is `idle` or `waiting`."""

        async def fetch_idle_view():
            view = await self.request_json("GET", chat_path)
            return None if view["status"] == "running" else view

        return await wait_until(fetch_idle_view)

    async def send_and_wait(self, chat_path, text, **body):
        """Send a message, and return the view once its run has finished or paused."""
        await self.send_message(chat_path, text, **body)
        return await self.wait_for_idle(chat_path)

    @contextlib.asynccontextmanager
    async def open_events(self, chat_path, after=0, **options):
        """Yield an `EventReader` that is positioned after the `connected` event."""
        async with self.stream("GET", f"{chat_path}/events?after={after}", **options) as response:
            assert response.status_code == 200
            reader = EventReader(response)
            assert await reader.read_until("connected") == [{"type": "connected"}]
            yield reader


class EventReader:
    """Parses the server-sent events of a streaming response."""

    def __init__(self, response):
        self._lines = response.aiter_lines()
        self.last_event_id = None

    async def read_until(self, event_type):
        """Return the events up to the first of `event_type`, or up to the end of the stream."""
        events = []
        async for line in self._lines:
            field, _, value = line.partition(": ")
            if field == "id":
                self.last_event_id = int(value)
            elif field == "data":
                events.append(json.loads(value))
                if events[-1]["type"] == event_type:
                    break
        return events

    async def read_to_end(self):
        return await self.read_until(event_type=None)


def parse_events(response):
    """Return the JSON of each event in a finished stream."""
    lines = [line for line in response.text.split("\n") if line.startswith("data: ")]
    return [json.loads(line.removeprefix("data: ")) for line in lines if line != "data: [DONE]"]


def get_conversation_id(chat_path):
    return chat_path.rpartition("/")[2]


def list_messages(view):
    """Return the role and text of each message in a conversation's `view`."""
    return [(message["role"], message["text"]) for message in view["messages"]]


def join_text_deltas(events):
    return "".join(event["text"] for event in events if event["type"] == "text_delta")
