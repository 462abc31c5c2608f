from contextlib import asynccontextmanager

import pytest

from tests.gateway.serving import serve_app
from tests.tui.driver import run_chat_app
from viewfinder.client import RemoteAgent
from viewfinder.gateway import Gateway, StaticTokens
from viewfinder.stores import MemoryStore


@asynccontextmanager
async def run_chat_app_through_gateway(agent):
    if agent.has_default_store:
        agent.store = MemoryStore()
    gateway = Gateway(agent, auth=StaticTokens({"token": "ada"}), share_tools=True)
    async with serve_app(gateway) as url, run_chat_app(RemoteAgent(url, token="token")) as driver:
        yield driver


@pytest.fixture(params=[run_chat_app, run_chat_app_through_gateway], ids=["local", "gateway"])
def app_runner(request):
    """`run_chat_app`, connected to its agent directly or through a real gateway."""
    return request.param
