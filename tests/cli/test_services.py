"""The subcommands `serve`, `inspect`, `worker`, `copy` and `assign-tenants`."""

import asyncio
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.cli.shell import EXIT_TIMEOUT, read_until
from tests.stores.postgres import postgres_url  # noqa: F401
from tests.waiting import wait_until
from viewfinder.stores import SQLiteStore

SERVER_URL_PATTERN = re.compile(r"(?P<origin>http://127\.0\.0\.1:\d+)/[?#]token=(?P<token>\S+)")


def create_http_client(server_url, token=None):
    """Return a client for `server_url`. By default it uses the token in that URL."""
    match = SERVER_URL_PATTERN.fullmatch(server_url)
    headers = {"authorization": f"Bearer {token or match['token']}"}
    return httpx.Client(base_url=match["origin"], headers=headers, trust_env=False, timeout=60)


def test_restarted_server_has_the_conversations_and_a_new_token(shell):
    first_server = shell.start_server("serve", "shop.py")
    with create_http_client(first_server.url) as client:
        conversation_id = client.post("/conversations", json={}).json()["id"]
        path = f"/conversations/{conversation_id}"
        client.post(f"{path}/messages", json={"text": "hi"})
        with client.stream("GET", f"{path}/events") as events:
            assert any("run_finished" in line for line in events.iter_lines())
    first_server.process.send_signal(signal.SIGINT)
    assert first_server.process.wait(EXIT_TIMEOUT) == 130
    assert b"Traceback" not in first_server.process.stderr.read()

    second_server = shell.start_server("serve", "shop.py")
    with create_http_client(second_server.url) as client:
        messages = client.get(path).json()["messages"]
        assert [message["text"] for message in messages] == ["hi", "You said: hi"]
    first_token = SERVER_URL_PATTERN.fullmatch(first_server.url)["token"]
    with create_http_client(second_server.url, first_token) as client:
        assert client.get(path).status_code == 401


def test_serve_uses_the_token_option(shell):
    url = shell.start_server("serve", "shop.py", "--token", "secret").url
    with create_http_client(url, "secret") as client:
        assert "viewfinder-chat" in client.get(url).text
        assert client.get("/agents").json()["default"] == "agent"


def test_serve_reports_a_port_that_is_in_use(shell):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        output = shell.run_command("serve", "shop.py", "--port", port, exit_code=2)
    assert f":{port}" in output.stderr


def test_chat_connects_to_a_gateway_and_reports_an_invalid_token(shell):
    url = shell.start_server("serve", "shop.py").url
    assert shell.run_command("chat", "--url", url, stdin="refund\n", exit_code=3).stdout == ""
    output = shell.run_command("chat", "--url", url, "-c", stdin="y\n")
    assert output.stdout == "Result: Refunded.\n"
    assert "credentials" in shell.run_command("chat", "--url", f"{url}wrong", exit_code=1).stderr


@pytest.mark.parametrize("source", ["latest", "file", "path"])
def test_inspect_lists_the_conversation_that_run_stored(shell, source):
    shell.run_command("run", "shop.py", "Find me")
    [store_path] = shell.data_directory.rglob("*.db")
    arguments_by_source = {"latest": [], "file": ["shop.py"], "path": [store_path]}
    server = shell.start_server("inspect", *arguments_by_source[source])
    with create_http_client(server.url) as client:
        assert "Find me" in client.get("/api/conversations").text


def test_inspect_reports_a_missing_or_invalid_store(shell):
    assert "no conversations yet" in shell.run_command("inspect", exit_code=2).stderr
    assert "no store at" in shell.run_command("inspect", "missing.db", exit_code=2).stderr
    assert not (shell.directory / "missing.db").exists()

    shell.write_file("notes.txt", "Not a store.")
    output = shell.run_command("inspect", "notes.txt", exit_code=1)
    assert "notes.txt" in output.stderr
    assert not output.stdout


async def test_worker_resumes_a_crashed_run_and_releases_it_on_sigterm(shell):
    options = ("--conversation", "c", "--store", "shared.db")
    run_process = shell.start_process("run", "shop.py", "hang", *options, stdin=subprocess.DEVNULL)
    read_until(run_process.stderr, "hanging")
    run_process.kill()
    run_process.wait()

    worker = shell.start_process("worker", "shop.py", "--store", "shared.db")
    await wait_until(lambda: len(shell.read_model_requests()) == 2)
    worker.terminate()
    assert await asyncio.to_thread(worker.wait, EXIT_TIMEOUT) == 0
    async with SQLiteStore(shell.directory / "shared.db") as store:
        info = await store.info("c")
    assert (info.status, info.holder) == ("running", None)


def test_conversation_resumes_after_a_copy_to_postgres(shell, postgres_url):  # noqa: F811
    shell.run_command("run", "shop.py", "refund", "--store", "source.db", exit_code=3)
    assert "Copied 1 conversation" in shell.run_command("copy", "source.db", postgres_url).stdout
    assert "1 were there already" in shell.run_command("copy", "source.db", postgres_url).stdout
    result = shell.run_json_command("run", "shop.py", "-c", "--approve", "--store", postgres_url)
    assert result["text"] == "Result: Refunded."


def test_assign_tenants_prints_its_counts_and_rejects_an_unknown_prop(shell):
    shutil.copy(Path(__file__).parents[1] / "durability/format1.db", shell.directory)
    command = ("assign-tenants", "format1.db", "--prop")
    assert "has the prop 'shop'" in shell.run_command(*command, "shop", exit_code=2).stderr
    assert "to 2 conversation(s). 0 had one" in shell.run_command(*command, "plan").stdout
    assert "to 0 conversation(s). 2 had one" in shell.run_command(*command, "plan").stdout
    output = shell.run_command("assign-tenants", "missing.db", "--prop", "plan", exit_code=1)
    assert "no store at" in output.stderr


def test_copy_reports_a_missing_source(shell):
    assert "no store at" in shell.run_command("copy", "missing.db", "new.db", exit_code=1).stderr
