"""Storage for conversation logs: in memory, in SQLite or in PostgreSQL."""

import os

from viewfinder.stores.base import Broadcast, Store, find_conversations
from viewfinder.stores.codec import decode_events, encode_events
from viewfinder.stores.copy import Copied, copy_store
from viewfinder.stores.memory import MemoryStore
from viewfinder.stores.queries import Query, WaitQuery
from viewfinder.stores.scheduling import Advance
from viewfinder.stores.tenants import AssignedTenants, assign_tenants
lazy from viewfinder.stores.postgres import PostgresStore
lazy from viewfinder.stores.sqlite import SQLiteStore

__all__ = [
    "Advance",
    "AssignedTenants",
    "Broadcast",
    "Copied",
    "MemoryStore",
    "PostgresStore",
    "Query",
    "SQLiteStore",
    "Store",
    "WaitQuery",
    "assign_tenants",
    "copy_store",
    "decode_events",
    "encode_events",
    "find_conversations",
    "open_store",
]


def open_store(where: Store | str | os.PathLike[str] | None) -> Store:
    """Return the store at a location. It connects on first use.

    Args:
        where: The path of a SQLite file, a `postgresql://` URL, None for a new `MemoryStore`, or
            a `Store`, which is returned unchanged.

    Raises:
        UsageError: `where` is a malformed URL, or has an unsupported scheme.
        ImportError: `where` is a PostgreSQL URL, and the `postgres` extra is not installed.
    """
    if where is None:
        return MemoryStore()
    if isinstance(where, Store):
        return where
    if str(where).startswith(("postgresql://", "postgres://")):
        return PostgresStore(str(where))
    return SQLiteStore(where)
