"""After `delete()` returns, no file of a SQLite store has the conversation's bytes."""

import asyncio
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.waiting import wait_until, yield_to_event_loop
from viewfinder import Agent, ConversationInfo, Document, StoreError
from viewfinder.events import Created, Recorded, TextDelta
from viewfinder.stores import SQLiteStore

MARKER = "passport-P1234567"
READ_FILES = """
import pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    sys.stdout.buffer.write(path.read_bytes())
"""
KEEP_CONNECTION_OPEN = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
print(connection.execute("SELECT count(*) FROM events").fetchone(), flush=True)
sys.stdin.read()
"""


def read_files(directory):
    """Read in another process, because closing a file would drop this process's SQLite locks."""
    return subprocess.check_output([sys.executable, "-S", "-c", READ_FILES, directory])


def has_marker(directory):
    return MARKER.encode() in read_files(directory)


async def send_marker(agent):
    chat = agent.conversation("c", props={"document": MARKER})
    await chat.send([MARKER * 1000, Document(MARKER.encode() * 10_000, "text/plain")])
    return chat


@pytest.mark.parametrize("other_bytes", [0, 20 * 2**20], ids=["vacuumed", "too_large_to_vacuum"])
async def test_delete_erases_text_files_and_title_while_other_processes_are_attached(
    tmp_path, other_bytes
):
    path = tmp_path / "store.db"
    async with Agent(model=lambda request: MARKER, store=path) as agent:
        other = agent.conversation("other")
        await other.record("file", files=[Document(b"x" * (other_bytes + 1), "text/plain")])
        chat = await send_marker(agent)
        command = [sys.executable, "-c", KEEP_CONNECTION_OPEN, path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            assert has_marker(tmp_path)
            await chat.delete()
            assert not has_marker(tmp_path)
        assert len(await other.records("file")) == 1


async def test_delete_erases_the_copies_that_earlier_deletions_made(tmp_path):
    generator = random.Random(3)
    ids = [f"<id {number:03}>" for number in range(60)]
    async with SQLiteStore(tmp_path / "store.db") as store:
        infos = {id: ConversationInfo(id) for id in ids}
        for id in generator.choices(ids, k=1500):
            fields = {"seq": infos[id].seq + 1, "at": time.time()}
            text = id * generator.choice([2, 10, 40, 150])
            event = Recorded("note", text, **fields) if infos[id].seq else Created(2, "a", **fields)
            infos[id] = infos[id].after([event])
            await store.append(infos[id], [event])
        for id in generator.sample(ids, 40):
            await store.delete(id)
            assert id.encode() not in read_files(tmp_path)


async def test_live_events_are_erased_and_late_ones_are_not_written(tmp_path):
    path = tmp_path / "store.db"
    async with Agent(model=lambda request: "ok", store=path) as agent, SQLiteStore(path) as peer:
        chat = agent.conversation("c")
        await chat.create()
        peer.broadcast("c", 1, TextDelta(MARKER))
        await wait_until(lambda: has_marker(tmp_path))
        await chat.delete()
        peer.broadcast("c", 1, TextDelta(MARKER))
        await peer.aclose()
        assert not has_marker(tmp_path)


async def test_a_long_read_transaction_fails_delete_until_it_ends(tmp_path):
    store = SQLiteStore(tmp_path / "store.db", timeout=0.2)
    async with Agent(model=lambda request: "ok", store=store) as agent:
        chat = await send_marker(agent)
        with closing(sqlite3.connect(store.path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM events").fetchall()
            with pytest.raises(StoreError, match=r"call delete\(\) again"):
                await chat.delete()
            reader.rollback()
            await chat.delete()
            assert not has_marker(tmp_path)


async def test_reads_do_not_queue_behind_a_write_that_waits_for_the_lock(tmp_path):
    async with SQLiteStore(tmp_path / "store.db", timeout=5) as store:
        agent = Agent(model=lambda request: "ok", store=store)
        await agent.conversation("a").send("Hello")
        with closing(sqlite3.connect(store.path)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            events = [Created(2, "a", seq=1, at=1.0)]
            append = asyncio.create_task(store.append(ConversationInfo("b").after(events), events))
            await yield_to_event_loop()
            assert len(await agent.conversation("a").messages()) == 2
            assert [info.id for info in await agent.conversations()] == ["a"]
            assert await agent.pending() == await store.due([agent.name]) == []
            assert not await store.is_held("a")
            assert not append.done()
        await append
