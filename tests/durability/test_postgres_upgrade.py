"""A format 1 PostgreSQL store, written with Procrastinate 3.10, is upgraded on first use."""

import asyncio
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from procrastinate.schema import SchemaManager

from tests.durability.shop import Shop, assert_order_loads_and_continues
from tests.stores.postgres import execute_sql, run_pgbouncer
from tests.stores.workers import run_worker, wait_for_worker
from tests.waiting import wait_until
from viewfinder import Agent, StoreError
from viewfinder.stores import PostgresStore

DUMP_PATH = Path(__file__).with_name("format1_postgres.sql")
MIGRATION_PATHS = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
FORMAT_1_MIGRATION_PATHS = [path for path in MIGRATION_PATHS if path.name < "03.11"]
ADD_COLUMN_MIGRATION = "03.12.00_01_pre_add_lock_mode.sql"
CREATE_INDEX_MIGRATION = "03.12.00_03_pre_add_todo_doing_lock_index.sql"
DROP_INDEX_MIGRATION = "03.12.00_51_post_drop_id_lock_index.sql"

SELECT_SCHEMA_OBJECTS = """
    SELECT pg_get_indexdef(indexrelid) || ' valid=' || indisvalid
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE relnamespace = 'viewfinder'::regnamespace
    UNION ALL
    SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'viewfinder'::regnamespace
    UNION ALL
    SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable)
    FROM information_schema.columns WHERE table_schema = 'viewfinder'
    UNION ALL
    SELECT name FROM viewfinder.viewfinder_migrations"""


def restore_format_1_store(url, schema="viewfinder"):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f'CREATE SCHEMA "{schema}"; SET search_path = "{schema}"')
        for path in FORMAT_1_MIGRATION_PATHS:
            connection.execute(path.read_text(encoding="utf-8"))
        connection.execute(DUMP_PATH.read_text(encoding="utf-8"))
        # A queue's name starts with the name of its schema.
        connection.execute("UPDATE procrastinate_jobs SET queue_name = %s", [f"{schema}.Shop"])
        # The killed worker's heartbeats are expired whatever this machine's clock says.
        connection.execute("UPDATE nodes SET beat = now() - interval '1 minute'")
        connection.execute("UPDATE procrastinate_workers SET last_heartbeat = '2000-01-01'")


@pytest.fixture
def format_1_url(postgres_url):
    restore_format_1_store(postgres_url)
    return postgres_url


async def assert_store_opens(url, **options):
    async with PostgresStore(url, **options) as store:
        assert (await store.info("finished")).status == "idle"


async def assert_schema_is_current(cluster, url):
    """Compare the upgraded schema at `url` with a newly created one."""
    reference_url = cluster.create_database()
    async with PostgresStore(reference_url) as store:
        await store.info("none")
    expected_objects = set(execute_sql(reference_url, SELECT_SCHEMA_OBJECTS))
    assert set(execute_sql(url, SELECT_SCHEMA_OBJECTS)) == expected_objects


def count_lock_waiters(url, lock_type):
    query = """
        SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND wait_event = %s"""
    return len(execute_sql(url, query, lock_type))


def echo_last_message(request):
    last_message = next(item for item in reversed(request.messages) if item.role != "context")
    return f"Re: {last_message.text}"


async def assert_conversations_continue(url, schema="viewfinder"):
    await assert_order_loads_and_continues(PostgresStore(url, schema=schema))
    agent = Agent(Shop, model=echo_last_message, store=PostgresStore(url, schema=schema))
    sender = Agent(Shop, store=PostgresStore(url, schema=schema))  # It has no model to run.
    async with agent, sender:
        statuses = {info.id: info.status for info in await sender.conversations(owner="bob")}
        assert statuses == {
            "finished": "idle",
            "waiting": "waiting",
            "interrupted": "running",
            "queued é": "running",
        }
        async with run_worker(agent):
            await wait_for_worker(sender)

            async def has_no_running_conversation():
                return not await sender.conversations(status="running")

            await wait_until(has_no_running_conversation)
            for id, prompt in {
                "interrupted": "Are you open?",
                "queued é": "Do you deliver?",
            }.items():
                messages = await sender.conversation(id).messages()
                assert [message.text for message in messages] == [prompt, f"Re: {prompt}"]

            finished = sender.conversation("finished")
            assert (await finished.snapshot()).state["cart"] == [{"item": "green tea", "count": 2}]
            assert (await finished.send("Thanks.")).text == "Re: Thanks."
            (wait,) = await sender.pending()
            result = await sender.conversation("waiting").answer(wait.id, approve=True)
            assert result.text == "Re: Paid for 0 lines."


def test_the_fixture_records_the_migrations_that_restore_it(format_1_url):
    rows = execute_sql(format_1_url, "TABLE viewfinder.viewfinder_migrations")
    expected_names = {f"procrastinate {path.name}" for path in FORMAT_1_MIGRATION_PATHS}
    assert {name for (name,) in rows} == {"viewfinder 1", *expected_names}


async def test_every_conversation_loads_and_continues(postgres, format_1_url):
    await assert_conversations_continue(format_1_url)
    await assert_schema_is_current(postgres, format_1_url)
    query = "TABLE viewfinder.procrastinate_jobs"
    await wait_until(lambda: not execute_sql(format_1_url, query))


async def test_a_custom_schema_is_upgraded_through_pgbouncer(postgres, postgres_url):
    restore_format_1_store(postgres_url, schema="user")
    with run_pgbouncer(postgres, postgres_url, "session") as url:
        await assert_conversations_continue(url, schema="user")


async def test_concurrent_nodes_upgrade_while_an_older_snapshot_is_open(postgres, format_1_url):
    node_count = 8
    with (
        psycopg.connect(format_1_url) as long_transaction,
        psycopg.connect(format_1_url) as lock_owner,
    ):
        long_transaction.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        long_transaction.execute("SELECT 1")
        # The released version takes this same lock to migrate.
        lock_owner.execute("SELECT pg_advisory_xact_lock(hashtext('vf viewfinder'))")
        upgrades = asyncio.gather(*(assert_store_opens(format_1_url) for _ in range(node_count)))
        await wait_until(lambda: count_lock_waiters(format_1_url, "advisory") == node_count)
        lock_owner.rollback()
        await upgrades
    await assert_schema_is_current(postgres, format_1_url)


@pytest.mark.parametrize(
    "migration",
    [
        "viewfinder 2",
        f"procrastinate {ADD_COLUMN_MIGRATION}",
        f"procrastinate {CREATE_INDEX_MIGRATION}",
        f"procrastinate {DROP_INDEX_MIGRATION}",
    ],
)
async def test_a_node_killed_before_recording_a_step_leaves_no_partial_state(
    postgres, format_1_url, migration
):
    execute_sql(
        format_1_url,
        f"""
        CREATE FUNCTION public.wait_for_lock() RETURNS trigger LANGUAGE plpgsql
        SET lock_timeout = 0 AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER pause_migration BEFORE INSERT ON viewfinder.viewfinder_migrations
        FOR EACH ROW WHEN (NEW.name = '{migration}')
        EXECUTE FUNCTION public.wait_for_lock()""",
    )
    script = """
import asyncio, sys
from viewfinder.stores import PostgresStore
asyncio.run(PostgresStore(sys.argv[1]).info("finished"))
"""
    with psycopg.connect(format_1_url) as lock_owner:
        lock_owner.execute("SELECT pg_advisory_xact_lock(1)")
        with subprocess.Popen([sys.executable, "-c", script, format_1_url]) as node:
            try:
                await wait_until(lambda: count_lock_waiters(format_1_url, "advisory"))
            finally:
                node.kill()
    await assert_store_opens(format_1_url)
    await assert_schema_is_current(postgres, format_1_url)


async def test_an_invalid_index_from_a_manual_migration_is_rebuilt(postgres, format_1_url):
    (path,) = [path for path in MIGRATION_PATHS if path.name == CREATE_INDEX_MIGRATION]
    with (
        psycopg.connect(format_1_url) as writer,
        psycopg.connect(format_1_url, autocommit=True) as operator,
    ):
        writer.execute("LOCK viewfinder.procrastinate_jobs IN ROW EXCLUSIVE MODE")
        operator.execute("SET search_path = viewfinder; SET lock_timeout = 1")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            operator.execute(path.read_text(encoding="utf-8"))
    assert execute_sql(format_1_url, "SELECT 1 FROM pg_index WHERE NOT indisvalid")
    await assert_store_opens(format_1_url)
    await assert_schema_is_current(postgres, format_1_url)


async def test_an_upgrade_waits_for_a_backup_without_blocking_other_nodes(postgres, format_1_url):
    with psycopg.connect(format_1_url) as backup:
        backup.execute("LOCK viewfinder.procrastinate_jobs IN ACCESS SHARE MODE")
        with pytest.raises(StoreError, match="holds a lock"):
            await assert_store_opens(format_1_url, timeout=1)
        upgrade = asyncio.create_task(assert_store_opens(format_1_url))
        await wait_until(lambda: count_lock_waiters(format_1_url, "relation"))
        execute_sql(
            format_1_url,
            "SET statement_timeout = '10s'; UPDATE viewfinder.procrastinate_jobs SET priority = 0",
        )
        assert not upgrade.done()
    await upgrade
    await assert_schema_is_current(postgres, format_1_url)
