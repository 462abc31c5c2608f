"""The transport of packets between nodes, over LISTEN and NOTIFY.

The channel is named after the schema. A packet is sent as base64 chunks in one transaction, so
they arrive together and in order. Each chunk is prefixed with the number of chunks that follow it.
"""

import asyncio
import base64
import contextlib
import os
from collections.abc import Callable

import psycopg
from psycopg import sql

from viewfinder.records.errors import StoreError
from viewfinder.stores.codec import to_json_text
from viewfinder.stores.postgres.connection import TEXT_ROWS, ReconnectingConnection
from viewfinder.stores.postgres.server import RETRY_INTERVAL, Connection, Server

_CHUNK_LENGTH = 7900  # A notification's payload must be under 8,000 bytes.
_PROBE_TIMEOUT = 5.0
_NOTIFY_CHUNKS = f"SELECT count(pg_notify(%s, chunk)) FROM {TEXT_ROWS} chunk"


async def open_verified_listener(server: Server) -> Connection:
    """Return a connection that listens for packets, after checking that notifications reach it.

    Call this before any other use of `server`. Behind a pooler in transaction mode, the store's
    session settings would leak into other programs' sessions.

    Raises:
        StoreError: Notifications are not delivered.
    """
    probe_channel = f"probe_{os.urandom(8).hex()}"
    listener = await _open_listener(server, probe_channel)
    try:
        async with await server.open_connection() as sender:
            await sender.execute(f"NOTIFY {probe_channel}")
            notifications = listener.notifies(timeout=_PROBE_TIMEOUT, stop_after=1)
            received = [notification async for notification in notifications]
        if not received:
            raise StoreError(
                f"{server} does not deliver notifications, as with PgBouncer in transaction "
                "mode. Connect directly, or through a pool in session mode."
            )
        await listener.execute(f'UNLISTEN {probe_channel}; LISTEN "{server.schema}"')
    except BaseException:
        await listener.close()
        raise
    return listener


async def send_packet(connection: ReconnectingConnection, schema: str, packet: bytes) -> None:
    """Send `packet` to every node of the store in `schema`, including this one."""
    text = base64.b64encode(packet).decode()
    chunks = [text[start : start + _CHUNK_LENGTH] for start in range(0, len(text), _CHUNK_LENGTH)]
    payloads = [f"{len(chunks) - number} {chunk}" for number, chunk in enumerate(chunks, 1)]
    await connection.execute_query(_NOTIFY_CHUNKS, (schema, to_json_text(payloads)))


async def receive_packets(
    server: Server, listener: Connection, handle_packet: Callable[[bytes], None]
) -> None:
    """Pass each packet to `handle_packet` until cancelled, starting on the connection `listener`.

    A lost connection is replaced. Packets that are sent in the meantime are lost.
    """
    while True:
        with contextlib.suppress(psycopg.Error):
            if listener.closed:
                listener = await _open_listener(server, server.schema)
            try:
                await _reassemble_packets(listener, handle_packet)
            finally:
                await listener.close()
        await asyncio.sleep(RETRY_INTERVAL)


async def _reassemble_packets(listener: Connection, handle_packet: Callable[[bytes], None]) -> None:
    chunks: list[str] = []
    async for notification in listener.notifies():
        remaining_count, _, chunk = notification.payload.partition(" ")
        chunks.append(chunk)
        # Any session can notify the channel, so a payload may be malformed.
        if remaining_count == "0" or not remaining_count.isdigit():
            with contextlib.suppress(ValueError):
                handle_packet(base64.b64decode("".join(chunks)))
            chunks.clear()


async def _open_listener(server: Server, channel: str) -> Connection:
    connection = await server.open_connection()
    try:
        await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))
    except BaseException:
        await connection.close()
        raise
    return connection
