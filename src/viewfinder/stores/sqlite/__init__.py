"""A store in one SQLite file, which the processes of one machine can share."""

from viewfinder.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
