"""A SQLite store's periodic work: polling for changes, sending packets and renewing leases."""

import sqlite3
import time
from collections.abc import Set

from viewfinder.records.live import ChannelMessage
from viewfinder.stores.codec import to_json_text
from viewfinder.stores.index import to_key
from viewfinder.stores.packets import EncodedEvent, decode_packet, encode_packet
from viewfinder.stores.pubsub import SUBSCRIPTION_TTL, PubSub

_HEARTBEATS_PER_LEASE = 5

# One statement for runs and one for deletions, so that each uses a partial index.
_RENEW_LEASES = tuple(
    f"""UPDATE conversations SET beat = ?
    WHERE {condition} AND holder IN (SELECT value FROM json_each(?))"""
    for condition in ("status = 'running'", "status = 'deleted' AND deadline = 0")
)
_SELECT_HEADS = "SELECT j.key, seq FROM json_each(?) j JOIN conversations c ON c.id = j.value"
_SELECT_PACKETS = "SELECT number, sent, data FROM packets WHERE number > ? ORDER BY number"


class Maintenance:
    """Runs on the database's thread, so leases are renewed while an event loop is blocked.

    Args:
        pubsub: The source and destination of the rows of the `packets` table.
        lease_ids: A live view of the store's active leases.
        lease_duration: Seconds for which a heartbeat is valid.
    """

    def __init__(self, pubsub: PubSub, lease_ids: Set[str], lease_duration: float) -> None:
        self._pubsub = pubsub
        self._lease_ids = lease_ids
        self._heartbeat_interval = lease_duration / _HEARTBEATS_PER_LEASE
        self._last_heartbeat_time = 0.0
        self._last_packet_number = 0
        self._data_version = 0

    def reset_data_version(self) -> None:
        """Make the next cycle poll everything. Each connection has its own `data_version`."""
        self._data_version = 0

    def run_cycle(self, connection: sqlite3.Connection) -> None:
        """Read other processes' changes, then write a packet and a heartbeat if they are due."""
        self._poll_changes(connection)
        now = time.time()
        packet = self._pubsub.build_packet()
        is_heartbeat_due = (
            bool(self._lease_ids)
            and abs(now - self._last_heartbeat_time) > self._heartbeat_interval
        )
        if not (packet or is_heartbeat_due):
            return
        # Packets and heartbeats need not survive a power failure.
        connection.execute("PRAGMA synchronous = NORMAL")
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if packet:
                    insert_packet(connection, packet)
                if is_heartbeat_due:
                    self._last_heartbeat_time = now
                    lease_ids = to_json_text(list(self._lease_ids))
                    for statement in _RENEW_LEASES:
                        connection.execute(statement, (time.time(), lease_ids))
        finally:
            connection.execute("PRAGMA synchronous = FULL")

    def _poll_changes(self, connection: sqlite3.Connection) -> None:
        (data_version,) = connection.execute("PRAGMA data_version").fetchone()
        has_external_writes = data_version != self._data_version
        self._data_version = data_version
        # Without a write from another connection, only a new watcher can have missed a head.
        notified_heads = {
            conversation_id: head
            for conversation_id, head in self._pubsub.get_notified_heads().items()
            if has_external_writes or head is None
        }
        # Heads are read before packets and delivered after them, so that a reply's last deltas
        # reach watchers before the event that ends the reply.
        stored_heads = _select_heads(connection, list(notified_heads))
        if has_external_writes:
            self._receive_packets(connection)
        self._pubsub.reconcile_heads(notified_heads, stored_heads)

    def _receive_packets(self, connection: sqlite3.Connection) -> None:
        rows = connection.execute(_SELECT_PACKETS, (self._last_packet_number,)).fetchall()
        for number, sent_at, data in rows:
            self._last_packet_number = number
            self._pubsub.receive_packet(data, age=time.time() - sent_at)


def insert_packet(connection: sqlite3.Connection, packet: bytes) -> None:
    """Insert `packet` for other processes to poll, and delete the expired packets."""
    now = time.time()
    connection.execute("DELETE FROM packets WHERE abs(sent - ?) > ?", (now, SUBSCRIPTION_TTL))
    packet = _drop_deleted_events(connection, packet)
    connection.execute("INSERT INTO packets (sent, data) VALUES (?, ?)", (now, packet))


def _drop_deleted_events(connection: sqlite3.Connection, data: bytes) -> bytes:
    """Return the packet `data` without the events of conversations that have been deleted.

    A run streams until it learns of its deletion, and must not write its text to the file again.
    """
    packet = decode_packet(data)
    conversation_ids = list({event.conversation_id for event in packet.events})
    heads = _select_heads(connection, conversation_ids)
    kept_events = [
        event
        for event in packet.events
        if event.conversation_id in heads or _precedes_first_event(event)
    ]
    if len(kept_events) == len(packet.events):
        return data
    packet.events = kept_events
    return encode_packet(packet)


def _precedes_first_event(event: EncodedEvent) -> bool:
    """Whether `event` was published to a log that has not started, which no run can do."""
    return event.seq == 0 and isinstance(event.decode_event(), ChannelMessage)


def _select_heads(connection: sqlite3.Connection, conversation_ids: list[str]) -> dict[str, int]:
    if not conversation_ids:
        return {}
    keys = to_json_text([to_key(conversation_id) for conversation_id in conversation_ids])
    rows = connection.execute(_SELECT_HEADS, (keys,))
    return {conversation_ids[index]: seq for index, seq in rows}
