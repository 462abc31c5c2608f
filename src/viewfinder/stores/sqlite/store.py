"""The SQLite store."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from viewfinder.records.errors import ConflictError, StoreError, UsageError
from viewfinder.records.events import LogEvent, Pending
from viewfinder.records.ids import ALL_TENANTS, normalize_count, normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.stores.codec import decode_events, decode_info, encode_events
from viewfinder.stores.index import (
    IndexRow,
    build_page_clauses,
    build_wait_statement,
    decode_waits,
    to_key,
)
from viewfinder.stores.pubsub import PubSubStore
from viewfinder.stores.queries import Query, WaitQuery
from viewfinder.stores.sqlite.erasure import delete_rows, truncate_wal, vacuum_small_file
from viewfinder.stores.sqlite.leases import is_lease_active, issue_lease, revoke_lease
from viewfinder.stores.sqlite.maintenance import Maintenance, insert_packet
from viewfinder.stores.sqlite.schema import open_database
from viewfinder.stores.sqlite.thread import SQLiteThread

_CHECKPOINT_RETRY_INTERVAL = 0.1

# Both statements change no row if the append conflicts.
_INSERT_INDEX_ROW = f"""
    INSERT OR IGNORE INTO conversations ({", ".join(IndexRow._fields)}, beat)
    VALUES ({", ".join(f":{column}" for column in IndexRow._fields)}, :beat)"""
_SET_PROGRESS = """
    updated = :updated, seq = :seq, holder = :holder, info = :info, beat = coalesce(:beat, beat)"""
_MATCH_HEAD = "id = :id AND created = :created AND seq = :expected_head"
_UPDATE_INDEX_ROW = f"""
    UPDATE conversations SET {_SET_PROGRESS}, status = :status, has_waits = :has_waits,
        deadline = :deadline, tenant = :tenant, waits = :waits
    WHERE {_MATCH_HEAD}"""
# Most appends change no other column. Leaving those out skips a trigger and several indexes.
_UPDATE_PROGRESS = f"""
    UPDATE conversations SET {_SET_PROGRESS}
    WHERE {_MATCH_HEAD} AND (status, has_waits, deadline, tenant, waits)
        IS (:status, :has_waits, :deadline, :tenant, :waits)"""
_SELECT_EVENTS = """
    SELECT CAST(data AS BLOB) FROM events WHERE conversation = ? AND seq > ? ORDER BY seq"""
_SELECT_FILE = "SELECT data FROM blobs WHERE conversation = ? AND hash = ?"
_SELECT_LEASE = "SELECT holder, beat FROM conversations WHERE id = ?"
_SELECT_RUNNABLE = """
    SELECT info, holder, beat FROM conversations WHERE status = 'running' UNION
    SELECT info, holder, beat FROM conversations WHERE deadline < ?"""


class SQLiteStore(PubSubStore):
    """A durable store in one file, which is created on first use and readable only by its owner.

    Args:
        path: The database file.
        lease: Seconds for which a frozen process keeps its runs. A process that has exited loses
            them immediately.
        timeout: Seconds to wait for a locked database.

    Raises:
        UsageError: `path` is empty, `:memory:` or a URL.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, lease: float = 5.0, timeout: float = 10.0
    ) -> None:
        super().__init__()
        if str(path) in ("", ":memory:") or "://" in str(path):
            # The value is not quoted, because a URL may contain a password.
            raise UsageError(
                "A store takes the path of a SQLite file or a postgresql:// URL. For a store in "
                "memory, omit the argument."
            )
        self.path = Path(path).expanduser().absolute()
        self._lease_duration = lease
        self._timeout = timeout
        self._maintenance = Maintenance(self._pubsub, self._leases, lease)
        self._writer = SQLiteThread(
            database_name=str(self.path),
            open_connection=self._open_connection,
            run_maintenance=self._maintenance.run_cycle,
            needs_maintenance=self._needs_maintenance,
        )
        # In WAL mode a read needs no lock, so it must not queue behind a write that waits for one.
        self._reader = SQLiteThread(str(self.path), lambda: open_database(self.path, timeout))
        self._ids_with_cancelled_append: set[str] = set()
        """The next read of these logs goes through the writer, which may still be appending."""

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    async def append(self, info: ConversationInfo, events: Sequence[LogEvent]) -> None:
        encoded_events, files = encode_events(events)
        index_row = IndexRow.from_info(info)
        key = index_row.id
        first_seq = events[0].seq
        event_rows = [(key, seq, data) for seq, data in enumerate(encoded_events, first_seq)]
        statements = (
            (_INSERT_INDEX_ROW,) if first_seq == 1 else (_UPDATE_PROGRESS, _UPDATE_INDEX_ROW)
        )
        parameters = index_row._asdict()
        parameters["expected_head"] = first_seq - 1

        def compare_and_append(connection: sqlite3.Connection) -> bool:
            parameters["beat"] = time.time() if info.holder in self._leases else None
            if not any(connection.execute(sql, parameters).rowcount for sql in statements):
                return False
            connection.executemany("INSERT INTO events VALUES (?, ?, ?)", event_rows)
            for file_hash, data in files.items():
                connection.execute(
                    "INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", (key, file_hash, data)
                )
            # A reply's last deltas must not be committed after the reply itself.
            if self._pubsub.has_outgoing_events and (packet := self._pubsub.build_packet()):
                insert_packet(connection, packet)
            return True

        try:
            is_appended = await self._writer.submit_write(compare_and_append)
        except asyncio.CancelledError:
            self._ids_with_cancelled_append.add(key)
            raise
        if not is_appended:
            raise ConflictError(info.id)
        self._notify_append(info, events)

    async def read(self, id: str, after: int = 0) -> list[LogEvent]:
        key = to_key(id)
        after = normalize_count(after, "after=")

        def select_events(connection: sqlite3.Connection) -> list[LogEvent]:
            rows = connection.execute(_SELECT_EVENTS, (key, after))
            events, blobs = decode_events(id, [data for (data,) in rows])
            for file_hash, blob in blobs.items():
                row = connection.execute(_SELECT_FILE, (key, file_hash)).fetchone()
                if row is None:
                    raise StoreError(f"A file of {id!r} is missing. Restore {self.path}.")
                (blob.data,) = row
            return events

        if key in self._ids_with_cancelled_append:
            self._ids_with_cancelled_append.discard(key)
            return await self._writer.submit_read(select_events)
        return await self._reader.submit_read(select_events)

    async def info(self, id: str) -> ConversationInfo | None:
        entries = await self._select_entries("WHERE id = ?", [to_key(id)])
        return entries[0] if entries else None

    async def find(self, query: Query) -> list[ConversationInfo]:
        clauses = build_page_clauses(query)
        return await self._select_entries(
            f"{_build_index_hint(query)} {clauses.sql}", clauses.parameters
        )

    async def find_waits(self, query: WaitQuery) -> list[Pending]:
        statement = build_wait_statement(query, f"INDEXED BY {_select_wait_index(query)}")
        return await self._reader.submit_read(
            lambda connection: decode_waits(connection.execute(*statement))
        )

    async def delete(self, id: str, *, created_at: float | None = None) -> None:
        id = normalize_id(id, "id=")
        must_erase = await self._writer.submit_write(
            lambda connection: delete_rows(connection, id, created_at)
        )
        self._pubsub.notify_head(id, 0)
        if must_erase:
            await self._erase_deleted_bytes()

    async def is_held(self, id: str) -> bool:
        row = await self._reader.submit_read(
            lambda connection: connection.execute(_SELECT_LEASE, (to_key(id),)).fetchone()
        )
        if row is None:
            return False
        lease_id, heartbeat_time = row
        return is_lease_active(lease_id, heartbeat_time, self._lease_duration)

    async def due(self, agents: Collection[str]) -> list[ConversationInfo]:
        rows = await self._reader.submit_read(
            lambda connection: connection.execute(_SELECT_RUNNABLE, (time.time(),)).fetchall()
        )
        unleased = (
            decode_info(entry)
            for entry, lease_id, heartbeat_time in rows
            if not is_lease_active(lease_id, heartbeat_time, self._lease_duration)
        )
        return [info for info in unleased if info.agent in agents]

    async def aclose(self) -> None:
        await self._reader.aclose()
        await self._writer.aclose()

    def lease(self) -> str:
        lease_id = issue_lease()
        self._leases.add(lease_id)
        return lease_id

    def release(self, lease_id: str) -> None:
        super().release(lease_id)
        revoke_lease(lease_id)

    def _request_send(self) -> None:
        self._writer.ensure_started()

    async def _erase_deleted_bytes(self) -> None:
        await self._writer.submit_autocommit(vacuum_small_file)
        deadline = time.monotonic() + self._timeout
        while not await self._writer.submit_autocommit(truncate_wal):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The conversation is deleted, but its bytes are still in {self.path}, because "
                    f"another connection kept a transaction open for timeout={self._timeout} "
                    "seconds. End that transaction, and call delete() again."
                )
            await asyncio.sleep(_CHECKPOINT_RETRY_INTERVAL)

    async def _select_entries(
        self, clauses: str, parameters: Sequence[object]
    ) -> list[ConversationInfo]:
        def select_rows(connection: sqlite3.Connection) -> list[ConversationInfo]:
            rows = connection.execute(f"SELECT info FROM conversations {clauses}", parameters)
            return [decode_info(entry) for (entry,) in rows]

        return await self._reader.submit_read(select_rows)

    def _open_connection(self) -> sqlite3.Connection:
        self._maintenance.reset_data_version()
        return open_database(self.path, self._timeout)

    def _needs_maintenance(self) -> bool:
        return bool(self._leases or self._subscriptions or self._pubsub.has_outgoing_events)


def _select_wait_index(query: WaitQuery) -> str:
    if query.owner is not None:
        return "waits_by_owner"
    if query.tenant is ALL_TENANTS:
        return "waits_by_agent" if query.role is None else "waits_by_role"
    return "waits_by_tenant" if query.role is None else "waits_by_tenant_role"


def _build_index_hint(query: Query) -> str:
    """Return an `INDEXED BY` clause for the most selective index that covers `query`.

    Without statistics, SQLite would scan all of an agent's conversations to find a few.
    """
    is_usable_by_index = {
        "recent": bool(query.parent),
        "running": query.status == "running",
        "waiting": query.status == "waiting",
        "pending": query.pending,
        "owned": query.owner is not None,
        "tenants": isinstance(query.tenant, str),
        "filed": bool(query.agents),
    }
    for index_name, is_usable in is_usable_by_index.items():
        if is_usable:
            return f"INDEXED BY {index_name}"
    return ""
