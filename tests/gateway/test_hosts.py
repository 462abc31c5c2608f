"""Hosts that send no lifespan events, such as the test clients of Starlette and httpx."""

import asyncio
import gc
import threading

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.gateway.fixtures import refund_order
from tests.gateway.serving import AUTH, UserClient, list_messages, parse_events
from tests.stores.postgres import postgres_url
from tests.waiting import wait_until, wait_until_sync, yield_to_event_loop
from viewfinder import Agent, work
from viewfinder.gateway import Gateway, lifecycle
from viewfinder.stores import MemoryStore
from viewfinder.testing import Say, call

__all__ = ["postgres_url"]

EXPECTED_MESSAGES = [("user", "Refund 7"), ("assistant", ""), ("assistant", "It is done.")]


@pytest.fixture
def reply_released():
    """An event that the model's final reply waits for."""
    return threading.Event()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def agent(request, model, reply_released, tmp_path):
    async def reply_when_released(model_request):
        await wait_until(reply_released.is_set)
        return Say(["It is ", "done."])

    store = MemoryStore()
    if request.param == "sqlite":
        store = tmp_path / "chats.db"
    elif request.param == "postgres":
        store = request.getfixturevalue("postgres_url")
    model.add(call("refund_order", order="7"), reply_when_released)
    return Agent(model=model, tools=[refund_order], store=store)


def test_run_outlives_the_event_loop_of_its_request(agent, model, reply_released):
    app = Starlette(routes=[Mount("/ai", Gateway(agent, auth=AUTH))])
    client = TestClient(app, headers={"authorization": "Bearer ana"})
    chat_path = "/ai/conversations/" + client.post("/ai/conversations").json()["id"]

    def fetch_idle_view():
        view = client.get(chat_path).json()
        return None if view["status"] == "running" else view

    client.post(f"{chat_path}/messages", json={"text": "Refund 7"}).raise_for_status()
    [wait] = wait_until_sync(fetch_idle_view)["pending"]
    answer = {"id": wait["id"], "approve": True}
    client.post(f"{chat_path}/answers", json=answer).raise_for_status()
    reply_released.set()  # The request's event loop has closed by now.
    view = wait_until_sync(fetch_idle_view)
    assert list_messages(view) == EXPECTED_MESSAGES
    assert len(model.requests) == 2
    events = parse_events(client.get(f"{chat_path}/events?until={view['cursor']}"))
    assert events[-1]["status"] == "done"
    with client.websocket_connect("/ai/ws") as socket:
        socket.send_json({"id": 1, "method": "GET", "path": chat_path.removeprefix("/ai")})
        assert socket.receive_json()["body"] == view


@pytest.fixture
def active_workers(monkeypatch):
    """A list with one item for each gateway whose worker is running."""
    active_workers = []

    async def track_worker(*agents):
        active_workers.append(agents)
        try:
            await work(*agents)
        finally:
            active_workers.remove(agents)

    monkeypatch.setattr(lifecycle, "work", track_worker)
    return active_workers


def test_garbage_collected_gateway_stops_its_worker(model, active_workers):
    agent = Agent(model=model, store=MemoryStore())
    client = TestClient(Gateway(agent, auth=AUTH))
    assert [client.get("/health").status_code for _ in range(2)] == [200, 200]
    wait_until_sync(lambda: active_workers)
    del client

    def has_worker_stopped():
        gc.collect()
        return not active_workers

    wait_until_sync(has_worker_stopped)


def test_garbage_collected_gateway_does_not_interrupt_a_blocking_task(active_workers):
    def has_worker_stopped():
        gc.collect()
        return not active_workers

    async def reply_after_collection(request):
        clients.clear()
        await wait_until(has_worker_stopped)
        for _ in range(20):
            await yield_to_event_loop()
        return "Finished."

    agent = Agent(model=reply_after_collection, store=MemoryStore())
    clients = [TestClient(Gateway(agent, auth=AUTH))]
    assert [clients[0].get("/health").status_code for _ in range(2)] == [200, 200]
    wait_until_sync(lambda: active_workers)
    assert agent.task_sync("Go.") == "Finished."


async def test_asgi_transport_executes_runs_on_the_callers_event_loop(agent, reply_released):
    event_loops = set()
    agent.subscribe(lambda *_: event_loops.add(asyncio.get_running_loop()))
    gateway = Gateway(agent, auth=AUTH)
    async with UserClient("http://test", "ana", transport=httpx.ASGITransport(gateway)) as ana:
        chat_path = await ana.create_conversation()
        [wait] = (await ana.send_and_wait(chat_path, "Refund 7"))["pending"]
        await ana.request_json("POST", f"{chat_path}/answers", {"id": wait["id"], "approve": True})
        reply_released.set()
        assert list_messages(await ana.wait_for_idle(chat_path)) == EXPECTED_MESSAGES
    assert event_loops == {asyncio.get_running_loop()}
    async with gateway.lifespan():
        pass  # Leaving the lifespan stops the tasks that the first request started.
