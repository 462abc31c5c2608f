"""Opening a store's file: validating it, and creating or migrating its tables."""

import sqlite3
import threading
import time
from pathlib import Path

from viewfinder.records.errors import StoreError
from viewfinder.records.events import FORMAT
from viewfinder.stores.index import FORMAT_1_INDEX_STATEMENTS, FORMAT_2_INDEX_STATEMENTS
from viewfinder.stores.upgrade import WAIT_OPENED_PREFIX, upgrade_index_entry

_APPLICATION_ID = int.from_bytes(b"VwFn")
_WAL_RETRY_INTERVAL = 0.01
_FORMAT_1_STATEMENTS = (
    """CREATE TABLE events (
        conversation TEXT NOT NULL, seq INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (conversation, seq))""",
    """CREATE TABLE blobs (
        conversation TEXT NOT NULL, hash TEXT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (conversation, hash))""",
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, owner TEXT, parent TEXT NOT NULL,
        created REAL NOT NULL, updated REAL NOT NULL, seq INTEGER NOT NULL, status TEXT NOT NULL,
        pending INTEGER NOT NULL, deadline REAL, holder TEXT, beat REAL, info BLOB NOT NULL)""",
    *FORMAT_1_INDEX_STATEMENTS,
    """CREATE TABLE packets (
        number INTEGER PRIMARY KEY AUTOINCREMENT, sent REAL NOT NULL, data BLOB NOT NULL)""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)
_INSERT_WAITS = """
    INSERT INTO waits SELECT new.id, key, new.agent, new.tenant, new.owner, value
    FROM json_each(new.waits)"""
_DELETE_WAITS = "DELETE FROM waits WHERE conversation = old.id"
_FORMAT_2_STATEMENTS = (
    # The new name makes the appends of a format 1 process that is still running fail.
    "ALTER TABLE conversations RENAME COLUMN pending TO has_waits",
    "ALTER TABLE conversations ADD COLUMN tenant TEXT NOT NULL DEFAULT '#'",
    "ALTER TABLE conversations ADD COLUMN waits TEXT",
    """CREATE TABLE waits (
        conversation TEXT NOT NULL, cursor TEXT NOT NULL, agent TEXT NOT NULL,
        tenant TEXT NOT NULL, owner TEXT, role TEXT, PRIMARY KEY (conversation, cursor))""",
    *FORMAT_2_INDEX_STATEMENTS,
    f"""CREATE TRIGGER insert_waits AFTER INSERT ON conversations WHEN new.waits IS NOT NULL
        BEGIN {_INSERT_WAITS}; END""",
    f"""CREATE TRIGGER update_waits AFTER UPDATE OF waits, tenant ON conversations
        WHEN new.waits IS NOT old.waits OR new.tenant <> old.tenant
        BEGIN {_DELETE_WAITS}; {_INSERT_WAITS}; END""",
    f"CREATE TRIGGER delete_waits AFTER DELETE ON conversations BEGIN {_DELETE_WAITS}; END",
)
_SELECT_WAIT_EVENTS = """
    SELECT CAST(data AS BLOB) FROM events
    WHERE conversation = ? AND instr(CAST(data AS BLOB), ?) = 1 ORDER BY seq"""

_creation_lock = threading.Lock()


def open_database(path: Path, timeout: float) -> sqlite3.Connection:
    """Connect to the store at `path`, creating or migrating the file if necessary.

    Args:
        path: The database file.
        timeout: Seconds to wait for a lock.

    Raises:
        StoreError: The file belongs to another program, or has a newer format.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # `touch` closes a file descriptor, which would drop this process's locks on an open database.
    with _creation_lock:
        if not path.exists():
            path.touch(0o600)
    connection = sqlite3.connect(path, timeout=timeout, isolation_level=None)
    try:
        _validate_database(connection, path)  # Before any write.
        _enable_wal(connection, timeout)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")  # FAST leaves freed pages as they are.
        if _read_format(connection) < FORMAT:
            _migrate_schema(connection, path)
        _validate_database(connection, path)  # Another process may have created the tables.
    except BaseException:
        connection.close()
        raise
    return connection


def _validate_database(connection: sqlite3.Connection, path: Path) -> None:
    # One statement reads one snapshot, even while another process creates the tables.
    application_id, version, object_count = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if object_count and application_id != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Use a separate file.")
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, from a newer Viewfinder. This one reads up "
            f"to {FORMAT}: upgrade it."
        )


def _enable_wal(connection: sqlite3.Connection, timeout: float) -> None:
    # This pragma ignores the busy timeout, and fails at once when processes start together.
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                raise
            time.sleep(_WAL_RETRY_INTERVAL)


def _read_format(connection: sqlite3.Connection) -> int:
    """Return the file's format, which is 0 if it has no tables yet."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Bring the file to `FORMAT` in one transaction, so that a crash leaves it unchanged."""
    connection.execute("BEGIN IMMEDIATE")
    _validate_database(connection, path)  # Another process may have had the write lock first.
    stored_format = _read_format(connection)
    if stored_format < 1:
        for statement in _FORMAT_1_STATEMENTS:
            connection.execute(statement)
    if stored_format < 2:
        for statement in _FORMAT_2_STATEMENTS:
            connection.execute(statement)
        _index_open_waits(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    connection.execute("COMMIT")


def _index_open_waits(connection: sqlite3.Connection) -> None:
    entries = connection.execute("SELECT id, info FROM conversations WHERE has_waits").fetchall()
    for key, entry in entries:
        events = connection.execute(_SELECT_WAIT_EVENTS, (key, WAIT_OPENED_PREFIX)).fetchall()
        if row := upgrade_index_entry(entry, (data for (data,) in events)):
            connection.execute(
                "UPDATE conversations SET info = ?, waits = ? WHERE id = ?",
                (row.info, row.waits, key),
            )
