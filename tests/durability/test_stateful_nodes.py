"""A seeded random workload of two tenants on two gateway processes, which get SIGTERM."""

import asyncio
import itertools
import os
import random
import signal
import socket
import subprocess
import sys

import pytest

from tests.durability.shops import (
    INPUT_KINDS,
    TENANTS,
    Journal,
    assert_is_deleted,
    assert_is_finished,
    assert_journal_is_clean,
    create_agent,
)
from tests.gateway.serving import UserClient, get_conversation_id
from tests.stores.postgres import postgres_url  # noqa: F401
from tests.waiting import wait_until

APP_FACTORY = "tests.durability.shops:create_gateway"


class Node:
    """A gateway process. Its socket outlives a restart, so requests wait for the next process."""

    def __init__(self, environment):
        self._environment = environment
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._start_process()

    def _start_process(self):
        descriptor = self._listener.fileno()
        options = ["--factory", "--fd", str(descriptor), "--log-level", "warning"]
        command = [sys.executable, "-m", "uvicorn", APP_FACTORY, *options]
        self._process = subprocess.Popen(command, env=self._environment, pass_fds=[descriptor])

    async def restart_process(self):
        self._process.send_signal(signal.SIGTERM)
        await asyncio.to_thread(self._process.wait, 60)
        self._start_process()

    def close(self):
        self._process.kill()
        self._process.wait()
        self._listener.close()


class Workload:
    """Each step is one operation, by a random tenant's user, on a random node."""

    def __init__(self, nodes, seed):
        self.nodes = nodes
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.chat_paths = {}
        self.acknowledged_texts = {}
        self.deleted_ids = []

    async def send_request(self, token, method, path, body=None, node=None):
        async with UserClient((node or self.random.choice(self.nodes)).url, token) as client:
            response = await client.request(method, path, json=body)
        assert response.status_code < 500, response.text
        return response

    async def start_conversation(self, tenant):
        response = await self.send_request(f"ana@{tenant}", "POST", "/conversations", {})
        self.chat_paths[tenant] = f"/conversations/{response.json()['id']}"
        self.acknowledged_texts[tenant] = []

    async def send_message(self, tenant, node=None):
        text = f"{self.random.choice(INPUT_KINDS)} {tenant} {next(self.numbers)}"
        body = {"text": text, "steer": self.random.random() < 0.3}
        path = f"{self.chat_paths[tenant]}/messages"
        response = await self.send_request(f"ana@{tenant}", "POST", path, body, node)
        if response.status_code == 200:
            self.acknowledged_texts[tenant].append(text)
        return response.status_code

    async def answer_wait(self, tenant, user=None):
        """Approve the oldest wait that `user` may answer. Return whether there was one."""
        token = f"{user or self.random.choice(['ana', 'bo'])}@{tenant}"
        waits = (await self.send_request(token, "GET", "/pending")).json()["pending"]
        assert {wait["arguments"]["tenant"] for wait in waits} <= {tenant}
        for wait in waits[:1]:
            path = f"/conversations/{wait['conversation']}/answers"
            await self.send_request(token, "POST", path, {"id": wait["id"], "approve": True})
        return bool(waits)

    async def abort_run(self, tenant):
        await self.send_request(f"ana@{tenant}", "POST", f"{self.chat_paths[tenant]}/abort", {})

    async def terminate_during_a_run(self, tenant):
        node = self.random.choice(self.nodes)
        assert await self.send_message(tenant, node) == 200
        await node.restart_process()

    async def delete_during_work(self, tenant):
        path = self.chat_paths[tenant]
        _, _, response = await asyncio.gather(
            self.send_message(tenant),
            self.answer_wait(tenant),
            self.send_request(f"ana@{tenant}", "DELETE", path),
        )
        assert response.status_code == 200
        self.deleted_ids.append(get_conversation_id(path))
        await self.start_conversation(tenant)

    async def look_across_tenants(self, tenant):
        (other_tenant,) = set(TENANTS) - {tenant}
        path = self.chat_paths[tenant]
        view = (await self.send_request(f"ana@{tenant}", "GET", path)).json()
        response = await self.send_request(f"ana@{other_tenant}", "GET", path)
        assert response.status_code == 404
        for wait in view["pending"]:
            body = {"id": wait["id"], "approve": True}
            response = await self.send_request(
                f"bo@{other_tenant}", "POST", f"{path}/answers", body
            )
            assert response.status_code == 404

    async def run_steps(self):
        operations = [
            *[self.send_message] * 70,
            *[self.answer_wait] * 45,
            *[self.look_across_tenants] * 12,
            *[self.abort_run] * 6,
            *[self.terminate_during_a_run] * 8,
            *[self.delete_during_work] * 5,
        ]
        self.random.shuffle(operations)
        for operation in operations:
            await operation(self.random.choice(TENANTS))

    async def is_drained(self, tenant, chat):
        """Answer one wait or resume the run. Return True once nothing is left to do."""
        if await self.answer_wait(tenant, "bo") or await self.answer_wait(tenant, "ana"):
            return False
        children = await chat.children()
        snapshot = await chat.snapshot()
        if snapshot.info.status == "idle" and snapshot.queued:
            path = f"{self.chat_paths[tenant]}/resume"
            await self.send_request(f"ana@{tenant}", "POST", path, {})
            return False
        return all(
            info.status == "idle" and not info.pending for info in [snapshot.info, *children]
        )


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
async def test_a_random_workload_keeps_the_invariants(store_kind, tmp_path, request):
    is_sqlite = store_kind == "sqlite"
    location = str(tmp_path / "log.db") if is_sqlite else request.getfixturevalue("postgres_url")
    journal = Journal(tmp_path / "journal")
    environment = os.environ | {"SHOP_STORE": location, "SHOP_JOURNAL": str(tmp_path / "journal")}
    nodes = [Node(environment) for _ in range(2)]
    for node in nodes:
        request.addfinalizer(node.close)
    workload = Workload(nodes, seed=16)
    for tenant in TENANTS:
        await workload.start_conversation(tenant)
    await workload.run_steps()

    async with create_agent(location, journal) as reader:
        for tenant in TENANTS:
            chat = reader.conversation(get_conversation_id(workload.chat_paths[tenant]))
            await wait_until(lambda tenant=tenant, chat=chat: workload.is_drained(tenant, chat))
            await assert_is_finished(chat, workload.acknowledged_texts[tenant])
        for conversation_id in workload.deleted_ids:
            await assert_is_deleted(reader.store, conversation_id)
    assert journal.read_entries()
    assert_journal_is_clean(journal)
