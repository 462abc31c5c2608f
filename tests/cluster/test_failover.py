"""Failures of real processes under load. Run with -s to see the takeover times."""

import asyncio
import contextlib
import os
import signal
import time

import pytest

from tests.cluster.harness import Deployment, poll_until
from tests.stores.postgres import Cluster, postgres_url  # noqa: F401
from tests.waiting import wait_past_deadline

DEFAULT_LEASE_DURATION = 5


def get_takeover_limit():
    """Return the documented 10 s, scaled up if other programs starve the nodes of CPU."""
    return 10 * max(1, os.getloadavg()[0] / (2 * os.cpu_count()))


def find_unknown_outcomes(events):
    return [
        event for event in events if event.type == "tool_finished" and event.outcome == "unknown"
    ]


@pytest.mark.timeout(600)
async def test_runs_survive_a_kill_a_freeze_and_a_database_restart(tmp_path):
    with Cluster() as postgres:
        async with Deployment(postgres.get_url(), tmp_path) as deployment:
            await asyncio.gather(*(deployment.start_node() for _ in range(3)))
            await asyncio.gather(*(deployment.add_user("Begin.") for _ in range(200)))
            traffic = deployment.start_task(deployment.generate_traffic())
            await deployment.wait_for_progress()

            killed_node = await deployment.find_busiest_node()
            takeover = await deployment.measure_takeover(killed_node, signal.SIGKILL)
            print(f"\nkill: {takeover.run_count} runs taken over in {takeover.duration:.1f} s")
            assert takeover.duration < get_takeover_limit()
            deployment.deregister_node(killed_node)
            await asyncio.gather(deployment.start_node(), deployment.wait_for_progress())

            frozen_node = await deployment.find_busiest_node()
            takeover = await deployment.measure_takeover(frozen_node, signal.SIGSTOP)
            print(f"freeze: {takeover.run_count} runs taken over in {takeover.duration:.1f} s")
            assert takeover.duration < get_takeover_limit()
            frozen_node.send_signal(signal.SIGCONT)
            await deployment.wait_for_progress()

            outage_start = time.time()
            await asyncio.to_thread(postgres.stop_server, signal.SIGQUIT)
            await wait_past_deadline(time.time() + DEFAULT_LEASE_DURATION + 1)
            await asyncio.to_thread(postgres.start_server)
            await deployment.wait_for_progress()

            await deployment.finish_runs(traffic)
            events = await deployment.check_invariants()
            unknown_outcomes = find_unknown_outcomes(events)
            assert unknown_outcomes, "No failure interrupted a tool, so recovery was not tested."
            assert all(event.at < outage_start for event in unknown_outcomes)

            # The node that was frozen must be a worker again.
            for node in deployment.nodes:
                if node is not frozen_node:
                    deployment.deregister_node(node)
                    node.terminate()
                    await node.wait()
            await deployment.users[0].send_message("Still there?")
            await deployment.finish_runs()
            input_count = sum(len(user.acknowledged_texts) for user in deployment.users)
            print(f"{input_count} inputs, {len(events)} events, {len(unknown_outcomes)} unknown")


async def test_a_rolling_deploy_loses_nothing(postgres_url, tmp_path):  # noqa: F811
    async with Deployment(postgres_url, tmp_path) as deployment:
        old_nodes = await asyncio.gather(deployment.start_node(), deployment.start_node())
        await asyncio.gather(*(deployment.add_user("Begin.") for _ in range(40)))
        traffic = deployment.start_task(deployment.generate_traffic())
        for node in old_nodes:
            await asyncio.gather(deployment.start_node(), deployment.wait_for_progress())
            deployment.deregister_node(node)
            takeover = await deployment.measure_takeover(node, signal.SIGTERM)
            print(f"\ndeploy: {takeover.run_count} runs handed over in {takeover.duration:.1f} s")
            await node.wait()
        await deployment.finish_runs(traffic)
        events = await deployment.check_invariants()
        assert not find_unknown_outcomes(events)
        started_ids = [event.call for event in events if event.type == "tool_started"]
        assert sorted(started_ids) == sorted(deployment.read_executed_call_ids())
        assert len(set(started_ids)) == len(started_ids)


async def test_a_run_that_crashes_every_worker_fails_alone(postgres_url, tmp_path):  # noqa: F811
    async with Deployment(postgres_url, tmp_path, lease=2) as deployment:
        exit_codes = []

        async def supervise_node():
            while True:
                node = await deployment.start_node()
                exit_codes.append(await node.wait())
                deployment.deregister_node(node)

        deployment.start_task(supervise_node())
        healthy_users = [await deployment.add_user("Begin.") for _ in range(2)]
        crashing_id = (await deployment.add_user("crash")).conversation_id
        crashing_chat = deployment.agent.conversation(crashing_id)
        await poll_until(crashing_chat.runs)

        view = await deployment.balancer.send_request("GET", f"/conversations/{crashing_id}")
        assert view["status"] == "idle"
        assert view["error"]
        assert "parked" in (await crashing_chat.log())[-1].failure.message
        assert 5 <= exit_codes.count(1) == len(exit_codes) <= 6

        await deployment.finish_runs()
        for user in healthy_users:
            runs = await deployment.agent.conversation(user.conversation_id).runs()
            assert [run.status for run in runs] == ["done"]


async def test_processes_on_one_sqlite_file_stream_and_take_over(tmp_path):
    async with Deployment(str(tmp_path / "store.db"), tmp_path) as deployment:
        await asyncio.gather(deployment.start_node(), deployment.start_node())
        users = await asyncio.gather(*(deployment.add_user("Begin.") for _ in range(10)))
        chat = deployment.agent.conversation(users[0].conversation_id)
        # A reply that is only read from the log is one delta, so this one proves streaming.
        async with contextlib.aclosing(chat.events()) as events:
            deltas = (event.text async for event in events if event.type == "text_delta")
            await anext(text async for text in deltas if text == "moment, ")
        killed_node = await deployment.find_busiest_node()
        deployment.deregister_node(killed_node)
        await deployment.measure_takeover(killed_node, signal.SIGKILL)
        await deployment.finish_runs()
        await deployment.check_invariants()
