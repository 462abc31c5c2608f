"""The part of the migration from format 1 that SQLite and PostgreSQL share. Logs are unchanged."""

import contextlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from viewfinder.records.events import WaitOpened
from viewfinder.records.info import complete_wait
from viewfinder.stores.codec import decode_info
from viewfinder.stores.index import IndexRow

WAIT_OPENED_PREFIX = b'{"type":"wait_opened"'
"""The start of each encoded `WaitOpened`."""


def upgrade_index_entry(entry: bytes, wait_opened_rows: Iterable[bytes]) -> IndexRow | None:
    """Return the row of a format 1 `entry`, with the owner and opening time of each open wait.

    Corrupt data must not keep the other conversations from opening: for a corrupt entry the result
    is None, and a wait whose event is corrupt gets the time of the conversation's last event.
    """
    try:
        info = decode_info(entry)
    except msgspec.DecodeError, UnicodeError:
        return None
    opening_times = {}
    for row in wait_opened_rows:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            event = msgspec.json.decode(row, type=WaitOpened)
            opening_times[event.wait.id] = event.at
    pending = tuple(
        complete_wait(wait, info, opening_times.get(wait.id, info.updated_at))
        for wait in info.pending
    )
    return IndexRow.from_info(replace(info, pending=pending))
