"""A PostgreSQL server's address, session settings and retry policy."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from viewfinder.records.errors import StoreError, UsageError

type Connection = psycopg.AsyncConnection[Any]

RETRY_INTERVAL = 0.25

_DEFAULT_PARAMETERS = frozendict(
    fallback_application_name="viewfinder",
    connect_timeout=5,
    # Without these, TCP takes many minutes to detect an unreachable server.
    keepalives_idle=5,
    keepalives_interval=2,
    keepalives_count=3,
    tcp_user_timeout=10_000,
)
_SESSION_SETTINGS = frozendict(
    default_transaction_isolation="read committed",
    idle_in_transaction_session_timeout="10s",
    # Every query has an index, which a plan cached while the tables were empty would not use.
    enable_seqscan="off",
    jit="off",
)
_APPLY_SETTINGS = """
    SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) s(name, value)"""
_TRANSIENT_SQLSTATE_PREFIXES = (
    "08",  # Connection exception.
    "40",  # Transaction rollback, such as a deadlock.
    "57P",  # The server is shutting down or starting.
    "25006",  # Read-only transaction: the server is a replica until a failover ends.
)
_DEFAULT_ADVICE = "Check the URL, and that the server is up"
_LOCK_ADVICE = "Another session holds a lock. End its transaction, or raise timeout="
_ADVICE_BY_ERROR_TYPE: frozendict[type[Exception], str] = frozendict(
    {
        errors.DiskFull: "Its disk is full. Free some space, then resume",
        errors.InsufficientPrivilege: "Grant the role that privilege, or use a schema that it owns",
        errors.DuplicateTable: "Another program uses the schema. Choose another with schema=",
        errors.QueryCanceled: _LOCK_ADVICE,
        errors.LockNotAvailable: _LOCK_ADVICE,
        errors.ReadOnlySqlTransaction: "It is a replica. Use the URL of the primary",
    }
)


class Server:
    """A database and a schema in it. Its `str` and its errors never contain the password.

    Args:
        url: A libpq connection string.
        schema: The schema that contains the store's tables.
        timeout: Seconds that a statement may take, and for which an outage is retried.

    Raises:
        UsageError: `url` or `schema` is malformed.
    """

    def __init__(self, url: str, schema: str, timeout: float) -> None:
        self.connection_parameters: dict[str, Any] = {
            **_DEFAULT_PARAMETERS,
            **_parse_url(url),
            "client_encoding": "UTF8",
            "autocommit": True,
        }
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
            raise UsageError(
                f"schema must be up to 63 lowercase letters, digits and underscores, and must not "
                f"start with a digit, got {schema!r}."
            )
        self.schema = schema
        self.timeout = timeout
        self._are_retries_enabled = False

    def __str__(self) -> str:
        host = self.connection_parameters.get("host", "")
        port = self.connection_parameters.get("port")
        database = self.connection_parameters.get("dbname", "")
        address = f"{host}:{port}" if port else host
        return f"postgresql://{address}/{database}"

    async def open_connection(self) -> Connection:
        """Open a connection in autocommit mode, with the server's default settings."""
        return await psycopg.AsyncConnection.connect(**self.connection_parameters)

    async def configure_session(self, connection: Connection, *, durable: bool) -> None:
        """Apply the store's settings. Unless `durable`, commits do not wait for the disk."""
        settings = {
            **_SESSION_SETTINGS,
            "search_path": self.schema,
            "statement_timeout": f"{self.timeout * 1000:.0f}",
        }
        if not durable:
            settings["synchronous_commit"] = "off"
        await connection.execute(_APPLY_SETTINGS, (list(settings), list(settings.values())))

    def enable_retries(self) -> None:
        """Retry outages from now on. Until this is called, a wrong URL fails immediately."""
        self._are_retries_enabled = True

    async def run_with_retries[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `operation`, retrying transient errors for `timeout` seconds.

        Raises:
            StoreError: The error is not transient, or the timeout has expired.
        """
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return await operation()
            except psycopg.Error as error:
                can_retry = self._are_retries_enabled and time.monotonic() < deadline
                if not (can_retry and _is_transient(error)):
                    # The error is not chained, because its connection contains the password.
                    raise self._to_store_error(error) from None
            await asyncio.sleep(RETRY_INTERVAL)

    def _to_store_error(self, error: psycopg.Error) -> StoreError:
        message = error.diag.message_primary or str(error)
        cause = " ".join(message.split()).rstrip(".")
        advice = _ADVICE_BY_ERROR_TYPE.get(type(error), _DEFAULT_ADVICE)
        return StoreError(f"Cannot use {self}: {cause}. {advice}.")


def _is_transient(error: psycopg.Error) -> bool:
    """Return whether a restart, a failover or a lost connection could have caused `error`."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_TRANSIENT_SQLSTATE_PREFIXES)


def _parse_url(url: str) -> dict[str, Any]:
    try:
        parameters = conninfo_to_dict(url)
    except psycopg.Error:  # Its message quotes the URL, so it must not be chained.
        parameters = None
    # An unescaped @ or / moves part of the password into the host, port or database name.
    if (
        parameters is None
        or "@" in f"{parameters.get('host')}{parameters.get('dbname')}"
        or not re.fullmatch(r"[\d,]*", str(parameters.get("port", "")))
    ):
        raise UsageError(
            "The PostgreSQL URL is malformed. Write postgresql://user:password@host:5432/database, "
            "and percent-encode any @, / or % in the password."
        )
    return parameters
