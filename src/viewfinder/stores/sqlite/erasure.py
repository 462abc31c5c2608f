"""Removing a conversation's rows, and then their bytes, from the database and its WAL."""

import sqlite3

from viewfinder.stores.codec import encode_json
from viewfinder.stores.index import to_key

_MAX_VACUUM_BYTES = 16 * 2**20
"""`VACUUM` rewrites all live data while it holds the write lock, so a larger file skips it."""
_CHECKPOINT_TIMEOUT_MS = 50
"""A checkpoint blocks writers while it waits for readers, so each attempt is short."""

_SELECT_TARGET = """
    SELECT created, (SELECT status = 'deleted' FROM conversations WHERE id = target.parent)
    FROM conversations target WHERE id = ?"""
_SELECT_LIVE_BYTES = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


def delete_rows(connection: sqlite3.Connection, id: str, created_at: float | None) -> bool:
    """Delete the rows of conversation `id`, unless its log was not created at `created_at`.

    Returns:
        Whether the caller must erase the bytes. False if the deletion of the parent will.
    """
    key = to_key(id)
    row = connection.execute(_SELECT_TARGET, (key,)).fetchone()
    stored_created_at, is_parent_fenced = row or (created_at, False)
    if created_at in (None, stored_created_at):
        connection.execute("DELETE FROM events WHERE conversation = ?", (key,))
        connection.execute("DELETE FROM blobs WHERE conversation = ?", (key,))
        connection.execute("DELETE FROM conversations WHERE id = ?", (key,))
        connection.execute("DELETE FROM packets WHERE instr(data, ?)", (encode_json(id),))
    return not is_parent_fenced


def vacuum_small_file(connection: sqlite3.Connection) -> None:
    """Rebuild the file, if that is quick.

    `secure_delete` zeroes a deleted row, but not the copies of it that the rebalancing of a b-tree
    has left in the unallocated space of other pages.
    """
    (live_bytes,) = connection.execute(_SELECT_LIVE_BYTES).fetchone()
    if live_bytes <= _MAX_VACUUM_BYTES:
        connection.execute("VACUUM")


def truncate_wal(connection: sqlite3.Connection) -> bool:
    """Copy the WAL to the file and empty it. Return False if another connection prevents that."""
    (busy_timeout,) = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MS}")
    try:
        is_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {busy_timeout}")
    return not is_blocked
