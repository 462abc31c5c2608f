"""Locates the default SQLite databases, for agents that have no durable store."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_data_path

from viewfinder import UsageError

_DIGEST_LENGTH = 12


def prepare_default_store_path(source_file: Path, variable_name: str) -> Path:
    """Create the data directory, and return the path of one agent's database in it.

    Each agent has its own database, because agents often have the same `name`. In a shared one,
    an agent would list another's conversations, and its worker would resume them with the wrong
    tools.

    Args:
        source_file: The file that defines the agent.
        variable_name: The agent's variable in that file.
    """
    key = os.fsencode(f"{source_file.resolve()}:{variable_name}")
    digest = hashlib.sha256(key).hexdigest()[:_DIGEST_LENGTH]
    data_directory = _get_data_directory()
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return data_directory / f"{source_file.stem}-{digest}.db"


def find_latest_store_path() -> Path:
    """Return the path of the default database that was modified last.

    Raises:
        UsageError: The data directory has no database.
    """
    data_directory = _get_data_directory()
    # A recent write may have reached only the write-ahead log.
    paths = [*data_directory.glob("*.db"), *data_directory.glob("*.db-wal")]
    if not paths:
        raise UsageError(
            "There are no conversations yet. Start one with `viewfinder chat FILE`, or pass a "
            "FILE, a SQLite path or a postgresql:// URL."
        )
    return max(paths, key=lambda path: path.stat().st_mtime).with_suffix(".db")


def _get_data_directory() -> Path:
    return user_data_path("viewfinder", appauthor=False)
