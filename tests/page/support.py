"""A real gateway on a free port, and a fake browser tab that uses the page protocol directly."""

import contextlib
import json

import httpx

from tests.gateway.serving import serve_app
from tests.waiting import wait_until
from viewfinder import Agent
from viewfinder.gateway import Gateway, StaticTokens
from viewfinder.stores import MemoryStore
from viewfinder.testing import ScriptedModel

AUTH = StaticTokens({"ann-token": "ann", "bob-token": "bob"})
DEFAULT_ATTEMPT = "attempt-1"


def build_action(name, properties=None, **fields):
    """Return an action of a manifest. `fields` add to or override its defaults."""
    parameters = {"type": "object", "properties": properties or {}}
    return {"name": name, "description": f"Does {name}.", "parameters": parameters, **fields}


class FakeTab:
    """A browser tab. It sends its current `manifest` with each message and each result."""

    def __init__(self, http, id="tab-1", user="ann"):
        self.http = http
        self.id = id
        self.manifest = {"tab": id, "place": "home", "actions": [], "context": []}
        self.conversation_id = None
        self._headers = {"authorization": f"Bearer {user}-token"}
        self._event_lines = None

    async def request_json(self, method, path, body=None, expected_status=200):
        response = await self.http.request(method, path, json=body, headers=self._headers)
        assert response.status_code == expected_status, response.text
        return response.json()

    async def ensure_conversation(self):
        if self.conversation_id is None:
            self.conversation_id = (await self.request_json("POST", "/conversations", {}))["id"]

    async def post_to_conversation(self, route, body, expected_status=200):
        path = f"/conversations/{self.conversation_id}/{route}"
        return await self.request_json("POST", path, body, expected_status)

    async def send_message(self, text="Go.", **fields):
        await self.ensure_conversation()
        await self.post_to_conversation("messages", {"text": text, "page": self.manifest, **fields})

    async def answer_wait(self, wait, expected_status=200, **fields):
        await self.post_to_conversation("answers", {"id": wait["id"], **fields}, expected_status)

    async def wait_for_status(self, status):
        """Poll the conversation until it has `status`, and return its JSON."""

        async def get_matching_conversation():
            conversation = await self.request_json("GET", f"/conversations/{self.conversation_id}")
            return conversation if conversation["status"] == status else None

        return await wait_until(get_matching_conversation)

    async def wait_for_pending(self):
        """Return the first open wait, once the conversation has paused."""
        return (await self.wait_for_status("waiting"))["pending"][0]

    async def claim_call(self, wait, attempt=DEFAULT_ATTEMPT):
        body = {"call": wait["id"], "tab": self.id, "by": attempt}
        return (await self.post_to_conversation("page/claims", body))["granted"]

    async def report_outcome(self, wait, outcome, attempt=DEFAULT_ATTEMPT, expected_status=200):
        claim = {"call": wait["id"], "tab": self.id, "by": attempt}
        body = {**claim, "outcome": outcome, "page": self.manifest}
        await self.post_to_conversation("page/results", body, expected_status)

    async def complete_next_call(self, result=None, **manifest_changes):
        """Claim the agent's next call, update the manifest, report success and return the call."""
        wait = await self.wait_for_pending()
        assert await self.claim_call(wait)
        self.manifest |= manifest_changes
        await self.report_outcome(wait, {"status": "success", "result": result})
        return wait["data"]

    @contextlib.asynccontextmanager
    async def open_dispatch_stream(self):
        """Connect to the tab's own stream and publish the manifest, for `Tabs.dispatch`."""
        path = f"/tabs/{self.id}/events"
        async with self.http.stream("GET", path, headers=self._headers) as response:
            self._event_lines = response.aiter_lines()
            await self._read_open_calls()
            await self.request_json("POST", f"/tabs/{self.id}/manifest", {"page": self.manifest})
            yield

    async def receive_dispatched_call(self):
        """Return the id and data of the next call on the tab's own stream."""
        while True:
            if calls := await self._read_open_calls():
                return next(iter(calls.items()))

    async def claim_dispatched_call(self, call_id, attempt=DEFAULT_ATTEMPT):
        body = {"call": call_id, "tab": self.id, "by": attempt}
        return (await self.request_json("POST", f"/tabs/{self.id}/claims", body))["granted"]

    async def report_dispatched_call(
        self, call_id, attempt=DEFAULT_ATTEMPT, expected_status=200, **fields
    ):
        body = {"call": call_id, "tab": self.id, "by": attempt, **fields}
        await self.request_json("POST", f"/tabs/{self.id}/results", body, expected_status)

    async def _read_open_calls(self):
        while True:
            line = await anext(self._event_lines)
            if line.startswith("data:"):
                return json.loads(line.removeprefix("data:"))["calls"]


@contextlib.asynccontextmanager
async def open_gateway_tab(gateway):
    """Serve `gateway`, and yield a `FakeTab` that is connected to it."""
    async with (
        serve_app(gateway) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http,
    ):
        yield FakeTab(http)


@contextlib.asynccontextmanager
async def open_agent_tab(*steps, root=None, forms=(), **agent_options):
    """Yield a `FakeTab` with the attributes `agent` and `model`, which replies with `steps`."""
    model = ScriptedModel(*steps)
    agent_options.setdefault("store", MemoryStore())
    agent = Agent(root, model=model, **agent_options)
    async with open_gateway_tab(Gateway(agent, auth=AUTH, forms=forms)) as tab:
        tab.agent = agent
        tab.model = model
        yield tab


def get_sent_tool_results(model):
    """Return the text of each tool result in the last request that `model` received."""
    return [message.text for message in model.requests[-1].messages if message.role == "tool"]


def get_tool_names(request):
    return [spec.name for spec in request.tools]


def get_context_text(request):
    return "\n".join(message.text for message in request.messages if message.role == "context")
