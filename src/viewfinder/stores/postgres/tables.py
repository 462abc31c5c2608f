"""The queries on logs, files and the index. Ids and names are passed as `to_key` keys."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from psycopg.rows import TupleRow

from viewfinder.stores.codec import to_json_text
from viewfinder.stores.index import build_page_clauses, build_wait_statement
from viewfinder.stores.postgres.batch import Batcher
from viewfinder.stores.postgres.connection import TEXT_ROWS, ReconnectingConnection, fetch_rows
from viewfinder.stores.postgres.server import Connection, Server
from viewfinder.stores.queries import Query, WaitQuery

# The parameter is whether to ignore late heartbeats. A restart of the server stops every
# heartbeat, so each node has a whole lease duration from the restart to send its next one.
_IS_LEASE_ACTIVE = """EXISTS (
    SELECT FROM nodes n WHERE n.id = split_part(c.holder, '/', 1)
    AND (c.holder > n.newest OR c.holder = ANY (n.kept))
    AND (%s OR greatest(n.beat, pg_postmaster_start_time()) + n.lease > now()))"""
_FROM_CONVERSATIONS_BY_KEY = f"FROM conversations c WHERE id = ANY (ARRAY(SELECT {TEXT_ROWS}))"

_APPEND = "SELECT append_events(%s::jsonb, %s::text[], %b::bytea[], %s)"
_DELETE = """
    WITH target AS MATERIALIZED (
        SELECT id FROM conversations WHERE id = %s AND created = coalesce(%s, created) FOR UPDATE)
    SELECT remove(id) FROM target"""
_SELECT_EVENTS = """
    SELECT n, e.data FROM jsonb_array_elements(%s::jsonb) WITH ORDINALITY c(cursor, n),
    LATERAL (SELECT seq, data FROM events WHERE conversation = cursor ->> 0
             AND seq > (cursor ->> 1)::bigint ORDER BY seq) e
    ORDER BY n, e.seq"""
_SELECT_FILE = "SELECT data FROM blobs WHERE conversation = %s AND hash = %s"
_SELECT_ENTRIES = f"SELECT id, info {_FROM_CONVERSATIONS_BY_KEY}"
_SELECT_HEADS = f"SELECT id, seq {_FROM_CONVERSATIONS_BY_KEY}"
_SELECT_LEASES = f"SELECT id, holder, {_IS_LEASE_ACTIVE} {_FROM_CONVERSATIONS_BY_KEY}"
_SELECT_DUE = f"""
    WITH c AS MATERIALIZED (
        SELECT agent, holder, info FROM conversations WHERE status = 'running' UNION ALL
        SELECT agent, holder, info FROM conversations WHERE deadline < %s AND status <> 'running')
    SELECT info FROM c WHERE agent IN (SELECT {TEXT_ROWS})
    AND (split_part(holder, '/', 1) = %s OR NOT {_IS_LEASE_ACTIVE})"""


class AppendRequest(NamedTuple):
    """One compare-and-append."""

    key: str
    json: bytes
    """An element of the `batch` argument of the SQL function `append_events`."""
    files: dict[str, bytes]


class LeaseStatus(NamedTuple):
    """A conversation's `holder`, and whether the heartbeats show that lease to be active."""

    lease_id: str | None = None
    is_active: bool = False


class _EventsRequest(NamedTuple):
    key: str
    after_seq: int


class _LeaseRequest(NamedTuple):
    key: str
    in_grace_period: bool


class Tables:
    """Runs writes on one connection and reads on another, batching concurrent calls."""

    def __init__(self, server: Server) -> None:
        self._writer = ReconnectingConnection(server)
        self._reader = ReconnectingConnection(server)
        self._append_batcher = Batcher(self._append_batch)
        self._events_batcher = Batcher(self._select_events_batch)
        self._entry_batcher = Batcher(self._select_entry_batch)
        self._lease_batcher = Batcher(self._select_lease_batch)

    async def append_events(self, request: AppendRequest, byte_count: int) -> bool:
        """Commit `request`, whose size is `byte_count`. Return False if it conflicts."""
        return await self._append_batcher.submit_item(request, byte_count)

    async def delete_conversation(self, key: str, created_at: float | None) -> None:
        """Delete a conversation's index entry, events and files, unless `created_at` differs."""
        await self._writer.execute_query(_DELETE, (key, created_at))

    async def select_events(self, key: str, after_seq: int) -> list[bytes]:
        """Return a conversation's encoded events with `seq > after_seq`."""
        return await self._events_batcher.submit_item(_EventsRequest(key, after_seq))

    async def select_file(self, key: str, file_hash: str) -> bytes | None:
        """Return the contents of a conversation's file, or None if it does not exist."""
        rows = await self._reader.execute_query(_SELECT_FILE, (key, file_hash))
        return rows[0][0] if rows else None

    async def select_entry(self, key: str) -> bytes | None:
        """Return a conversation's encoded index entry, or None if it does not exist."""
        return await self._entry_batcher.submit_item(key)

    async def select_lease(self, key: str, in_grace_period: bool) -> LeaseStatus:
        """Return a conversation's lease. If `in_grace_period`, late heartbeats are ignored."""
        return await self._lease_batcher.submit_item(_LeaseRequest(key, in_grace_period))

    async def select_heads(self, keys: list[str]) -> dict[str, int]:
        """Return the last `seq` of each log of `keys` that exists."""
        rows = await self._reader.execute_query(_SELECT_HEADS, [to_json_text(keys)])
        return dict(rows)

    async def select_page(self, query: Query) -> list[bytes]:
        """Return the encoded index entries of the page that `query` selects."""
        clauses = build_page_clauses(query)
        statement = f"SELECT info FROM conversations {clauses.sql}"
        return [entry for (entry,) in await self._fetch_page(statement, clauses.parameters)]

    async def select_waits(self, query: WaitQuery) -> list[TupleRow]:
        """Return the rows of the page that `query` selects, for `decode_waits`."""
        return await self._fetch_page(*build_wait_statement(query))

    async def select_due(
        self, agent_keys: Collection[str], node_id: str, in_grace_period: bool
    ) -> list[bytes]:
        """Return the encoded entries that have work, and no active lease outside `node_id`."""
        parameters = (time.time(), to_json_text(agent_keys), node_id, in_grace_period)
        rows = await self._reader.execute_query(_SELECT_DUE, parameters)
        return [entry for (entry,) in rows]

    async def aclose(self) -> None:
        """Close both connections."""
        await self._writer.aclose()
        await self._reader.aclose()

    async def _fetch_page(self, statement: str, parameters: Sequence[object]) -> list[TupleRow]:
        async def fetch_page(connection: Connection) -> list[TupleRow]:
            # Not prepared, because the best index depends on how common the filters' values are.
            cursor = await connection.execute(
                statement.replace("?", "%s"), parameters, prepare=False, binary=True
            )
            return await cursor.fetchall()

        return await self._reader.run_operation(fetch_page)

    async def _append_batch(self, requests: list[AppendRequest]) -> list[bool]:
        # Every node locks rows in key order, so that two batches cannot deadlock.
        order = sorted(range(len(requests)), key=lambda index: requests[index].key)
        batch_json = f"[{b','.join(requests[index].json for index in order).decode()}]"
        files: dict[str, bytes] = {}
        for request in requests:
            files |= request.files
        attempt_count = 0

        async def execute_append(connection: Connection) -> list[TupleRow]:
            nonlocal attempt_count
            attempt_count += 1
            is_retry = attempt_count > 1
            parameters = (batch_json, list(files), list(files.values()), is_retry)
            return await fetch_rows(connection, _APPEND, parameters)

        rows = await self._writer.run_operation(execute_append)
        results = [False] * len(requests)
        for index, (succeeded,) in zip(order, rows, strict=True):
            results[index] = succeeded
        return results

    async def _select_events_batch(self, requests: list[_EventsRequest]) -> list[list[bytes]]:
        logs: list[list[bytes]] = [[] for _ in requests]
        rows = await self._reader.execute_query(_SELECT_EVENTS, [to_json_text(requests)])
        for request_number, data in rows:
            logs[request_number - 1].append(data)
        return logs

    async def _select_entry_batch(self, keys: list[str]) -> list[bytes | None]:
        rows = await self._reader.execute_query(_SELECT_ENTRIES, [to_json_text(keys)])
        entries: dict[str, bytes] = dict(rows)
        return [entries.get(key) for key in keys]

    async def _select_lease_batch(self, requests: list[_LeaseRequest]) -> list[LeaseStatus]:
        keys = [request.key for request in requests]
        in_grace_period = any(request.in_grace_period for request in requests)
        parameters = (in_grace_period, to_json_text(keys))
        rows = await self._reader.execute_query(_SELECT_LEASES, parameters)
        statuses = {key: LeaseStatus(lease_id, is_active) for key, lease_id, is_active in rows}
        return [statuses.get(key, LeaseStatus()) for key in keys]
