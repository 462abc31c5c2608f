"""A store's connections and background tasks, from its first use until it is idle."""

import asyncio
import concurrent.futures
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from viewfinder.records.errors import StoreError
from viewfinder.stores.index import to_key
from viewfinder.stores.packets import Packet, encode_packet
from viewfinder.stores.postgres.channel import open_verified_listener, receive_packets, send_packet
from viewfinder.stores.postgres.connection import ReconnectingConnection
from viewfinder.stores.postgres.heartbeat import Heartbeat, HeartbeatPayload, delete_expired_nodes
from viewfinder.stores.postgres.jobs import JobDispatcher, JobWorker
from viewfinder.stores.postgres.migrations import migrate_schema
from viewfinder.stores.postgres.server import Server
from viewfinder.stores.postgres.tables import Tables
from viewfinder.stores.postgres.task_scope import TaskScope
from viewfinder.stores.pubsub import PubSub

logger = logging.getLogger("viewfinder")

_PACKET_INTERVAL = 0.01
_MAX_PACKET_BURST = 5
_POLL_INTERVAL = 1.0
_WORKER_RESTART_DELAY = 1.0
_SHUTDOWN_TIMEOUT = 2.0


class Node:
    """One member of the cluster. It connects on the first call to `ensure_connected`.

    The coroutine methods and `publish_head` must run on the store loop, through `scope`. The other
    members may be used from any thread.

    Args:
        server: The server to connect to.
        pubsub: The source and destination of packets.
        lease_duration: Seconds for which a heartbeat is valid.
        get_heartbeat_payload: Returns the process's leases and served queues.
        stop_if_idle: Is called periodically with this node, and returns whether it stopped it.
    """

    def __init__(
        self,
        server: Server,
        pubsub: PubSub,
        lease_duration: float,
        get_heartbeat_payload: Callable[[], HeartbeatPayload],
        stop_if_idle: Callable[[Node], bool],
    ) -> None:
        self._server = server
        self._pubsub = pubsub
        self._stop_if_idle = stop_if_idle
        # This connection carries heartbeats, packets and jobs. NOTIFY holds a global lock while it
        # commits, so its commits must not wait for the disk.
        self._control_connection = ReconnectingConnection(server, durable=False)
        self._heartbeat = Heartbeat(
            connection=self._control_connection,
            server_name=str(server),
            lease_duration=lease_duration,
            get_payload=get_heartbeat_payload,
        )
        self.scope = TaskScope()
        self.tables = Tables(server)
        self.dispatcher = JobDispatcher(self._control_connection, server.schema)
        self._is_connected = False
        self._connect_task: asyncio.Task[None] | None = None
        self._send_requested = asyncio.Event()
        self._is_send_scheduled = False
        self._next_send_time = 0.0
        self._unpublished_heads: dict[str, int] = {}
        self._stop_requested = asyncio.Event()
        self._stopped = concurrent.futures.Future[None]()
        self._stopped.set_running_or_notify_cancel()  # So that no waiter can cancel it.

    @property
    def in_grace_period(self) -> bool:
        """Whether other nodes' late heartbeats must be ignored, because of a recent outage."""
        return self._heartbeat.in_grace_period

    def start_tasks(self) -> None:
        """Start the background tasks, which run until `request_stop`."""
        self.scope.call_soon(lambda: self.scope.start_task(self._run_until_stopped()))

    def request_stop(self) -> None:
        """Make the node send its last packet and heartbeat, and close its connections."""
        self.scope.call_soon(self._stop_requested.set)

    def get_stopped_future(self) -> asyncio.Future[None]:
        """Return a future of the caller's loop that resolves when the node has stopped."""
        return asyncio.wrap_future(self._stopped)

    def request_send(self) -> None:
        """Schedule a packet. Only the first request for each packet wakes the store loop."""
        if not self._is_send_scheduled:
            self._is_send_scheduled = True
            self.scope.call_soon(self._send_requested.set)

    def publish_head(self, conversation_id: str, head: int) -> None:
        """Include a log's new last `seq` in the next packet."""
        self._unpublished_heads[conversation_id] = head
        self._send_requested.set()

    async def ensure_connected(self) -> None:
        """Connect and migrate, unless that is done. Concurrent callers share one attempt."""
        if self._is_connected:
            return
        if self._connect_task is None or self._connect_task.done():
            self._connect_task = self.scope.start_task(self._join_cluster())
        await asyncio.shield(self._connect_task)

    async def run_worker(self, worker: JobWorker, stop_requested: asyncio.Event) -> None:
        """Run `worker` until `stop_requested` is set."""
        supervisor = self.scope.start_task(self._supervise_worker(worker, stop_requested))
        await stop_requested.wait()
        supervisor.cancel()
        with contextlib.suppress(StoreError):
            await self._send_heartbeat_if_connected()  # Withdraws the worker's queues immediately.
        await asyncio.wait([supervisor])

    async def _supervise_worker(self, worker: JobWorker, stop_requested: asyncio.Event) -> None:
        """Restart `worker` whenever it stops.

        It stops if one of its queries fails, or if a peer has pruned it while it was frozen.
        """
        while True:
            try:
                await self.ensure_connected()
                await self._send_heartbeat()  # Advertises the worker's queues immediately.
                await worker.process_jobs()
            except Exception as error:
                logger.warning("The job worker stopped. %s", error.__cause__ or error)
            # An error during the worker's shutdown replaces the cancellation.
            if stop_requested.is_set():
                return
            await asyncio.sleep(_WORKER_RESTART_DELAY)

    async def _join_cluster(self) -> None:
        server = self._server
        listener = await server.run_with_retries(lambda: open_verified_listener(server))
        try:
            await self._control_connection.run_operation(
                lambda connection: migrate_schema(connection, server.schema, server.timeout)
            )
            await delete_expired_nodes(self._control_connection)
            await self._send_heartbeat()
            subscription = encode_packet(Packet(self._pubsub.node_id, is_subscriber=True))
            await send_packet(self._control_connection, server.schema, subscription)
        except BaseException:
            await listener.close()
            raise
        server.enable_retries()
        self._is_connected = True
        self.scope.start_task(receive_packets(server, listener, self._pubsub.receive_packet))

    async def _run_until_stopped(self) -> None:
        start_task = self.scope.start_task
        start_task(_run_periodically(self._send_heartbeat_if_connected, self._heartbeat.interval))
        start_task(_run_periodically(self._run_maintenance, _POLL_INTERVAL))
        start_task(_run_periodically(self._send_packet_on_request, interval=0))
        try:
            await self._stop_requested.wait()
            await self._leave_cluster()
        finally:
            self._stopped.set_result(None)

    async def _leave_cluster(self) -> None:
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_TIMEOUT):
                if self._is_connected or self._pubsub.has_outgoing_events:
                    await self._send_packet()
                    await self._send_heartbeat()
        await self.scope.cancel_other_tasks(_SHUTDOWN_TIMEOUT)
        await self._control_connection.aclose()
        await self.tables.aclose()

    async def _send_heartbeat_if_connected(self) -> None:
        if self._is_connected:
            await self._send_heartbeat()

    async def _send_heartbeat(self) -> None:
        peer_count = await self._heartbeat.renew_leases()
        if peer_count:  # Every live node receives every packet.
            self._pubsub.renew_remote_subscription(time.monotonic())

    async def _run_maintenance(self) -> None:
        if not self._stop_if_idle(self):
            await self._poll_heads()

    async def _poll_heads(self) -> None:
        """Read the heads of the watched logs, because a notification can be lost."""
        notified_heads = self._pubsub.get_notified_heads()
        if not notified_heads:
            return
        await self.ensure_connected()
        id_by_key = {to_key(id): id for id in notified_heads}
        head_by_key = await self.tables.select_heads(list(id_by_key))
        stored_heads = {id_by_key[key]: head for key, head in head_by_key.items()}
        self._pubsub.reconcile_heads(notified_heads, stored_heads)

    async def _send_packet_on_request(self) -> None:
        await self._send_requested.wait()
        self._send_requested.clear()
        self._is_send_scheduled = False
        # The rate limit allows a burst, so that a reply's first delta does not wait behind the
        # packets that start its run.
        now = time.monotonic()
        burst_start = now - _MAX_PACKET_BURST * _PACKET_INTERVAL
        self._next_send_time = max(self._next_send_time, burst_start) + _PACKET_INTERVAL
        await asyncio.sleep(self._next_send_time - now)
        await self._send_packet()

    async def _send_packet(self) -> None:
        await self.ensure_connected()
        heads = self._unpublished_heads
        self._unpublished_heads = {}
        packet = self._pubsub.build_packet(heads)
        if packet and self._pubsub.has_remote_subscribers:
            await send_packet(self._control_connection, self._server.schema, packet)


async def _run_periodically(operation: Callable[[], Awaitable[None]], interval: float) -> None:
    """Call `operation` until cancelled, waiting `interval` seconds between calls."""
    while True:
        try:
            await operation()
        except StoreError:
            pass  # The next read or write raises the same error to its caller.
        except Exception:
            logger.exception("A background task of the PostgreSQL store failed")
        await asyncio.sleep(interval)
