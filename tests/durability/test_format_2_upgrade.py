"""The migration from format 1, and the step that assigns tenants, on both durable stores."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.durability.shop import Shop, assert_order_loads_and_continues
from tests.durability.test_postgres_upgrade import restore_format_1_store
from viewfinder import Agent, ConversationInfo, StoreError, TenantMismatchError, UsageError
from viewfinder.events import Deleted, Renamed
from viewfinder.stores import (
    AssignedTenants,
    MemoryStore,
    Query,
    assign_tenants,
    copy_store,
    open_store,
)
from viewfinder.testing.stores import append_events, build_created_event

# The process is killed as the migration's last statement starts.
KILL_DURING_MIGRATION = """
import asyncio, os, signal, sqlite3, sys
from viewfinder.stores import SQLiteStore

def kill_at_last_statement(statement):
    if statement.startswith("PRAGMA user_version ="):
        os.kill(os.getpid(), signal.SIGKILL)

def connect_with_trace(*args, connect=sqlite3.connect, **options):
    connection = connect(*args, **options)
    connection.set_trace_callback(kill_at_last_statement)
    return connection

sqlite3.connect = connect_with_trace
asyncio.run(SQLiteStore(sys.argv[1]).info("order"))
"""


@pytest.fixture
def format_1_path(tmp_path):
    return shutil.copy(Path(__file__).with_name("format1.db"), tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def format_1_location(request):
    if request.param == "sqlite":
        return request.getfixturevalue("format_1_path")
    url = request.getfixturevalue("postgres_url")
    restore_format_1_store(url)
    return url


@pytest.fixture
async def store(format_1_location):
    async with open_store(format_1_location) as store:
        yield store


async def list_entries(store, parent=None):
    entries = []
    for info in await store.find(Query(parent=parent)):
        entries += [info, *await list_entries(store, info.id)]
    return entries


async def assert_index_matches_logs(store):
    for info in await list_entries(store):
        assert info == ConversationInfo(info.id).after(await store.read(info.id))


async def test_concurrent_stores_migrate_once_and_index_the_open_waits(format_1_location):
    async def check_store():
        async with Agent(Shop, store=format_1_location) as agent:
            (wait,) = await agent.pending(owner="ada", tenant=None)
            log = await agent.conversation("order").log()
            opened_at = [event.at for event in log if event.type == "wait_opened"][-1]
            assert (wait.owner, wait.tenant, wait.opened_at) == ("ada", None, opened_at)
            await assert_index_matches_logs(agent.store)

    await asyncio.gather(*(check_store() for _ in range(6)))


async def test_a_kill_during_the_sqlite_migration_leaves_format_1(format_1_path):
    def dump_database():
        with closing(sqlite3.connect(format_1_path)) as connection:
            return [*connection.execute("PRAGMA user_version"), *connection.iterdump()]

    expected_dump = dump_database()
    process = subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, format_1_path])
    assert process.returncode < 0
    assert dump_database() == expected_dump
    await assert_order_loads_and_continues(format_1_path)


async def test_a_corrupt_conversation_does_not_block_the_migration(format_1_path):
    with closing(sqlite3.connect(format_1_path)) as connection, connection:
        connection.execute("UPDATE events SET data = substr(data, 1, 30) WHERE seq > 1")
        connection.execute("UPDATE conversations SET info = x'7b', pending = 1 WHERE parent <> ''")
    async with Agent(Shop, store=format_1_path) as agent:
        (wait,) = await agent.pending()
        assert wait.opened_at == (await agent.store.info("order")).updated_at


async def test_a_format_1_connection_cannot_append_after_the_sqlite_migration(format_1_path):
    with closing(sqlite3.connect(format_1_path, isolation_level=None)) as connection:
        statement = "UPDATE conversations SET pending = pending"
        connection.execute(statement)
        await assert_order_loads_and_continues(format_1_path)
        with pytest.raises(sqlite3.OperationalError):
            connection.execute(statement)


async def test_a_format_1_node_cannot_append_after_the_postgres_migration(postgres_url):
    restore_format_1_store(postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        statement = "SELECT viewfinder.append('[]', '{}', '{}', false)"
        connection.execute(statement)
        await assert_order_loads_and_continues(postgres_url)
        with pytest.raises(psycopg.Error, match="newer Viewfinder"):
            connection.execute(statement)


async def test_assigned_tenants_survive_a_repeat_a_copy_and_a_fork(store, tmp_path):
    agent = Agent(Shop, store=store)
    chat = agent.conversation("order", tenant="pro")
    with pytest.raises(TenantMismatchError, match="assign_tenants"):
        await chat.info()
    entries_before = await list_entries(store)
    unassigned_count = len(entries_before) - 2
    async with open_store(tmp_path / "copy.db") as earlier_copy:
        await copy_store(store, earlier_copy)
        assert await assign_tenants(store, "plan") == AssignedTenants(2, 0, unassigned_count)
        assert await assign_tenants(store, "plan") == AssignedTenants(0, 2, unassigned_count)
        entries = await list_entries(store)
        assert [info.updated_at for info in entries] == [info.updated_at for info in entries_before]
        await assert_index_matches_logs(store)
        for target in (earlier_copy, MemoryStore()):
            await copy_store(store, target)
            assert await list_entries(target) == entries
            (wait,) = await Agent(Shop, store=target).pending(tenant="pro")
            assert wait.conversation == "order"
    assert [child.tenant for child in await chat.children()] == ["pro"]
    fork = await chat.fork(tick=1)
    assert (await fork.info()).tenant == "pro"
    await fork.delete()
    await assert_order_loads_and_continues(store)
    assert (await chat.info()).tenant == "pro"


async def test_a_tab_gets_its_owners_tenant_unless_that_is_ambiguous(store):
    for id, owner, plan in [("a", "cy", "pro"), ("b", "cy", "free"), ("c", "di", 7)]:
        await append_events(store, id, build_created_event(owner=owner, props={"plan": plan}))
    expected_tenants = {"ada": "pro", "cy": None, "di": "7", "no conversations": None}
    for owner in expected_tenants:
        created = build_created_event("viewfinder.tabs", owner=owner, props={"tab": "t"})
        await append_events(store, f"tab:{owner}", created)
    await assign_tenants(store, lambda info: info.props.get("plan"))
    tab_logs = await store.find(Query(agents=["viewfinder.tabs"]))
    assert {info.owner: info.tenant for info in tab_logs} == expected_tenants


async def test_an_interrupted_assignment_is_completed_with_the_parents_tenant(store, monkeypatch):
    append = store.append

    async def fail_on_child(info, events):
        if info.parent:
            raise StoreError("The disk is full.")
        await append(info, events)

    with monkeypatch.context() as patch:
        patch.setattr(store, "append", fail_on_child)
        with pytest.raises(StoreError):
            await assign_tenants(store, "plan")
    await assign_tenants(store, lambda info: "another")
    assert [child.tenant for child in await store.find(Query(parent="order"))] == ["pro"]


async def test_concurrent_assignments_and_writes_log_one_tenant(store, monkeypatch):
    find = store.find

    async def rename_after_listing(query):
        page = await find(query)
        monkeypatch.setattr(store, "find", find)
        await append_events(store, "order", Renamed("Renamed"))
        return page

    monkeypatch.setattr(store, "find", rename_after_listing)
    assert (await assign_tenants(store, "plan")).assigned == 2
    await append_events(store, "new", build_created_event(props={"plan": "free"}))
    await asyncio.gather(*(assign_tenants(store, "plan") for _ in range(4)))
    assert [event.type for event in await store.read("new")] == ["created", "tenant_assigned"]
    info = await store.info("order")
    assert (info.title, info.tenant) == ("Renamed", "pro")


async def test_no_tenant_is_logged_after_the_fence_of_a_deletion(store, monkeypatch):
    find = store.find

    async def delete_after_listing(query):
        page = await find(query)
        monkeypatch.setattr(store, "find", find)
        await append_events(store, "order", Deleted("lease"))
        return page

    monkeypatch.setattr(store, "find", delete_after_listing)
    assert (await assign_tenants(store, "plan")).assigned == 0
    assert (await store.read("order"))[-1].type == "deleted"


async def test_a_tenant_of_an_unsupported_type_names_its_conversation():
    store = MemoryStore()
    await append_events(store, "c", build_created_event(props={"shop": {"id": 1}}))
    with pytest.raises(UsageError, match=r"conversation 'c'.*not a dict"):
        await assign_tenants(store, "shop")
