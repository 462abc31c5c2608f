"""How paths and methods are matched, with and without a mount prefix."""

import pytest
from fastapi import FastAPI

from tests.gateway.serving import AUTH, serve_app
from viewfinder import Agent
from viewfinder.gateway import Gateway
from viewfinder.stores import MemoryStore


@pytest.fixture
def agent(model):
    return Agent(model=model, store=MemoryStore())


@pytest.fixture(params=["", "/a/b"], ids=["standalone", "mounted"])
async def ana(request, agent, create_client):
    prefix = request.param
    app = gateway = Gateway(agent, auth=AUTH, inspector=True)
    if prefix:
        app = FastAPI(lifespan=gateway.lifespan)
        app.mount(prefix, gateway)
    async with serve_app(app) as url:
        yield create_client(url + prefix, "ana")


@pytest.mark.parametrize("path", ["/unknown", "/me/", "/conversations/a%2Fb", "/ws"])
async def test_unknown_path_returns_a_json_404(ana, agent, path):
    await agent.conversation("a/b", owner="ana").create()
    response = await ana.get(path)
    assert response.status_code == 404
    assert response.json() == {"error": {"code": "not_found", "message": "There is no such route."}}


@pytest.mark.parametrize(
    ("path", "allowed_methods"),
    [
        ("/health", "GET"),
        ("/conversations", "POST, GET"),
        ("/conversations/c", "GET, PATCH, DELETE"),
    ],
)
async def test_unsupported_method_returns_a_json_405_with_all_methods(ana, path, allowed_methods):
    response = await ana.put(path)
    assert response.status_code == 405
    assert response.headers["allow"] == allowed_methods
    assert response.json() == {
        "error": {"code": "method_not_allowed", "message": f"Use {allowed_methods}."}
    }


async def test_head_is_served_only_by_public_endpoints(ana):
    assert (await ana.head("/health")).status_code == 200
    assert (await ana.head("/me")).status_code == 405


async def test_path_parameter_is_percent_decoded_once(ana, agent):
    await agent.conversation("zoë %41?", owner="ana").create()
    view = await ana.request_json("GET", "/conversations/zo%C3%AB%20%2541%3F")
    assert view["id"] == "zoë %41?"
