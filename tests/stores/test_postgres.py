import asyncio
import logging
import signal
import subprocess
import sys
import time
import traceback

import psycopg
import pytest

from tests.stores.postgres import PASSWORD, Cluster, execute_sql, run_pgbouncer
from tests.stores.workers import run_worker, wait_for_worker
from tests.waiting import wait_past_deadline, wait_until
from viewfinder import Agent, ConflictError, StoreError, UsageError
from viewfinder.events import Renamed
from viewfinder.stores import PostgresStore
from viewfinder.testing import ScriptedModel, call
from viewfinder.testing.stores import append_events, build_created_event

STORE_CONNECTIONS = """
    FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'viewfinder'"""


def terminate_store_connections(url):
    execute_sql(url, f"SELECT pg_terminate_backend(pid, 5000) {STORE_CONNECTIONS}")


def count_store_connections(url):
    return len(execute_sql(url, f"SELECT 1 {STORE_CONNECTIONS}"))


async def initialize_store(url):
    async with PostgresStore(url) as store:
        await append_events(store, "c", build_created_event())


async def test_concurrent_first_uses_create_the_schema_once(postgres_url):
    execute_sql(postgres_url, "CREATE TABLE events (id int); CREATE TABLE procrastinate_jobs ()")
    stores = {f"c{index}": PostgresStore(postgres_url) for index in range(8)}
    await asyncio.gather(
        *(append_events(store, id, build_created_event()) for id, store in stores.items())
    )
    await asyncio.gather(*(store.aclose() for store in stores.values()))
    assert execute_sql(postgres_url, "SELECT count(*) FROM viewfinder.events") == [(8,)]
    query = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"
    assert execute_sql(postgres_url, query) == [("events",), ("procrastinate_jobs",)]


async def test_a_missing_procrastinate_migration_is_applied(postgres_url):
    await initialize_store(postgres_url)
    execute_sql(
        postgres_url,
        "DROP FUNCTION viewfinder.procrastinate_fetch_job_v2;"
        "DELETE FROM viewfinder.viewfinder_migrations WHERE name ~ '03.03.00_01_pre'",
    )
    async with PostgresStore(postgres_url) as store:
        assert await store.info("c")
    query = "SELECT to_regproc('viewfinder.procrastinate_fetch_job_v2') IS NOT NULL"
    assert execute_sql(postgres_url, query) == [(True,)]


async def test_schemas_are_separate_stores(postgres_url):
    async with (
        PostgresStore(postgres_url, schema="user") as custom_store,
        PostgresStore(postgres_url) as default_store,
    ):
        await append_events(custom_store, "c", build_created_event())
        assert await default_store.info("c") is None


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"schema": 'x"; DROP'}, "lowercase"),
        ({"lease": 0}, "lease must be greater than 0, got 0"),
        ({"timeout": -1}, "timeout must be greater than 0, got -1"),
        ({"concurrency": 0}, "concurrency must be at least 1, got 0"),
    ],
)
def test_an_invalid_option_is_rejected(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        PostgresStore("postgresql://127.0.0.1/unused", **options)


async def test_a_newer_or_foreign_schema_is_rejected(postgres_url):
    await initialize_store(postgres_url)
    execute_sql(
        postgres_url,
        "INSERT INTO viewfinder.viewfinder_migrations VALUES ('viewfinder 99');"
        "CREATE TABLE events (id int)",
    )
    for schema, message in {"viewfinder": "newer Viewfinder", "public": "Another program"}.items():
        async with PostgresStore(postgres_url, schema=schema) as store:
            with pytest.raises(StoreError, match=message):
                await store.info("c")
    assert execute_sql(postgres_url, "SELECT to_regclass('public.procrastinate_jobs')") == [(None,)]


async def test_a_role_only_needs_to_own_the_schema(postgres_url):
    execute_sql(postgres_url, f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
    async with PostgresStore(postgres_url.replace("tester", "app")) as store:
        with pytest.raises(StoreError, match="a schema that it owns"):
            await store.info("c")
        execute_sql(postgres_url, "CREATE SCHEMA viewfinder AUTHORIZATION app")
        assert await append_events(store, "c", build_created_event())


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
async def test_any_database_encoding_is_supported(postgres, encoding):
    url = postgres.create_database(f"ENCODING '{encoding}' TEMPLATE template0")
    async with Agent(model=ScriptedModel("好 \0", "再"), name="助手", store=url) as agent:
        await agent.conversation("会話", owner="😀").send("你好")
        assert [info.title for info in await agent.conversations(owner="😀")] == ["你好"]
        async with run_worker(agent), Agent(name="助手", store=url) as sender:
            await wait_for_worker(sender)
            assert (await sender.conversation("会話").send("你好")).text == "再"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:sec@ret@127.0.0.1:{port}/db",
        "postgresql://u:sec/ret@127.0.0.1:{port}/db",
        "postgresql://u:sec%zzret@127.0.0.1:{port}/db",
        "postgresql://u:secret@127.0.0.1:{port}/db?nonsense=1",
        "postgresql://u:secret@127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{port}/postgres?user=u&password=secret",
    ],
)
async def test_an_invalid_url_fails_immediately_and_hides_its_password(postgres, url, caplog):
    caplog.set_level(logging.DEBUG)
    output = ""
    expected_message = r"malformed|authentication failed"
    with pytest.raises((UsageError, StoreError), match=expected_message) as raised:
        async with PostgresStore(url.format(port=postgres.port), timeout=1000) as store:
            output = repr(store)
            await store.info("c")
    output += "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not any(fragment in output for fragment in ("secret", ":sec", "'sec", "ret@", "zzret"))


async def test_a_commit_whose_response_is_lost_is_applied_once(postgres, postgres_url):
    dropped_responses = []

    async def proxy_connection(client_reader, client_writer):
        """Forward both ways, but drop the response to the first append that follows seq 1."""
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", postgres.port)
        should_drop = False

        async def forward_requests():
            nonlocal should_drop
            while data := await client_reader.read(65536):
                if b'"head":1' in data and not dropped_responses:
                    should_drop = True
                server_writer.write(data)
            server_writer.close()

        forwarding = asyncio.create_task(forward_requests())
        while (data := await server_reader.read(65536)) and not should_drop:
            client_writer.write(data)
        if should_drop:
            dropped_responses.append(data)
            async with PostgresStore(postgres_url) as peer_store:  # Appends before the retry.
                await append_events(peer_store, "c", Renamed("later"))
        client_writer.close()
        await forwarding

    async with await asyncio.start_server(proxy_connection, "127.0.0.1", 0) as proxy:
        proxy_port = proxy.sockets[0].getsockname()[1]
        proxy_url = postgres_url.replace(f":{postgres.port}/", f":{proxy_port}/")
        async with PostgresStore(f"{proxy_url}?sslmode=disable") as store:
            first_info = await append_events(store, "c", build_created_event())
            await append_events(store, "c", Renamed("retried"))
            assert dropped_responses
            assert [event.title for event in await store.read("c", 1)] == ["retried", "later"]
            # A retry that finds a different event at its seq is still a conflict.
            terminate_store_connections(postgres_url)
            stale_batch = [Renamed("stale", seq=2, at=1.0)]
            with pytest.raises(ConflictError):
                await store.append(first_info.after(stale_batch), stale_batch)


async def test_an_outage_longer_than_the_lease_loses_no_result_or_lease():
    lease_duration = 2
    tool_started = asyncio.Event()
    server_stopped = asyncio.Event()

    async def charge_card() -> str:
        tool_started.set()
        await server_stopped.wait()
        return "charged"

    model = ScriptedModel(call("charge_card"), "Done.", "From a worker.")

    def create_agent(url):
        store = PostgresStore(url, lease=lease_duration)
        return Agent(model=model, tools=[charge_card], store=store)

    with Cluster() as cluster:
        url = cluster.get_url()
        async with (
            create_agent(url) as agent,
            create_agent(url) as peer_agent,
            run_worker(agent),
            run_worker(peer_agent),
        ):
            run = agent.conversation("c").send("Go.")
            await tool_started.wait()
            cluster.stop_server(signal.SIGQUIT)
            server_stopped.set()
            await wait_past_deadline(time.time() + 1.5 * lease_duration)
            await asyncio.to_thread(cluster.start_server)
            assert (await run).text == "Done."
            assert model.requests[1].messages[-1].text == "charged"
            assert [event.type for event in await peer_agent.store.read("c")].count("taken") == 1
            async with Agent(model=ScriptedModel(), store=url) as sender:
                await wait_for_worker(sender)
                assert await sender.task("Again.") == "From a worker."


async def test_an_outage_longer_than_the_timeout_raises():
    with Cluster() as cluster:
        async with PostgresStore(cluster.get_url(), timeout=0.5) as store:
            await store.info("c")
            cluster.stop_server()
            with pytest.raises(StoreError, match="that the server is up"):
                await store.info("c")


async def test_a_row_lock_raises_after_the_timeout(postgres_url):
    async with PostgresStore(postgres_url, timeout=2) as store:
        await append_events(store, "c", build_created_event())
        with psycopg.connect(postgres_url) as locking_connection:
            locking_connection.execute("SELECT 1 FROM viewfinder.conversations FOR UPDATE")
            with pytest.raises(StoreError, match="holds a lock"):
                await append_events(store, "c", Renamed("blocked"))
        assert (await append_events(store, "c", Renamed("accepted"))).seq == 2


async def test_a_pruned_worker_restarts_and_finished_jobs_are_deleted(postgres_url):
    agent = Agent(model=ScriptedModel("One.", "Two."), store=postgres_url)
    async with agent, run_worker(agent):
        await wait_for_worker(agent)
        assert await agent.task("Hi") == "One."
        execute_sql(postgres_url, "DELETE FROM viewfinder.procrastinate_workers")
        assert await agent.task("Hi") == "Two."
        query = "SELECT last_value >= 3 FROM viewfinder.procrastinate_jobs_id_seq"
        assert execute_sql(postgres_url, query) == [(True,)]
        await wait_until(
            lambda: not execute_sql(postgres_url, "TABLE viewfinder.procrastinate_events")
        )
    await wait_until(lambda: count_store_connections(postgres_url) == 0)


async def test_a_worker_reconnects_and_uses_at_most_six_connections(postgres_url):
    agent = Agent(model=lambda request: "Done.", store=postgres_url)
    async with agent, run_worker(agent):
        await wait_for_worker(agent)
        assert await agent.task("Hi") == "Done."
        terminate_store_connections(postgres_url)
        assert await asyncio.gather(*(agent.task("Hi") for _ in range(30))) == ["Done."] * 30
        assert count_store_connections(postgres_url) <= 6


def test_a_forked_process_opens_its_own_connections(postgres_url):
    script = """
import asyncio, gc, os, sys
from viewfinder.stores import PostgresStore
from viewfinder.testing.stores import append_events, build_created_event

store = PostgresStore(sys.argv[1])
asyncio.run(append_events(store, "parent", build_created_event()))
if os.fork() == 0:
    asyncio.run(append_events(store, "child", build_created_event()))
    gc.collect()
    sys.exit()
assert os.wait()[1] == 0
assert asyncio.run(store.info("child"))
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, postgres_url], check=True)


async def test_pgbouncer_in_session_mode_is_supported(postgres, postgres_url):
    with run_pgbouncer(postgres, postgres_url, "session") as url:
        async with Agent(model=ScriptedModel("Hello."), store=url) as agent:
            assert await agent.task("Hi") == "Hello."


async def test_pgbouncer_in_transaction_mode_is_rejected(postgres, postgres_url):
    with run_pgbouncer(postgres, postgres_url, "transaction") as url:
        async with Agent(model=ScriptedModel("Hello."), store=url) as agent:
            with pytest.raises(StoreError, match="session mode"):
                await agent.task("Hi")
            assert execute_sql(url, "SHOW search_path") == [('"$user", public',)]
