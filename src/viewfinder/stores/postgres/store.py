"""The PostgreSQL store."""

import asyncio
import itertools
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Sequence

from viewfinder.records.errors import ConflictError, StoreError, UsageError
from viewfinder.records.events import LogEvent, Pending
from viewfinder.records.ids import normalize_count, normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.stores.codec import decode_events, decode_info, encode_events, encode_json
from viewfinder.stores.index import IndexRow, decode_waits, to_key
from viewfinder.stores.postgres.heartbeat import HeartbeatPayload
from viewfinder.stores.postgres.jobs import Job, JobWorker, build_queue_name
from viewfinder.stores.postgres.node import Node
from viewfinder.stores.postgres.server import Server
from viewfinder.stores.postgres.tables import AppendRequest
from viewfinder.stores.pubsub import PubSubStore
from viewfinder.stores.queries import Query, WaitQuery
from viewfinder.stores.scheduling import Advance, RunGroup, poll_due_conversations

_MAX_TAKEOVERS_PER_SWEEP = 100
_IDLE_TIMEOUT = 30.0
_STOP_TIMEOUT = 3.0
_MAX_APPEND_BYTES = 180 * 10**6  # As base64, this fits in one jsonb value.


class PostgresStore(PubSubStore):
    """A durable store that many machines share. It connects and migrates on first use.

    Args:
        url: A `postgresql://` URL, or any other libpq connection string.
        schema: The schema that contains all of the store's tables.
        lease: Seconds for which a dead or frozen process keeps its runs.
        timeout: Seconds for which a call waits for a restart of the server, or for a lock.
        concurrency: The maximum number of jobs that one worker runs concurrently.

    Raises:
        UsageError: `url` or `schema` is malformed, or a number is out of range.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str = "viewfinder",
        lease: float = 5.0,
        timeout: float = 30.0,
        concurrency: int = 1000,
    ) -> None:
        super().__init__()
        for name, value in {"lease": lease, "timeout": timeout}.items():
            if value <= 0:
                raise UsageError(f"{name} must be greater than 0, got {value!r}.")
        if concurrency < 1:
            raise UsageError(f"concurrency must be at least 1, got {concurrency!r}.")
        self._server = Server(url, schema, timeout)
        self._lease_duration = lease
        self._concurrency = concurrency
        self._lock = threading.RLock()
        """Guards the attributes below, which callers' threads share with the store loop."""
        self._node: Node | None = None
        self._active_call_count = 0
        self._last_use_time = 0.0
        self._lease_numbers = itertools.count(1)
        self._newest_lease_id = ""
        self._served_queues: list[str] = []

    def __repr__(self) -> str:
        return f"PostgresStore({str(self._server)!r}, schema={self._server.schema!r})"

    async def append(self, info: ConversationInfo, events: Sequence[LogEvent]) -> None:
        encoded_events, files = encode_events(events)
        row = IndexRow.from_info(info)
        byte_count = sum(map(len, [row.info, *encoded_events, *files.values()]))
        if byte_count > _MAX_APPEND_BYTES:
            raise StoreError(
                f"One commit holds up to 180 MB, got {byte_count:,} bytes. Send a large file by "
                "its URL."
            )
        change = {"head": events[0].seq - 1, "events": encoded_events, "files": list(files)}
        request = AppendRequest(row.id, encode_json(row._asdict() | change), files)

        async def append_and_publish(node: Node) -> bool:
            succeeded = await node.tables.append_events(request, byte_count)
            if succeeded:
                node.publish_head(info.id, info.seq)
            return succeeded

        if not await self._run_on_node(append_and_publish):
            raise ConflictError(info.id)
        self._notify_append(info, events)

    async def read(self, id: str, after: int = 0) -> list[LogEvent]:
        key = to_key(id)
        after_seq = normalize_count(after, "after=")
        rows = await self._run_on_node(lambda node: node.tables.select_events(key, after_seq))
        events, blobs = decode_events(id, rows)
        for file_hash, blob in blobs.items():
            data = await self._read_file(key, file_hash)
            if data is None:
                if await self.info(id):
                    raise StoreError(f"A file of {id!r} is missing. Restore {self._server}.")
                return []  # The conversation was deleted after its events were read.
            blob.data = data
        return events

    async def info(self, id: str) -> ConversationInfo | None:
        entry = await self._run_on_node(lambda node: node.tables.select_entry(to_key(id)))
        return decode_info(entry) if entry else None

    async def find(self, query: Query) -> list[ConversationInfo]:
        entries = await self._run_on_node(lambda node: node.tables.select_page(query))
        return [decode_info(entry) for entry in entries]

    async def find_waits(self, query: WaitQuery) -> list[Pending]:
        return decode_waits(await self._run_on_node(lambda node: node.tables.select_waits(query)))

    async def delete(self, id: str, *, created_at: float | None = None) -> None:
        id = normalize_id(id, "id=")

        async def delete_and_publish(node: Node) -> None:
            await node.tables.delete_conversation(to_key(id), created_at)
            node.publish_head(id, 0)

        await self._run_on_node(delete_and_publish)
        self._pubsub.notify_head(id, 0)

    async def is_held(self, id: str) -> bool:
        status = await self._run_on_node(
            lambda node: node.tables.select_lease(to_key(id), node.in_grace_period)
        )
        # For a local lease, memory is more recent than the last heartbeat.
        if status.lease_id and status.lease_id.startswith(f"{self._pubsub.node_id}/"):
            return status.lease_id in self._leases
        return status.is_active

    async def due(self, agents: Collection[str]) -> list[ConversationInfo]:
        agent_keys = [to_key(agent_name) for agent_name in agents]
        node_id = self._pubsub.node_id
        entries = await self._run_on_node(
            lambda node: node.tables.select_due(agent_keys, node_id, node.in_grace_period)
        )
        return [info for info in map(decode_info, entries) if info.holder not in self._leases]

    def lease(self) -> str:
        with self._lock:
            # The number has a fixed width, because SQL compares lease ids as text.
            lease_id = f"{self._pubsub.node_id}/{next(self._lease_numbers):012x}"
            self._newest_lease_id = lease_id
            self._leases.add(lease_id)
        return lease_id

    async def dispatch(self, info: ConversationInfo) -> bool:
        return await self._run_on_node(lambda node: node.dispatcher.dispatch_conversation(info))

    async def work(self, agents: Collection[str], advance: Advance) -> None:
        """Call `advance` for the jobs of `agents`, and sweep for due runs, until cancelled."""
        agent_by_queue = {build_queue_name(self._server.schema, name): name for name in agents}
        runs = RunGroup(advance, self.sweep_interval)
        caller_loop = asyncio.get_running_loop()
        is_accepting_jobs = True

        async def run_job(job: Job) -> None:
            if is_accepting_jobs:
                # `wait` does not propagate cancellation, so the run outlives an aborted job.
                await asyncio.wait([runs.start_run(agent_by_queue[job.queue], job.conversation_id)])

        async def forward_job(job: Job) -> None:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run_job(job), caller_loop))

        worker = JobWorker(self._server, agent_by_queue, self._concurrency, forward_job)
        stop_requested = asyncio.Event()
        with self._lock:
            self._served_queues += agent_by_queue
            node = self._ensure_node()
        stopped = node.scope.submit_operation(lambda: node.run_worker(worker, stop_requested))
        try:
            async with runs:
                try:
                    async for due in poll_due_conversations(self.due, agents, self.sweep_interval):
                        await self._schedule_due_runs(due, runs, worker)
                finally:
                    # The worker stops before `runs` hands over, so the new jobs go to other nodes.
                    is_accepting_jobs = False
                    with self._lock:
                        for queue in agent_by_queue:
                            self._served_queues.remove(queue)
                    node.scope.call_soon(stop_requested.set)
        finally:
            await asyncio.wait([stopped], timeout=_STOP_TIMEOUT)

    async def aclose(self) -> None:
        node = self._node
        if node and node.scope.is_running and self._stop_node_if_idle(node, min_idle_time=0):
            await asyncio.wait([node.get_stopped_future()], timeout=_STOP_TIMEOUT)

    async def _read_file(self, key: str, file_hash: str) -> bytes | None:
        return await self._run_on_node(lambda node: node.tables.select_file(key, file_hash))

    async def _schedule_due_runs(
        self, due: list[ConversationInfo], runs: RunGroup, worker: JobWorker
    ) -> None:
        """Start runs whose lease has expired directly, up to capacity, and enqueue the others.

        A worker fetches one job at a time, which under load is too slow for a dead node's runs.
        """
        capacity = min(self._concurrency - runs.active_count, _MAX_TAKEOVERS_PER_SWEEP)
        jobs = []
        for info in due:
            if info.holder and capacity > 0:
                runs.start_run(info.agent, info.id)
                capacity -= 1
            else:
                jobs.append(Job.from_info(self._server.schema, info))
        if jobs:
            await self._run_on_node(lambda _: worker.defer_missing_jobs(jobs))

    async def _run_on_node[T](self, operation: Callable[[Node], Awaitable[T]]) -> T:
        """Run `operation` on the store loop, with a node that stays connected until it ends."""
        with self._lock:
            node = self._ensure_node()
            self._active_call_count += 1

        async def connect_and_run() -> T:
            try:
                await node.ensure_connected()
                return await operation(node)
            finally:
                with self._lock:
                    self._active_call_count -= 1

        return await node.scope.submit_operation(connect_and_run)

    def _ensure_node(self) -> Node:
        """Return the node, starting a new one on first use, after a stop, and after a fork."""
        with self._lock:
            self._last_use_time = time.monotonic()
            if self._node is None or not self._node.scope.is_running:
                self._active_call_count = 0
                self._node = Node(
                    server=self._server,
                    pubsub=self._pubsub,
                    lease_duration=self._lease_duration,
                    get_heartbeat_payload=self._get_heartbeat_payload,
                    stop_if_idle=self._stop_node_if_idle,
                )
                self._node.start_tasks()
            return self._node

    def _stop_node_if_idle(self, node: Node, min_idle_time: float = _IDLE_TIMEOUT) -> bool:
        """Stop `node` if it has been unused for `min_idle_time` seconds. Return whether it was."""
        with self._lock:
            is_in_use = bool(
                self._active_call_count
                or self._leases
                or self._subscriptions
                or self._served_queues
            )
            idle_time = time.monotonic() - self._last_use_time
            if is_in_use or idle_time < min_idle_time or node is not self._node:
                return False
            self._node = None
        node.request_stop()
        return True

    def _request_send(self) -> None:
        self._ensure_node().request_send()

    def _get_heartbeat_payload(self) -> HeartbeatPayload:
        with self._lock:
            return HeartbeatPayload(
                node_id=self._pubsub.node_id,
                newest_lease_id=self._newest_lease_id,
                active_lease_ids=list(self._leases),
                served_queues=list(self._served_queues),
            )
