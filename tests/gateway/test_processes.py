"""Gateways as they are deployed: mounted, in several workers, and stopped by a signal."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI

from tests.gateway.fixtures import BlockingStep
from tests.gateway.serving import (
    AUTH,
    get_conversation_id,
    list_messages,
    serve_app,
)
from tests.page.browser import CHROMIUM, open_browser
from tests.waiting import wait_until
from viewfinder import Agent, UsageError
from viewfinder.gateway import Gateway, serve
from viewfinder.stores import SQLiteStore

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}
WORKER_APP = "tests.gateway.worker_app:serve_request"


@pytest.fixture
def start_python(tmp_path):
    """A function that starts Python in `tmp_path`. Its process group is killed after the test."""
    processes = []

    def start_python(*arguments, environment=None, **options):
        options |= {"cwd": tmp_path, "env": ENVIRONMENT | (environment or {})}
        processes.append(subprocess.Popen([sys.executable, *arguments], process_group=0, **options))
        return processes[-1]

    yield start_python
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def start_uvicorn(start_python):
    """A function that serves `app` in a subprocess, and returns the process and its URL."""

    def start_uvicorn(app, *arguments, **options):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd = listener.fileno()
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            command = ["-m", "uvicorn", app, "--fd", str(fd), "--log-level", "warning", *arguments]
            return start_python(*command, pass_fds=[fd], **options), url

    return start_uvicorn


async def wait_for_exit(process):
    return await asyncio.to_thread(process.wait, 30)


async def read_runs(reader, run_count):
    events = []
    for _ in range(run_count):
        events += await reader.read_until("run_finished")
    return events


async def test_four_workers_share_one_sqlite_file(start_uvicorn, create_client, tmp_path):
    _, url = start_uvicorn(WORKER_APP, "--workers", "4", "--timeout-worker-healthcheck", "120")
    # A new connection for each request, so that the requests reach different workers.
    ana = create_client(url, "ana", limits=httpx.Limits(max_keepalive_connections=0), timeout=120)
    pids = set()

    async def are_all_workers_ready():
        responses = await asyncio.gather(*(ana.get("/health") for _ in range(20)))
        pids.update(response.headers["x-pid"] for response in responses)
        return len(pids) == 4

    await wait_until(are_all_workers_ready, 120)

    async def run_conversation(chat_index):
        """Send each of four messages twice, concurrently. Return them, and the last reply."""
        chat_path = await ana.create_conversation()
        prompts = [f"{chat_index}.{index}" for index in range(4)]
        async with ana.open_events(chat_path) as reader:
            await asyncio.gather(
                *(ana.send_message(chat_path, text, id=text) for text in prompts * 2)
            )
            live_events = await read_runs(reader, run_count=len(prompts))
        messages = list_messages(await ana.wait_for_idle(chat_path))
        async with ana.open_events(chat_path) as reader:
            replayed_events = await read_runs(reader, run_count=len(prompts))
        assert [event for event in live_events if "seq" in event] == replayed_events
        assert [role for role, _ in messages] == ["user", "assistant", "assistant"] * 4
        assert sorted(text for role, text in messages if role == "user") == prompts
        _, last_reply = messages[-1]
        return prompts, last_reply

    results = await asyncio.gather(*map(run_conversation, range(10)))
    notes = (tmp_path / "notes.txt").read_text().split()
    assert sorted(notes) == sorted(text for prompts, _ in results for text in prompts)
    assert len({pid for _, pid in results}) > 1

    chat_path = await ana.create_conversation()
    for _ in range(4):
        await ana.send_message(chat_path, "stall")
        assert await ana.request_json("POST", f"{chat_path}/abort") == {"aborted": True}
        assert (await ana.request_json("GET", chat_path))["status"] == "idle"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
async def test_run_resumes_after_a_restart(start_uvicorn, create_client, tmp_path, signal_number):
    process, url = start_uvicorn(WORKER_APP)
    ana = create_client(url, "ana")
    chat_path = await ana.create_conversation()
    with contextlib.suppress(httpx.RemoteProtocolError):
        async with ana.open_events(chat_path) as reader:
            await ana.send_message(chat_path, "stall")
            await reader.read_until("text_delta")
            process.send_signal(signal_number)
            await wait_for_exit(process)  # The open stream does not block the exit.
    (tmp_path / "unstall").touch()
    process, url = start_uvicorn(WORKER_APP)
    async with SQLiteStore(tmp_path / "chats.db") as store:

        async def is_idle():  # Reads the store, so that no request triggers the resumption.
            return (await store.info(get_conversation_id(chat_path))).status == "idle"

        await wait_until(is_idle)
    view = await create_client(url, "ana").request_json("GET", chat_path)
    assert list_messages(view) == [("user", "stall"), ("assistant", str(process.pid))]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
async def test_serve_prints_a_random_token_and_releases_runs_on_a_signal(
    start_python, create_client, tmp_path, signal_number
):
    process = start_python(
        "-m", "tests.gateway.worker_app", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    printed = (await asyncio.to_thread(process.stdout.readline)).decode()
    url, token = re.fullmatch(r"(http://127.0.0.1:\d+)/\?token=(\S{32})\n", printed).groups()
    assert (await create_client(url).get("/conversations")).status_code == 401
    ana = create_client(url, token)
    assert (await ana.get(f"/?token={token}")).status_code == 200
    chat_path = await ana.create_conversation()
    async with ana.open_events(chat_path) as reader:
        await ana.send_message(chat_path, "stall")
        await reader.read_until("text_delta")
        process.send_signal(signal_number)
        assert await reader.read_to_end() == []
    await wait_for_exit(process)
    assert token not in "".join(part.decode() for part in process.communicate())
    async with SQLiteStore(tmp_path / "chats.db") as store:
        info = await store.info(get_conversation_id(chat_path))
    assert (info.status, info.holder) == ("running", None)


@pytest.mark.skipif(not CHROMIUM and os.environ.get("CI") != "true", reason="needs Chromium")
async def test_chat_page_moves_the_token_from_the_url_to_session_storage(model):
    model.add("Hello there.")
    ready = asyncio.Future()
    requests = []
    options = {"port": 0, "token": "SECRET", "on_ready": ready.set_result}
    server = asyncio.create_task(serve(Agent(model=model), **options))
    async with open_browser() as browser:
        page = await browser.new_page()
        page.on("request", lambda request: requests.append(request))
        await page.goto(await ready)
        assert "SECRET" not in page.url
        await page.reload()
        await page.get_by_role("textbox").fill("Hi")
        await page.keyboard.press("Enter")
        await page.get_by_text("Hello there.").first.wait_for()
        server.cancel()
        await asyncio.wait([server])
    sent_urls = [request.url + request.headers.get("referer", "") for request in requests[1:]]
    assert "SECRET" not in " ".join(sent_urls)


async def test_serve_reports_a_port_that_is_in_use(model):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(UsageError, match="port"),
    ):
        await serve(Agent(model=model), port=listener.getsockname()[1])


async def test_mounted_gateway_starts_without_a_lifespan(model, create_client, tmp_path):
    blocking_step = BlockingStep()
    model.add(blocking_step, "Resumed.")
    async with Agent(model=model, store=tmp_path / "db") as agent:
        await agent.conversation("c", owner="ana").send("Hi").accepted()
        await blocking_step.started.wait()
    gateway = Gateway(agent, auth=AUTH)
    app = FastAPI()
    app.mount("/a/b", gateway)
    async with serve_app(app) as url:
        ana = create_client(f"{url}/a/b", "ana")
        assert list_messages(await ana.wait_for_idle("/conversations/c"))[-1] == (
            "assistant",
            "Resumed.",
        )
        assert (await ana.request_json("GET", "/openapi.json"))["servers"] == [{"url": "/a/b"}]
    async with gateway.lifespan():
        pass  # Leaving the lifespan stops the tasks that the first request started.


def write_scripted_example(tmp_path, example, *steps):
    """Write a module that imports `example` and scripts its model, and return its name."""
    lines = [
        "from viewfinder.testing import ScriptedModel, call",
        f"from examples.{example} import *",
    ]
    lines.append(f"agent.model = ScriptedModel({', '.join(steps)})")
    (tmp_path / "scripted.py").write_text("\n".join(lines))
    return "scripted"


async def test_fastapi_example_serves_a_conversation(start_uvicorn, create_client, tmp_path):
    steps = ["call('list_orders')", "lambda request: request.messages[-1].text"]
    module = write_scripted_example(tmp_path, "fastapi_app", *steps)
    _, url = start_uvicorn(f"{module}:app", environment={"TOKEN": "secret"})
    ana = create_client(f"{url}/agent", "secret")
    assert (
        "kettle"
        in list_messages(await ana.send_and_wait(await ana.create_conversation(), "My orders?"))[
            -1
        ][1]
    )
    assert "viewfinder-chat" in (await ana.get("/")).text


async def test_django_example_authenticates_by_session(
    start_python, start_uvicorn, create_client, tmp_path
):
    example = ROOT / "examples/django_app.py"
    password = {"DJANGO_SUPERUSER_PASSWORD": "pw"}
    assert await wait_for_exit(start_python(example, "migrate", "-v0")) == 0
    user_options = ["--username", "ana", "--email", "ana@example.com", "--no-input"]
    assert (
        await wait_for_exit(
            start_python(example, "createsuperuser", *user_options, environment=password)
        )
        == 0
    )
    module = write_scripted_example(tmp_path, "django_app", "'Hello.'")
    _, url = start_uvicorn(f"{module}:application")
    browser = create_client(url, follow_redirects=True)
    assert (await browser.post("/agent/conversations")).status_code == 401
    await browser.get("/")
    form = {
        "username": "ana",
        "password": "pw",
        "csrfmiddlewaretoken": browser.cookies["csrftoken"],
    }
    assert "viewfinder-chat" in (await browser.post("/accounts/login/", data=form)).text
    ana = create_client(f"{url}/agent", cookies=browser.cookies)
    assert list_messages(await ana.send_and_wait(await ana.create_conversation(), "Hi"))[-1] == (
        "assistant",
        "Hello.",
    )
    assert (await ana.post("/conversations", headers={"origin": "null"})).status_code == 403
