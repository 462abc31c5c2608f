"""The tools, scripted steps and fixtures that the gateway's and the client's tests share."""

import asyncio
import contextlib

import pytest

from tests.gateway.serving import AUTH, UserClient, get_conversation_id, serve_app
from tests.waiting import wait_forever
from viewfinder import Agent, Source, ToolContext, tool
from viewfinder.gateway import Gateway
from viewfinder.testing import Say, ScriptedModel


def get_weather(city: str, context: ToolContext) -> str:
    """Look up the weather."""
    context.progress("Looking")
    context.cite(Source("Met Office", "https://example.com/met"))
    context.share({"icon": "sun"})
    return f"RESULT: sunny in {city}"


@tool(requires_approval=True)
def refund_order(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


@tool(requires_approval=True, approval_role="staff")
def cancel_debt(amount: int) -> str:
    """Cancel a debt."""
    return f"Cancelled {amount}."


class BlockingStep:
    """A scripted step that sets `started`, and returns `step` once `released` is set."""

    def __init__(self, step="Done."):
        self._step = step
        self.started = asyncio.Event()
        self.released = asyncio.Event()

    async def __call__(self, request):
        self.started.set()
        await self.released.wait()
        return self._step


class _StallSignal(Exception):
    """Makes a `StallableModel` block after it has streamed a step's text."""


def create_stalled_reply(text):
    """Return a step for a `StallableModel` that streams `text` and never finishes."""
    return Say([text], error=_StallSignal())


class StallableModel(ScriptedModel):
    async def complete(self, request, emit):
        with contextlib.suppress(_StallSignal):
            return await super().complete(request, emit)
        return await wait_forever()


class GatewayClient(UserClient):
    """The client of the user `ana`, with access to the gateway's `agent`."""

    def __init__(self, url, agent, create_client):
        super().__init__(url, "ana")
        self.agent = agent
        self._create_client = create_client

    def create_client(self, token=None, **options):
        """Return a client of the same gateway with another `token`, or with none."""
        return self._create_client(self.url, token, **options)

    def get_local_conversation(self, chat_path):
        """Return a server-side handle on the conversation at `chat_path`."""
        return self.agent.conversation(get_conversation_id(chat_path))


@pytest.fixture
def model():
    return StallableModel()


@pytest.fixture
async def create_client():
    """A factory for `UserClient`s, which are closed after the test."""
    async with contextlib.AsyncExitStack() as stack:

        def create_client(url, token=None, **options):
            client = UserClient(url, token, **options)
            stack.push_async_callback(client.aclose)
            return client

        yield create_client


@pytest.fixture
async def start_gateway(model, create_client, tmp_path):
    """A function that serves a gateway until the test ends, and returns its `GatewayClient`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start_gateway(agent=None, *, agents=None, auth=AUTH, **options):
            agent = agent or Agent(
                model=model,
                instructions="SECRET PROMPT",
                tools=[get_weather, refund_order, cancel_debt],
                store=tmp_path / "chats.db",
            )
            gateway = Gateway(agents or {"support": agent}, auth=auth, **options)
            url = await stack.enter_async_context(serve_app(gateway))
            client = GatewayClient(url, agent, create_client)
            stack.push_async_callback(client.aclose)
            return client

        yield start_gateway
