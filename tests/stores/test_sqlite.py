import asyncio
import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from viewfinder import Agent, StoreError, UsageError
from viewfinder.events import Renamed
from viewfinder.stores import SQLiteStore
from viewfinder.testing import Say, ScriptedModel
from viewfinder.testing.stores import append_events, build_created_event

PAGE_SIZE = 4096


@pytest.fixture
async def store_path(tmp_path):
    """The file of a closed store that has one conversation."""
    async with SQLiteStore(tmp_path / "store.db") as store:
        await append_events(store, "c", build_created_event(), Renamed("kept " * 5000))
    return store.path


def open_connection(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def execute_sql(path, statement):
    with open_connection(path) as connection:
        return connection.execute(statement).fetchall()


async def assert_rejected_unmodified(path, expected_message):
    original_contents = path.read_bytes()
    async with Agent(model=ScriptedModel(), store=path) as agent:
        with pytest.raises(StoreError, match=expected_message):
            await agent.conversation("c").send("Hi")
    assert path.read_bytes() == original_contents


async def test_a_newer_format_is_rejected(store_path):
    execute_sql(store_path, "PRAGMA user_version = 99")
    await assert_rejected_unmodified(store_path, "from a newer Viewfinder")


async def test_another_programs_database_is_rejected(tmp_path):
    execute_sql(tmp_path / "app.db", "CREATE TABLE invoices (id)")
    await assert_rejected_unmodified(tmp_path / "app.db", "another program's database")


async def test_a_non_database_file_is_rejected(store_path):
    store_path.write_text("name,total\n" * 100)
    await assert_rejected_unmodified(store_path, "not a database")


@pytest.mark.parametrize("corruption", ["truncated", "overwritten", "invalid event"])
async def test_a_corrupt_database_is_rejected(store_path, corruption):
    contents = store_path.read_bytes()
    match corruption:
        case "truncated":
            store_path.write_bytes(contents[:PAGE_SIZE])
        case "overwritten":
            store_path.write_bytes(contents[:PAGE_SIZE].ljust(len(contents), b"\xff"))
        case "invalid event":
            execute_sql(store_path, "UPDATE events SET data = '{\"type\":' WHERE seq = 2")
    await assert_rejected_unmodified(store_path, "from a backup")


async def test_a_directory_or_an_unsupported_url_is_rejected(tmp_path):
    async with SQLiteStore(tmp_path) as store:
        with pytest.raises(StoreError, match="Check the path"):
            await store.info("c")
    with pytest.raises(UsageError, match="postgresql://") as raised:
        Agent(store="mysql://user:secret@127.0.0.1/db")
    assert "secret" not in str(raised.value)


async def test_a_locked_database_is_readable_and_is_writable_once_unlocked(store_path):
    async with SQLiteStore(store_path, timeout=0.1) as store:
        with open_connection(store_path) as locking_connection:
            locking_connection.execute("BEGIN EXCLUSIVE")
            with pytest.raises(StoreError, match="keeps it locked"):
                await append_events(store, "c", Renamed("rejected"))
            assert len(await store.read("c")) == 2
        assert (await append_events(store, "c", Renamed("accepted"))).seq == 3


def test_a_full_disk_loses_no_acknowledged_input(tmp_path):
    # A file size limit fails writes as a full disk does, and needs no privilege.
    script = """
import asyncio, resource, sys
from viewfinder import Agent, StoreError

async def main():
    chat = Agent(model=lambda request: "OK. " * 2000, store=sys.argv[1]).conversation("c")
    acknowledged = []
    for size_limit in range(300_000, 500_000, 20_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, resource.RLIM_INFINITY))
        try:
            while True:
                text = f"message {len(acknowledged)}"
                run = chat.send(text)
                await run.accepted()
                acknowledged.append(text)
                await run
        except StoreError as error:
            assert "disk is full" in str(error), error
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await chat.resume()
    await chat.wait_for_idle()
    messages = await Agent(store=sys.argv[1]).conversation("c").messages()
    assert acknowledged == [message.text for message in messages if message.role == "user"]
    assert len(acknowledged) > 2 and messages[-1].role == "assistant"

asyncio.run(main())
"""
    path = tmp_path / "store.db"
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True)
    assert process.returncode == 0, process.stderr.decode()[-2000:]
    assert execute_sql(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("corruption", ["truncated", "overwritten"])
async def test_a_torn_write_loses_only_its_own_commit(store_path, tmp_path, corruption):
    torn_path = tmp_path / "torn.db"
    async with SQLiteStore(store_path) as store:
        await append_events(store, "c", Renamed("intact"))
        intact_wal_size = Path(f"{store_path}-wal").stat().st_size
        await append_events(store, "c", Renamed("torn " * 5000), Renamed("torn too"))
        # Copy the files as a power failure would leave them. A subprocess does it, because closing
        # a file in this process would drop SQLite's locks on it.
        for suffix in ("", "-wal"):
            subprocess.run(["cp", f"{store_path}{suffix}", f"{torn_path}{suffix}"], check=True)
    wal_path = Path(f"{torn_path}-wal")
    wal = wal_path.read_bytes()
    offset = (intact_wal_size + len(wal)) // 2
    tail = b"" if corruption == "truncated" else b"\xff" * 100 + wal[offset + 100 :]
    wal_path.write_bytes(wal[:offset] + tail)
    async with SQLiteStore(torn_path) as store:
        await append_events(store, "c", Renamed("new"))
    async with SQLiteStore(torn_path) as store:
        assert [event.title for event in await store.read("c", 2)] == ["intact", "new"]
        assert (await store.info("c")).seq == 4
    assert execute_sql(torn_path, "PRAGMA integrity_check") == [("ok",)]


async def test_concurrent_first_uses_create_one_private_file(tmp_path):
    path = tmp_path / "new" / "store.db"
    stores = {f"c{index}": SQLiteStore(path) for index in range(8)}
    await asyncio.gather(
        *(append_events(store, id, build_created_event()) for id, store in stores.items())
    )
    await asyncio.gather(*(store.aclose() for store in stores.values()))
    assert execute_sql(path, "SELECT count(*) FROM events") == [(8,)]
    assert path.stat().st_mode & 0o777 == 0o600


async def test_deltas_are_not_written_without_a_remote_subscriber(store_path):
    model = ScriptedModel(Say(["token"] * 20, delay=0.01))
    async with Agent(model=model, store=store_path) as agent:
        await agent.task("Hi")
    assert not execute_sql(store_path, "SELECT 1 FROM packets WHERE instr(data, 'token')")
