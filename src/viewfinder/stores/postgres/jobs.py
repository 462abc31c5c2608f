"""The job queue, on Procrastinate. Its one kind of job wakes a worker for one conversation.

Compare-and-append confines a run to one process, and the sweep finds runs that have no lease. So a
job takes no lock, is never retried, and may be lost or duplicated. Its queueing lock only limits
each conversation to one waiting job.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple, Self

import procrastinate
import psycopg
from procrastinate.exceptions import AlreadyEnqueued, AppNotOpen, ConnectorException
from procrastinate.jobs import Status

from viewfinder.records.info import ConversationInfo
from viewfinder.stores.index import to_key
from viewfinder.stores.postgres.batch import Batcher
from viewfinder.stores.postgres.connection import ReconnectingConnection
from viewfinder.stores.postgres.heartbeat import select_served_queues
from viewfinder.stores.postgres.server import Connection, Server

_TASK_NAME = "viewfinder.advance"
_MAX_QUEUE_NAME_LENGTH = 40  # With Procrastinate's prefix, it must fit a 63-byte channel name.
_POLL_INTERVAL = 1.0
_DEDUPLICATION_WINDOW = 30.0

_DISPATCH_APP = procrastinate.App(connector=procrastinate.PsycopgConnector())
"""Is never opened, because every call to it passes a connection."""


class Job(NamedTuple):
    """A request for a worker of `queue` to run the conversation `conversation_id`."""

    queue: str
    conversation_id: str

    @classmethod
    def from_info(cls, schema: str, info: ConversationInfo) -> Self:
        """Return the job for the conversation `info` of the store in `schema`."""
        return cls(build_queue_name(schema, info.agent), info.id)

    @property
    def queueing_lock(self) -> str:
        """The key that at most one waiting job can have."""
        return to_key(self.conversation_id)


def build_queue_name(schema: str, agent_name: str) -> str:
    """Return an agent's queue. It includes `schema`, because channels are database-wide."""
    return to_key(f"{schema}.{agent_name}", _MAX_QUEUE_NAME_LENGTH)


class _LogVersion(NamedTuple):
    conversation_id: str
    seq: int
    updated_at: float


class JobDispatcher:
    """Defers jobs on `connection`, so that a process without a worker needs no pool."""

    def __init__(self, connection: ReconnectingConnection, schema: str) -> None:
        self._connection = connection
        self._schema = schema
        self._batcher = Batcher(self._dispatch_batch)
        self._recently_deferred: set[_LogVersion] = set()
        self._window_end = 0.0

    async def dispatch_conversation(self, info: ConversationInfo) -> bool:
        """Defer a job for `info`. Return False, deferring nothing, if its agent has no worker."""
        return await self._batcher.submit_item(info)

    async def _dispatch_batch(self, infos: list[ConversationInfo]) -> list[bool]:
        served_queues = await select_served_queues(self._connection)
        if time.monotonic() > self._window_end:
            self._recently_deferred.clear()
            self._window_end = time.monotonic() + _DEDUPLICATION_WINDOW
        # A sender dispatches repeatedly while its job waits. Each repeat would violate the queueing
        # lock, which fails its batch and logs an error on the server. The sweep replaces lost jobs.
        new_jobs: dict[_LogVersion, Job] = {}
        results = []
        for info in infos:
            job = Job.from_info(self._schema, info)
            version = _LogVersion(info.id, info.seq, info.updated_at)
            has_worker = job.queue in served_queues
            if has_worker and version not in self._recently_deferred:
                new_jobs[version] = job
            results.append(has_worker)
        if new_jobs:
            await self._connection.run_operation(partial(self._defer_batch, new_jobs.values()))
            self._recently_deferred.update(new_jobs)
        return results

    async def _defer_batch(self, jobs: Iterable[Job], connection: Connection) -> None:
        try:
            await _defer_jobs(_DISPATCH_APP, jobs, connection)
        except ConnectorException as error:
            # The retry policy and the error messages depend on psycopg's exception.
            raise error.__cause__ or error from None


class JobWorker:
    """A Procrastinate worker, with one connection for queries and one for notifications.

    Args:
        server: The server to connect to.
        queues: The queues to serve.
        concurrency: The maximum number of jobs in progress.
        handle_job: Runs one job. It is cancelled when the worker stops.
    """

    def __init__(
        self,
        server: Server,
        queues: Collection[str],
        concurrency: int,
        handle_job: Callable[[Job], Awaitable[None]],
    ) -> None:
        self._queues = list(queues)
        self._concurrency = concurrency
        self._connected = asyncio.Event()
        self._app = procrastinate.App(connector=_create_connector(server))

        @self._app.task(name=_TASK_NAME, pass_context=True)
        async def advance_conversation(context: procrastinate.JobContext, id: str) -> None:
            await handle_job(Job(context.job.queue, _unescape_id(id)))

    async def process_jobs(self) -> None:
        """Process jobs until cancelled, or until a database error stops Procrastinate's worker.

        The jobs in progress are then deleted. This method can be called again.
        """
        try:
            await self._app.open_async()
            self._connected.set()
            await self._delete_stalled_jobs()
            await self._app.run_worker_async(
                queues=self._queues,
                concurrency=self._concurrency,
                delete_jobs="always",
                fetch_job_polling_interval=_POLL_INTERVAL,
                shutdown_graceful_timeout=0,
                install_signal_handlers=False,
            )
        finally:
            self._connected.clear()
            await self._app.close_async()

    async def defer_missing_jobs(self, jobs: Collection[Job]) -> None:
        """Defer those of `jobs` that are not waiting. Errors are left to the next sweep."""
        with contextlib.suppress(ConnectorException, AppNotOpen, TimeoutError):
            async with asyncio.timeout(_POLL_INTERVAL):
                await self._connected.wait()
            waiting_jobs = await self._app.job_manager.list_jobs_async(status=Status.TODO.value)
            taken_locks = {job.queueing_lock for job in waiting_jobs}
            missing_jobs = [job for job in jobs if job.queueing_lock not in taken_locks]
            if missing_jobs:
                await _defer_jobs(self._app, missing_jobs)

    async def _delete_stalled_jobs(self) -> None:
        """Delete the jobs of dead workers. The sweep resumes their conversations."""
        manager = self._app.job_manager
        for job in await manager.get_stalled_jobs():
            with contextlib.suppress(ConnectorException):  # Another worker has deleted it.
                await manager.finish_job(job, status=Status.ABORTED, delete_job=True)


def _create_connector(server: Server) -> procrastinate.PsycopgConnector:
    class RetryingConnection(psycopg.AsyncConnection[Any]):
        """Retries `connect` during an outage, so that the worker survives a restart."""

        @classmethod
        async def connect(cls, *_arguments: Any, **_options: Any) -> Self:
            connect_once = partial(super().connect, **server.connection_parameters)
            return await server.run_with_retries(connect_once)

    return procrastinate.PsycopgConnector(
        connection_class=RetryingConnection,
        configure=partial(server.configure_session, durable=False),
        min_size=1,
        max_size=1,
        timeout=server.timeout,
    )


async def _defer_jobs(
    app: procrastinate.App, jobs: Iterable[Job], connection: Connection | None = None
) -> None:
    """Defer `jobs` on `connection` or on the pool of `app`, skipping those already waiting."""
    # Every node inserts in the order of the queueing locks, so that two batches cannot deadlock.
    deferrers = [
        app.configure_task(
            _TASK_NAME,
            queue=job.queue,
            queueing_lock=job.queueing_lock,
            task_kwargs={"id": _escape_id(job.conversation_id)},
            connection=connection,
        )
        for job in sorted(set(jobs), key=lambda job: job.queueing_lock)
    ]
    if len(deferrers) > 1:
        # One job that is already waiting fails the whole batch.
        with contextlib.suppress(AlreadyEnqueued):
            batch = [deferrer.job for deferrer in deferrers]
            await app.job_manager.batch_defer_jobs_async(batch, connection=connection)
            return
    for deferrer in deferrers:
        with contextlib.suppress(AlreadyEnqueued):
            await deferrer.defer_async()


def _escape_id(conversation_id: str) -> str:
    """Return `conversation_id` as printable ASCII, which `jsonb` accepts in any encoding."""
    return conversation_id.encode("unicode_escape").decode()


def _unescape_id(escaped_id: str) -> str:
    return escaped_id.encode().decode("unicode_escape")
