"""Nodes in real processes, and clients that reach them as through a non-sticky load balancer."""

import asyncio
import contextlib
import json
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import aiohttp

from tests.waiting import simulate_latency, wait_until
from viewfinder import Agent

TIMEOUT = 120
POLL_INTERVAL = 0.2
"""Most conditions need a query, so faster polling would load the nodes."""


async def poll_until(condition):
    return await wait_until(condition, timeout=TIMEOUT, interval=POLL_INTERVAL)


class Takeover(NamedTuple):
    run_count: int
    duration: float
    """Seconds from the signal until another node had leased the last run."""


class LoadBalancer:
    """Sends each request to a random node of `url_by_process`."""

    def __init__(self):
        self.url_by_process = {}
        self._random = random.Random(9)
        self._session = aiohttp.ClientSession(
            headers={"authorization": "Bearer test"}, connector=aiohttp.TCPConnector(limit=0)
        )

    async def send_request(self, method, path, body=None):
        """Retry the request until a node responds, and return the JSON of the response."""
        timeout = aiohttp.ClientTimeout(total=10)
        response_bodies = []

        async def attempt_request():
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                url = self._choose_node_url() + path
                async with self._session.request(
                    method, url, json=body, timeout=timeout
                ) as response:
                    if response.status != 503:
                        assert response.ok, await response.text()
                        response_bodies.append(await response.json())
            return bool(response_bodies)

        await poll_until(attempt_request)
        return response_bodies[0]

    async def stream_seqs(self, conversation_id, after):
        """Yield the `seq` of each logged event that a node streams after the cursor `after`."""
        url = f"{self._choose_node_url()}/conversations/{conversation_id}/events"
        options = {"headers": {"last-event-id": str(after)}, "timeout": aiohttp.ClientTimeout()}
        async with self._session.get(url, **options) as response:
            async for line in response.content:
                if line.startswith(b"data: "):
                    event = json.loads(line.removeprefix(b"data: "))
                    if event.get("seq"):
                        yield event["seq"]

    async def aclose(self):
        await self._session.close()

    def _choose_node_url(self):
        if not self.url_by_process:
            raise aiohttp.ClientConnectionError("No node is running.")
        return self._random.choice(list(self.url_by_process.values()))


class UserClient:
    """Sends to one conversation, and follows its events across reconnections."""

    def __init__(self, balancer, conversation_id):
        self._balancer = balancer
        self.conversation_id = conversation_id
        self.acknowledged_texts = []
        self.received_seqs = []

    async def send_message(self, text, steer=False):
        path = f"/conversations/{self.conversation_id}/messages"
        await self._balancer.send_request("POST", path, {"text": text, "id": text, "steer": steer})
        self.acknowledged_texts.append(text)

    async def follow_events(self):
        while True:
            cursor = self.received_seqs[-1] if self.received_seqs else 0
            with contextlib.suppress(aiohttp.ClientError):
                async for seq in self._balancer.stream_seqs(self.conversation_id, cursor):
                    self.received_seqs.append(seq)
            await simulate_latency(0.2)  # A client's reconnection delay.

    async def assert_stream_complete(self, last_seq):
        # Clients receive only some event types, so compare with a new stream of the finished log.
        expected_seqs = []
        stream = self._balancer.stream_seqs(self.conversation_id, after=0)
        async with contextlib.aclosing(stream):
            async for seq in stream:
                expected_seqs.append(seq)
                if seq == last_seq:
                    break
        await poll_until(lambda: self.received_seqs[-1:] == expected_seqs[-1:])
        assert self.received_seqs == expected_seqs


def assert_valid_tool_executions(log, execution_counts):
    """Check that every call finished, and that only idempotent, unfinished calls were repeated."""
    start_counts = Counter()
    finished_ids = set()
    for event in log:
        if event.type == "tool_started":
            assert event.call not in finished_ids
            start_counts[event.call] += 1
            assert event.name == "find_order" or start_counts[event.call] == 1
        elif event.type == "tool_finished":
            assert event.call not in finished_ids
            finished_ids.add(event.call)
            min_count = 1 if event.outcome == "ok" else 0
            assert min_count <= execution_counts[event.call] <= start_counts[event.call]
    assert finished_ids >= start_counts.keys()


class Deployment:
    """Several nodes on one store. `agent` only reads that store."""

    def __init__(self, store_location, directory, lease=None):
        self.agent = Agent(store=store_location)
        self.balancer = LoadBalancer()
        self.users = []
        self._directory = directory
        (directory / "executions").touch()
        self._node_arguments = [store_location, directory]
        if lease:
            self._node_arguments.append(str(lease))
        self._processes = []
        self._tasks = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.balancer.aclose()
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        await self.agent.aclose()

    @property
    def nodes(self):
        """The processes that receive requests."""
        return list(self.balancer.url_by_process)

    def start_task(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.append(task)
        return task

    async def start_node(self):
        command = [sys.executable, "-m", "tests.cluster.node", *self._node_arguments]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=Path(__file__).parents[2], stdout=asyncio.subprocess.PIPE
        )
        self._processes.append(process)
        url = (await process.stdout.readline()).decode()
        assert url, "The node exited before it printed its URL."
        self.balancer.url_by_process[process] = url.partition("/?")[0]
        return process

    def deregister_node(self, process):
        del self.balancer.url_by_process[process]

    async def add_user(self, first_message):
        conversation = await self.balancer.send_request("POST", "/conversations", {})
        user = UserClient(self.balancer, conversation["id"])
        self.users.append(user)
        await user.send_message(first_message)
        self.start_task(user.follow_events())
        return user

    async def generate_traffic(self):
        """Send steering messages and follow-ups from random users until `finish_runs`."""
        generator = random.Random(9)
        async with asyncio.TaskGroup() as group:
            while not (self._directory / "finish").exists():
                user = generator.choice(self.users)
                text = f"note {generator.getrandbits(64)}"
                group.create_task(user.send_message(text, steer=generator.random() < 0.7))
                await simulate_latency(0.2)

    async def find_busiest_node(self):
        run_counts = {node: len(await self._list_leased_ids(node)) for node in self.nodes}
        return max(run_counts, key=run_counts.get)

    async def wait_for_progress(self):
        """Wait until every conversation has completed one more tool call."""
        cursor_by_id = {info.id: info.seq for info in await self._list_conversations()}

        async def have_all_progressed():
            ids = list(cursor_by_id)
            logs = await asyncio.gather(
                *(self.agent.store.read(id, cursor_by_id[id]) for id in ids)
            )
            for id, log in zip(ids, logs, strict=True):
                if any(event.type == "tool_finished" and event.outcome == "ok" for event in log):
                    del cursor_by_id[id]
            return not cursor_by_id

        await poll_until(have_all_progressed)

    async def measure_takeover(self, process, signal_number):
        """Signal a node, and wait until other nodes have leased all of its runs."""
        leased_ids = await self._list_leased_ids(process)
        signal_time = time.time()
        process.send_signal(signal_number)

        async def have_all_runs_moved():
            infos = [info for info in await self._list_conversations() if info.id in leased_ids]
            return all(info.holder for info in infos) and not await self._list_leased_ids(process)

        await poll_until(have_all_runs_moved)
        logs = await asyncio.gather(*map(self.agent.store.read, leased_ids))
        lease_times = [event.at for log in logs for event in log if event.type == "taken"]
        return Takeover(len(leased_ids), max(lease_times, default=signal_time) - signal_time)

    async def finish_runs(self, *traffic_tasks):
        """Make the model stop calling tools, and wait until every conversation is idle."""
        (self._directory / "finish").touch()
        await asyncio.gather(*traffic_tasks)

        async def are_all_idle():
            return all(info.status == "idle" for info in await self._list_conversations())

        await poll_until(are_all_idle)

    def read_executed_call_ids(self):
        return (self._directory / "executions").read_text().split()

    async def check_invariants(self):
        """Assert what must hold after any failure, and return the events of every conversation."""
        execution_counts = Counter(self.read_executed_call_ids())
        logs = await asyncio.gather(
            *(self._check_conversation(user, execution_counts) for user in self.users)
        )
        return [event for log in logs for event in log]

    async def _check_conversation(self, user, execution_counts):
        chat = self.agent.conversation(user.conversation_id)
        log = await chat.log()
        messages = await chat.messages()
        assert [event.seq for event in log] == list(range(1, len(log) + 1))
        user_texts = [message.text for message in messages if message.role == "user"]
        assert sorted(user_texts) == sorted(user.acknowledged_texts)
        assert messages[-1].text == "One moment, please."
        assert {event.status for event in log if event.type == "run_finished"} == {"done"}
        assert_valid_tool_executions(log, execution_counts)
        await user.assert_stream_complete(last_seq=len(log))
        return log

    async def _list_conversations(self):
        return await self.agent.conversations(limit=10_000)

    async def _list_leased_ids(self, process):
        pid_pattern = re.compile(rf"[-/]{process.pid}/")  # A lease id contains its owner's pid.
        infos = await self._list_conversations()
        return {info.id for info in infos if pid_pattern.search(info.holder or "")}
