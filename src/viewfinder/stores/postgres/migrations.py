"""Creating and upgrading the schema that contains the store's tables and Procrastinate's.

Each step runs in one transaction that holds an advisory lock and also records the step in
`viewfinder_migrations`. So nodes that start together apply each step once, and a node that is
killed or frozen leaves neither a partial step nor a lock.
"""

import asyncio
import re
import time
from pathlib import Path
from typing import NamedTuple

from procrastinate.schema import SchemaManager
from psycopg import errors

from viewfinder.records.errors import StoreError
from viewfinder.stores.postgres.connection import fetch_rows
from viewfinder.stores.postgres.schema import FORMAT_2_MIGRATION, MIGRATIONS
from viewfinder.stores.postgres.server import RETRY_INTERVAL, Connection
from viewfinder.stores.upgrade import WAIT_OPENED_PREFIX, upgrade_index_entry

# While DDL waits for a table lock, other nodes' queries on that table queue behind it, and their
# heartbeats queue behind those. So a step waits only briefly, and is then retried.
_TABLE_LOCK_TIMEOUT = "200ms"

_SELECT_SCHEMA = "SELECT 1 FROM pg_namespace WHERE nspname = %s"
_SELECT_MIGRATIONS_TABLE = """
    SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = 'viewfinder_migrations'"""
_ACQUIRE_MIGRATION_LOCK = "SELECT pg_advisory_xact_lock(hashtext('vf ' || %s))"
_RECORD_MIGRATIONS = "INSERT INTO viewfinder_migrations SELECT unnest(%s::text[])"
_SELECT_ENTRIES_WITH_WAITS = """
    SELECT id, info, ARRAY(
        SELECT data FROM events WHERE conversation = id AND substr(data, 1, %s) = %s ORDER BY seq)
    FROM conversations WHERE has_waits AND id > %s ORDER BY id LIMIT 1000"""
_UPDATE_ENTRY = "UPDATE conversations SET info = %s, waits = %s WHERE id = %s"

_CONCURRENT_CREATE = re.compile(
    r"^(?P<command>CREATE (?:UNIQUE )?INDEX) CONCURRENTLY (?:IF NOT EXISTS )?(?P<index>\w+)",
    re.MULTILINE,
)
_CONCURRENT_DROP = re.compile(r"^DROP INDEX CONCURRENTLY\b", re.MULTILINE)


class _Step(NamedTuple):
    sql: str
    migration_names: list[str]
    """The migrations that count as applied once `sql` has run."""


async def migrate_schema(connection: Connection, schema: str, timeout: float) -> None:
    """Create `schema` or apply its pending migrations. If it is up to date, take no lock.

    Args:
        connection: An autocommit connection whose `search_path` is `schema`.
        schema: The schema's name.
        timeout: Seconds for which to retry a step that cannot lock its tables.

    Raises:
        StoreError: A newer Viewfinder has migrated the schema.
    """
    deadline = time.monotonic() + timeout
    while await _find_next_step(connection, schema):
        try:
            await _apply_next_step(connection, schema)
        except errors.LockNotAvailable, errors.DeadlockDetected:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(RETRY_INTERVAL)
        else:
            deadline = time.monotonic() + timeout


async def _apply_next_step(connection: Connection, schema: str) -> None:
    async with connection.transaction():
        await connection.execute("SET LOCAL statement_timeout = 0")
        await fetch_rows(connection, _ACQUIRE_MIGRATION_LOCK, [schema])
        # The previous owner of the lock may have applied the step.
        step = await _find_next_step(connection, schema)
        if step:
            await connection.execute(f"SET LOCAL lock_timeout = '{_TABLE_LOCK_TIMEOUT}'")
            await connection.execute(step.sql, prepare=False)
            if FORMAT_2_MIGRATION in step.migration_names:
                await _index_open_waits(connection)
            await fetch_rows(connection, _RECORD_MIGRATIONS, [step.migration_names])


async def _index_open_waits(connection: Connection) -> None:
    prefix = (len(WAIT_OPENED_PREFIX), WAIT_OPENED_PREFIX)
    last_key = ""
    while page := await fetch_rows(connection, _SELECT_ENTRIES_WITH_WAITS, (*prefix, last_key)):
        updates = [
            (row.info, row.waits, key)
            for key, entry, events in page
            if (row := upgrade_index_entry(entry, events))
        ]
        await connection.cursor().executemany(_UPDATE_ENTRY, updates)
        last_key = page[-1][0]


async def _find_next_step(connection: Connection, schema: str) -> _Step | None:
    if not await fetch_rows(connection, _SELECT_MIGRATIONS_TABLE, [schema]):
        return await _build_initial_step(connection, schema)
    rows = await fetch_rows(connection, f'SELECT name FROM "{schema}".viewfinder_migrations')
    applied_names = {name for (name,) in rows}
    if any(name.startswith("viewfinder") and name not in MIGRATIONS for name in applied_names):
        raise StoreError(
            f"The schema {schema!r} was migrated by a newer Viewfinder. Upgrade this one."
        )
    for name, sql in MIGRATIONS.items():
        if name not in applied_names:
            return _Step(sql, [name])
    for name, path in _list_procrastinate_migrations().items():
        if name not in applied_names:
            sql = _remove_non_ascii(path.read_text(encoding="utf-8"))
            return _Step(_make_transactional(sql), [name])
    return None


async def _build_initial_step(connection: Connection, schema: str) -> _Step:
    """Return the step that creates everything. Procrastinate's schema includes its migrations."""
    statements = []
    # CREATE SCHEMA IF NOT EXISTS needs a privilege that the owner of the schema may lack.
    if not await fetch_rows(connection, _SELECT_SCHEMA, [schema]):
        statements.append(f'CREATE SCHEMA "{schema}";')
    statements.append("CREATE TABLE viewfinder_migrations (name text PRIMARY KEY);")
    statements += MIGRATIONS.values()
    statements.append(_remove_non_ascii(SchemaManager.get_schema()))
    return _Step("\n".join(statements), [*MIGRATIONS, *_list_procrastinate_migrations()])


def _list_procrastinate_migrations() -> dict[str, Path]:
    """Return the installed package's migration files by recorded name, in order."""
    paths = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
    return {f"procrastinate {path.name}": path for path in paths}


def _make_transactional(sql: str) -> str:
    """Replace concurrent index commands in `sql` with the plain ones, which give the same schema.

    `CONCURRENTLY` cannot run in a transaction, so it is not atomic with its record. It also waits
    for older transactions in the database: for a backup, or for a node that is itself waiting for
    the migration lock. It exists to avoid blocking writes during a long build, but jobs are
    deleted as they end, so the job table is small.
    """
    # An attempt to run the file manually may have left the index, possibly marked invalid.
    sql = _CONCURRENT_CREATE.sub(r"DROP INDEX IF EXISTS \g<index>; \g<command> \g<index>", sql)
    return _CONCURRENT_DROP.sub("DROP INDEX", sql)


def _remove_non_ascii(sql: str) -> str:
    """Procrastinate's SQL comments contain characters that some database encodings lack."""
    return sql.encode("ascii", errors="ignore").decode()
