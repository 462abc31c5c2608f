"""Temporary PostgreSQL servers and PgBouncer proxies.

    from tests.stores.postgres import postgres, postgres_url  # noqa: F401

`postgres` is one cluster for the whole session, and `postgres_url` is a new database in it. A test
that stops the server creates its own `Cluster`.
"""

import atexit
import contextlib
import functools
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.waiting import wait_until_sync

PASSWORD = "not-for-the-logs"
_NOBODY_ID = 65534


def find_binary_directory():
    debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    directories = [os.environ.get("POSTGRES_BIN"), os.environ["PATH"], *debian_directories]
    search_path = os.pathsep.join(str(directory) for directory in directories if directory)
    if initdb := shutil.which("initdb", path=search_path):
        return Path(initdb).resolve().parent
    message = "PostgreSQL is not installed. Run scripts/test.py, or set POSTGRES_BIN."
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get_unprivileged_options():
    """Return the `Popen` options that drop root, as which PostgreSQL does not run."""
    if os.geteuid() != 0:
        return {}
    return {"user": _NOBODY_ID, "group": _NOBODY_ID, "extra_groups": []}


def execute_sql(url, query, *parameters):
    """Execute `query` on a new connection, and return its rows if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description else None


class Cluster:
    """A server on a loopback port. Keyword arguments are server settings."""

    def __init__(self, **settings):
        self._binary_directory = find_binary_directory()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **settings,
        }
        self._database_numbers = itertools.count()
        self.directory = Path(tempfile.mkdtemp(prefix="viewfinder-postgres-"))
        self.port = find_free_port()
        self.process = None
        self._create_data_directory()

    def __enter__(self):
        self.start_server()
        return self

    def __exit__(self, *_):
        self.stop_server(signal.SIGQUIT)
        shutil.rmtree(self.directory, ignore_errors=True)

    def read_log(self):
        return (self.directory / "log").read_text()

    def get_url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        """Create an empty database, and return its URL."""
        name = f"test{next(self._database_numbers)}"
        execute_sql(self.get_url(), f"CREATE DATABASE {name} {options}")
        return self.get_url(name)

    def start_server(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = self._start_program(
            "postgres", "-D", "data", f"--port={self.port}", *options
        )
        wait_until_sync(self._is_accepting_connections, interval=0.05)

    def stop_server(self, signal_number=signal.SIGINT):
        """SIGINT is a fast shutdown. SIGQUIT is a crash, from which the next start recovers."""
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait()
            self.process = None

    def _create_data_directory(self):
        password_file = self.directory / "password"
        password_file.write_text(PASSWORD)
        if get_unprivileged_options():
            for path in (self.directory, password_file):
                os.chown(path, _NOBODY_ID, _NOBODY_ID)
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        credentials = ["--username=tester", "--pwfile=password"]
        initdb = self._start_program("initdb", *credentials, *options, "data")
        assert initdb.wait() == 0, self.read_log()

    def _is_accepting_connections(self):
        assert self.process.poll() is None, self.read_log()
        try:
            return bool(execute_sql(self.get_url(), "SELECT 1"))
        except psycopg.OperationalError:
            return False

    def _start_program(self, program, *arguments):
        with open(self.directory / "log", "a") as log_file:
            return subprocess.Popen(
                [self._binary_directory / program, *arguments],
                cwd=self.directory,
                stdout=log_file,
                stderr=log_file,
                **get_unprivileged_options(),
            )


@contextlib.contextmanager
def run_pgbouncer(cluster, url, pool_mode):
    """Run PgBouncer in front of `cluster`, and yield the equivalent of `url` that uses it."""
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed.")
    port = find_free_port()
    (cluster.directory / "users").write_text(f'"tester" "{PASSWORD}"\n')
    config_file = cluster.directory / f"{pool_mode}.ini"
    config_file.write_text(f"""
[databases]
* = host=127.0.0.1 port={cluster.port}
[pgbouncer]
pool_mode = {pool_mode}
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
""")
    options = {"cwd": cluster.directory, "stderr": subprocess.PIPE, **get_unprivileged_options()}
    with subprocess.Popen([program, config_file], **options) as process:
        try:
            assert any(b"process up" in line for line in process.stderr)
            yield url.replace(f":{cluster.port}/", f":{port}/")
        finally:
            process.kill()


@functools.cache
def _get_shared_cluster():
    # Each module that imports a fixture gets its own copy, so a session scope would not share it.
    cluster = Cluster(fsync="off", max_connections=200)
    atexit.register(cluster.__exit__)
    return cluster.__enter__()


@pytest.fixture
def postgres():
    return _get_shared_cluster()


@pytest.fixture
def postgres_url():
    return _get_shared_cluster().create_database()
