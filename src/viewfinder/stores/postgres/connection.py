"""A connection that survives restarts of the server."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

import psycopg
from psycopg.rows import TupleRow

from viewfinder.stores.postgres.server import Connection, Server

TEXT_ROWS = "json_array_elements_text(%s::json)"
"""SQL for the rows of a `to_json_text` list of strings. That is faster than psycopg's arrays."""


class ReconnectingConnection:
    """Runs one operation at a time on a connection that is reopened after any error.

    Each statement commits by itself, so a frozen process holds no lock. An operation whose
    response is lost runs again, so every operation must be idempotent.

    Args:
        server: The server to connect to.
        durable: Whether a commit waits for the disk.
    """

    def __init__(self, server: Server, *, durable: bool = True) -> None:
        self._server = server
        self._is_durable = durable
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()

    async def run_operation[T](self, operation: Callable[[Connection], Awaitable[T]]) -> T:
        """Return the result of `operation(connection)`. A failure is raised as `StoreError`."""

        async def attempt_operation() -> T:
            async with self._lock:
                try:
                    return await operation(self._connection or await self._open_session())
                except BaseException:
                    await self.aclose()
                    raise

        return await self._server.run_with_retries(attempt_operation)

    async def execute_query(self, query: str, parameters: Sequence[object] = ()) -> list[TupleRow]:
        """Execute `query` and return its rows. A failure is raised as `StoreError`."""
        return await self.run_operation(
            lambda connection: fetch_rows(connection, query, parameters)
        )

    async def aclose(self) -> None:
        """Close the connection. The next operation opens a new one."""
        connection = self._connection
        self._connection = None
        if connection:
            with contextlib.suppress(psycopg.Error):
                await connection.close()

    async def _open_session(self) -> Connection:
        connection = await self._server.open_connection()
        self._connection = connection
        await self._server.configure_session(connection, durable=self._is_durable)
        return connection


async def fetch_rows(
    connection: Connection, query: str, parameters: Sequence[object] = ()
) -> list[TupleRow]:
    """Execute `query` in the binary protocol, and return its rows, or [] if it returns none."""
    cursor = await connection.execute(query, parameters, binary=True)
    if cursor.pgresult and cursor.pgresult.nfields:
        return await cursor.fetchall()
    return []
