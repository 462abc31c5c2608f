"""The thread that owns a SQLite connection, so that no event loop blocks on the disk."""

import asyncio
import contextlib
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from viewfinder.event_loops import call_on_loop, resolve_future
from viewfinder.records.errors import StoreError

logger = logging.getLogger("viewfinder")

type _Operation[T] = Callable[[sqlite3.Connection], T]
type _JobKind = Literal["read", "write", "autocommit", "close"]

_MAINTENANCE_INTERVAL = 0.025
_MAINTENANCE_BACKOFF = 0.5
_IDLE_TIMEOUT = 30.0
_MAX_BATCH_SIZE = 500
_DEFAULT_ADVICE = "Check the path and its permissions"
_ADVICE_BY_ERROR_NAME = frozendict(
    SQLITE_FULL="The disk is full. Free some space, then resume",
    SQLITE_IOERR="The disk is full or failing. Free some space, then resume",
    SQLITE_BUSY="Another program keeps it locked. Close that program, or raise timeout=",
    SQLITE_CORRUPT="The file is corrupt. Restore it from a backup",
    SQLITE_NOTADB="The file is corrupt or not a database. Restore it, or use another path",
)


@dataclass(slots=True)
class _Job:
    kind: _JobKind
    operation: _Operation[Any]
    future: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class SQLiteThread:
    """Runs queued operations. Writes that are queued together share one commit and one fsync.

    The thread starts on demand. It exits when it is closed or idle, unless it needs maintenance.

    Args:
        database_name: Identifies the database in error messages.
        open_connection: Opens the connection, on the thread.
        run_maintenance: Is called periodically, on the thread.
        needs_maintenance: Returns whether `run_maintenance` has anything to do.
    """

    def __init__(
        self,
        database_name: str,
        open_connection: Callable[[], sqlite3.Connection],
        run_maintenance: _Operation[None] = lambda connection: None,
        needs_maintenance: Callable[[], bool] = lambda: False,
    ) -> None:
        self._database_name = database_name
        self._open_connection = open_connection
        self._run_maintenance = run_maintenance
        self._needs_maintenance = needs_maintenance
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._connection: sqlite3.Connection | None = None
        self._last_maintenance_error: str | None = None

    def submit_read[T](self, operation: _Operation[T]) -> asyncio.Future[T]:
        """Run `operation` in a read transaction. A failure is raised as `StoreError`."""
        return self._submit_job("read", operation)

    def submit_write[T](self, operation: _Operation[T]) -> asyncio.Future[T]:
        """Run `operation` in a write transaction. A failure is raised as `StoreError`."""
        return self._submit_job("write", operation)

    def submit_autocommit[T](self, operation: _Operation[T]) -> asyncio.Future[T]:
        """Run `operation` outside a transaction. Jobs that queue it together share one call."""
        return self._submit_job("autocommit", operation)

    async def aclose(self) -> None:
        """Finish the queued jobs, then stop the thread unless it needs maintenance."""
        if self._thread:
            await self._submit_job("close", lambda connection: None)

    def ensure_started(self) -> None:
        """Start the thread if it is not running, which is also the case after a fork."""
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._connection = None
                self._jobs = queue.SimpleQueue()
                self._thread = threading.Thread(
                    target=self._process_jobs, name="viewfinder-sqlite", daemon=True
                )
                self._thread.start()

    def _submit_job[T](self, kind: _JobKind, operation: _Operation[T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            self.ensure_started()
            self._jobs.put(_Job(kind, operation, future))
        return future

    def _process_jobs(self) -> None:
        last_job_time = time.monotonic()
        next_maintenance_time = last_job_time + _MAINTENANCE_INTERVAL
        while True:
            jobs = self._dequeue_batch()
            self._execute_batch(jobs)
            now = time.monotonic()
            if jobs:
                last_job_time = now
            if now - last_job_time > _IDLE_TIMEOUT or any(job.kind == "close" for job in jobs):
                # `aclose` returns only after queued packets are sent and the file is closed.
                if self._needs_maintenance():
                    self._try_maintenance()
                has_stopped = self._stop_if_unused()
                _deliver_results(jobs)
                if has_stopped:
                    return
                continue
            _deliver_results(jobs)
            if now >= next_maintenance_time and self._needs_maintenance():
                next_maintenance_time = now + _MAINTENANCE_INTERVAL
                if not self._try_maintenance():
                    next_maintenance_time += _MAINTENANCE_BACKOFF

    def _dequeue_batch(self) -> list[_Job]:
        """Return the queued jobs, waiting up to `_MAINTENANCE_INTERVAL` for the first."""
        try:
            jobs = [self._jobs.get(timeout=_MAINTENANCE_INTERVAL)]
        except queue.Empty:
            return []
        while len(jobs) < _MAX_BATCH_SIZE and not self._jobs.empty():
            jobs.append(self._jobs.get())
        return jobs

    def _execute_batch(self, jobs: list[_Job]) -> None:
        writes = [job for job in jobs if job.kind == "write"]
        if writes:
            self._execute_transaction(writes)
        for job in jobs:
            if job.kind == "read":
                self._execute_transaction([job])
        autocommit_jobs = [job for job in jobs if job.kind == "autocommit"]
        for operation in dict.fromkeys(job.operation for job in autocommit_jobs):
            self._execute_once([job for job in autocommit_jobs if job.operation is operation])

    def _execute_once(self, jobs: list[_Job]) -> None:
        """Run the operation that `jobs` share, outside a transaction. Set their result or error."""
        try:
            result = jobs[0].operation(self._ensure_connection())
        except Exception as error:
            for job in jobs:
                job.error = self._to_store_error(error)
        else:
            for job in jobs:
                job.result = result

    def _execute_transaction(self, jobs: list[_Job]) -> None:
        """Run `jobs`, which are of one kind, in one transaction. Set their result or error."""
        try:
            connection = self._ensure_connection()
            connection.execute("BEGIN IMMEDIATE" if jobs[0].kind == "write" else "BEGIN")
            for job in jobs:
                job.result = job.operation(connection)
            connection.execute("COMMIT")
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                if self._connection and self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")
            affects_all_jobs = isinstance(error, sqlite3.OperationalError | OSError | StoreError)
            for job in jobs:
                if affects_all_jobs or len(jobs) == 1:
                    job.error = self._to_store_error(error)
                else:  # Retry separately, so that one job's error does not fail the others.
                    self._execute_transaction([job])

    def _try_maintenance(self) -> bool:
        """Run maintenance, and return whether it succeeded. A repeated error is logged once."""
        try:
            self._run_maintenance(self._ensure_connection())
        except Exception as error:
            message = str(self._to_store_error(error))
            if message != self._last_maintenance_error:
                logger.warning("%s", message)
            self._last_maintenance_error = message
            return False
        self._last_maintenance_error = None
        return True

    def _ensure_connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = self._open_connection()
        return self._connection

    def _stop_if_unused(self) -> bool:
        """Close the connection if no work remains, and return whether the thread must exit."""
        with self._lock:
            if self._needs_maintenance() or not self._jobs.empty():
                return False
            if self._connection:
                self._connection.close()
            self._connection = None
            self._thread = None
            return True

    def _to_store_error(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            return error
        advice = _ADVICE_BY_ERROR_NAME.get(_get_primary_error_name(error), _DEFAULT_ADVICE)
        message = f"Cannot use the database {self._database_name}: {error}. {advice}."
        store_error = StoreError(message)
        store_error.__cause__ = error
        return store_error


def _get_primary_error_name(error: Exception) -> str:
    """Return SQLite's name for `error`, such as `SQLITE_IOERR` for `SQLITE_IOERR_WRITE`."""
    if isinstance(error, msgspec.DecodeError):
        return "SQLITE_CORRUPT"
    extended_name: str = getattr(error, "sqlite_errorname", "")
    return "_".join(extended_name.split("_")[:2])


def _deliver_results(jobs: list[_Job]) -> None:
    """Resolve the futures of `jobs`, waking each event loop once."""
    jobs_by_loop: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
    for job in jobs:
        jobs_by_loop.setdefault(job.future.get_loop(), []).append(job)
    for loop, loop_jobs in jobs_by_loop.items():
        call_on_loop(loop, _resolve_futures, loop_jobs)


def _resolve_futures(jobs: list[_Job]) -> None:
    for job in jobs:
        resolve_future(job.future, job.result, job.error)
