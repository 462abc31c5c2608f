"""The `nodes` table, in which each process renews its leases and advertises its workers."""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from viewfinder.stores.codec import to_json_text
from viewfinder.stores.postgres.connection import TEXT_ROWS, ReconnectingConnection

logger = logging.getLogger("viewfinder")

_HEARTBEATS_PER_LEASE = 10
_MAX_INTERVAL = 1.0
_OUTAGE_FRACTION = 0.75
"""A gap between heartbeats of this fraction of a lease can make a live node appear dead."""

_UPSERT_NODE_AND_COUNT_PEERS = f"""
    WITH upserted AS (
        INSERT INTO nodes VALUES (
            %s, now(), make_interval(secs => %s), %s,
            ARRAY(SELECT {TEXT_ROWS}), ARRAY(SELECT {TEXT_ROWS}))
        ON CONFLICT (id) DO UPDATE SET beat = excluded.beat, newest = excluded.newest,
            kept = excluded.kept, agents = excluded.agents)
    SELECT count(*) FROM nodes WHERE id <> %s AND beat + lease > now()"""
_DELETE_EXPIRED_NODES = "DELETE FROM nodes WHERE beat + lease < now() - interval '1 hour'"
_SELECT_SERVED_QUEUES = "SELECT DISTINCT unnest(agents) FROM nodes WHERE beat + lease > now()"


class HeartbeatPayload(NamedTuple):
    """A consistent snapshot of one node's leases and workers."""

    node_id: str
    newest_lease_id: str
    active_lease_ids: list[str]
    served_queues: list[str]


class Heartbeat:
    """Writes one node's row.

    Args:
        connection: The connection to write on.
        server_name: Identifies the server in log messages.
        lease_duration: Seconds for which a heartbeat is valid.
        get_payload: Returns the row's current contents.

    Attributes:
        interval: The number of seconds to wait between heartbeats.
    """

    def __init__(
        self,
        connection: ReconnectingConnection,
        server_name: str,
        lease_duration: float,
        get_payload: Callable[[], HeartbeatPayload],
    ) -> None:
        self.interval = min(lease_duration / _HEARTBEATS_PER_LEASE, _MAX_INTERVAL)
        self._connection = connection
        self._server_name = server_name
        self._lease_duration = lease_duration
        self._get_payload = get_payload
        self._outage_threshold = _OUTAGE_FRACTION * lease_duration
        self._last_heartbeat_time = math.inf  # No gap precedes the first heartbeat.
        self._grace_period_end = 0.0

    @property
    def in_grace_period(self) -> bool:
        """Whether this node's heartbeats were delayed within the last lease duration.

        The same outage probably delayed its peers' too, so their leases must count as active.
        """
        now = time.monotonic()
        is_overdue = now - self._last_heartbeat_time > self._outage_threshold
        return is_overdue or now < self._grace_period_end

    async def renew_leases(self) -> int:
        """Send a heartbeat, and return the number of other live nodes."""
        payload = self._get_payload()
        parameters = (
            payload.node_id,
            self._lease_duration,
            payload.newest_lease_id,
            to_json_text(payload.active_lease_ids),
            to_json_text(payload.served_queues),
            payload.node_id,
        )
        rows = await self._connection.execute_query(_UPSERT_NODE_AND_COUNT_PEERS, parameters)
        now = time.monotonic()
        gap = now - self._last_heartbeat_time
        if gap > self._outage_threshold:
            logger.warning("The heartbeat to %s paused for %.1f s.", self._server_name, gap)
            self._grace_period_end = now + self._lease_duration
        self._last_heartbeat_time = now
        peer_count: int = rows[0][0]
        return peer_count


async def delete_expired_nodes(connection: ReconnectingConnection) -> None:
    """Delete the rows of nodes whose leases expired over an hour ago."""
    await connection.execute_query(_DELETE_EXPIRED_NODES)


async def select_served_queues(connection: ReconnectingConnection) -> set[str]:
    """Return the job queues that have a live worker."""
    return {queue for (queue,) in await connection.execute_query(_SELECT_SERVED_QUEUES)}
