"""Two store objects on one database communicate only through it, as two processes do."""

import asyncio
import concurrent.futures
import contextlib
import time

import pytest

from tests.stores.postgres import execute_sql
from tests.stores.workers import has_worker, run_worker, wait_for_worker
from tests.waiting import wait_forever, wait_past_deadline, wait_until
from viewfinder import Agent, ConversationInfo, Timeline, ToolContext, component, tool, use_agents
from viewfinder.events import ChannelMessage, ChildEvent, Renamed, ToolProgress
from viewfinder.stores import Broadcast, PostgresStore, SQLiteStore
from viewfinder.testing import Say, ScriptedModel, call
from viewfinder.testing.stores import append_events, build_created_event


@pytest.fixture
async def start_node(store_location):
    """A function that returns an agent with its own store object, and optionally a worker."""
    is_postgres = store_location.startswith("postgres")
    store_class = PostgresStore if is_postgres else SQLiteStore
    async with contextlib.AsyncExitStack() as stack:

        async def start_agent(model=None, *, with_worker=False, store_options=None, **options):
            store = store_class(store_location, **store_options or {})
            agent = Agent(model=model or ScriptedModel(), store=store, **options)
            await stack.enter_async_context(agent)
            if with_worker:
                await stack.enter_async_context(run_worker(agent))
                if is_postgres:
                    await wait_for_worker(agent)
            return agent

        yield start_agent


@contextlib.asynccontextmanager
async def record_events(chat):
    """Yield a list that grows with the events of `chat`."""
    events = []

    async def read_events():
        async for event in chat.events():
            events.append(event)

    reader = asyncio.create_task(read_events())
    try:
        yield events
    finally:
        reader.cancel()
        await asyncio.wait([reader])


def join_text(events):
    return "".join(event.text for event in events if event.type == "text_delta")


def create_controlled_model():
    """Return a model, and a function that makes it emit a delta or, given None, end its reply."""
    deltas = asyncio.Queue()

    async def stream_reply(request):
        while (text := await deltas.get()) is not None:
            yield text

    return stream_reply, deltas.put_nowait


@tool(requires_approval=True)
def refund_order() -> str:
    return "refunded"


async def test_late_subscribers_receive_the_whole_reply_exactly_once(start_node):
    model, emit_delta = create_controlled_model()
    writer = await start_node(model)
    first_reader = await start_node()
    second_reader = await start_node()
    run = writer.conversation("c").send("Go.")
    emit_delta("one \0 ")
    emit_delta("é" * 30_000)
    await anext(event async for event in run if event.type == "text_delta")
    prefix = "one \0 " + "é" * 30_000
    async with record_events(first_reader.conversation("c")) as first_events:
        await wait_until(lambda: join_text(first_events) == prefix)
        async with record_events(second_reader.conversation("c")) as second_events:
            await wait_until(lambda: join_text(second_events) == prefix)
            emit_delta(" two")
            await wait_until(
                lambda: join_text(first_events) == join_text(second_events) == prefix + " two"
            )
            emit_delta(" three")
            emit_delta(None)
            await wait_until(
                lambda: first_events[-1].type == second_events[-1].type == "run_finished"
            )
    assert join_text(first_events) == join_text(second_events) == (await run).text


async def test_a_lost_packet_leaves_no_gap_in_the_text(start_node, monkeypatch):
    model, emit_delta = create_controlled_model()
    writer = await start_node(model)
    reader = await start_node()
    pubsub = reader.store._pubsub  # No public operation loses one chosen packet.
    receive_packet = pubsub.receive_packet
    dropped_packets = []

    def receive_or_drop_packet(data, age=0.0):
        if b"two" in data and not dropped_packets:
            dropped_packets.append(data)
        else:
            receive_packet(data, age)

    monkeypatch.setattr(pubsub, "receive_packet", receive_or_drop_packet)
    run = writer.conversation("c").send("Go.")
    async with record_events(reader.conversation("c")) as events:
        emit_delta("one ")
        await wait_until(lambda: join_text(events) == "one ")
        emit_delta("two ")
        await wait_until(lambda: dropped_packets)
        emit_delta("three")
        await wait_until(lambda: "three" in join_text(events))
        assert join_text(events) == "one two three"
    emit_delta(None)
    await run


async def test_a_channel_message_reaches_the_lease_owner(start_node):
    model, emit_delta = create_controlled_model()
    lease_owner = await start_node(model)
    publisher = await start_node()
    run = lease_owner.conversation("c").send("Go.")
    async with record_events(lease_owner.conversation("c")) as events:
        await wait_until(lambda: any(event.type == "taken" for event in events))
        publisher.conversation("c").publish("cursor", {"x": 1})
        await publisher.aclose()
        await wait_until(lambda: ChannelMessage("cursor", {"x": 1}) in events)
    emit_delta(None)
    await run


async def test_broadcast_preserves_nested_events_and_drops_oversized_ones(start_node):
    sender = (await start_node()).store
    receiver = (await start_node()).store
    await append_events(receiver, "c", build_created_event())
    received_events = []

    def collect_events(notification):
        if isinstance(notification, Broadcast):
            received_events.extend(notification.events)

    cancel_subscription = receiver.watch("c", collect_events)
    nested_event = ChildEvent("call", "grandchild", "scout", Renamed("x", seq=3, at=1.0))
    expected_events = [
        ChildEvent("call", "child", "lead", nested_event),
        ToolProgress("call", "tool", "half"),
    ]
    sender.broadcast("c", 1, ChannelMessage("oversized", "x" * 2**21))
    for event in expected_events:
        sender.broadcast("c", 1, event)
    await wait_until(lambda: len(received_events) >= 2)
    cancel_subscription()
    assert received_events == expected_events


async def test_another_process_can_steer_answer_and_abort(start_node):
    tool_started = asyncio.Event()
    tool_released = asyncio.Event()

    async def find_order() -> str:
        tool_started.set()
        await tool_released.wait()
        return "done"

    model = ScriptedModel(call("find_order"), call("refund_order"), lambda request: wait_forever())
    tools = [find_order, refund_order]
    await start_node(model, with_worker=True, tools=tools)
    chat = (await start_node(model, tools=tools)).conversation("c")
    peer_chat = (await start_node(model, tools=tools)).conversation("c")
    run = chat.send("Go.")
    await tool_started.wait()
    await peer_chat.steer("Refund it.")
    tool_released.set()
    (wait,) = (await run).pending
    assert model.requests[1].messages[-1].text == "Refund it."
    run = peer_chat.answer(wait.id, approve=True)
    await wait_until(lambda: len(model.requests) == 3)
    assert await chat.abort()
    assert (await run).status == "aborted"
    assert model.requests[2].messages[-1].text == "refunded"


@pytest.mark.parametrize("entry_point", ["task", "task_sync"])
async def test_a_tool_that_blocks_its_event_loop_keeps_its_lease(start_node, entry_point):
    lease_duration = 2
    store_options = {"lease": lease_duration}
    peer_store = (await start_node(store_options=store_options)).store
    lease_samples = []

    async def observe_blocked_run():
        deadline = time.time() + 1.5 * lease_duration

        async def sample_lease():
            lease_samples.append(await peer_store.is_held("c"))
            return len(lease_samples) >= 30 and time.time() > deadline

        await wait_until(sample_lease, interval=0.1)
        # The blocked run's own store still serves other event loops.
        await append_events(agent.store, "unblocked", build_created_event())

    async def block_event_loop() -> str:
        with concurrent.futures.ThreadPoolExecutor() as executor:
            executor.submit(asyncio.run, observe_blocked_run()).result()
        return "done"

    model = ScriptedModel(call("block_event_loop"), "Done.")
    agent = await start_node(model, store_options=store_options, tools=[block_event_loop])
    if entry_point == "task":
        reply = await agent.task("Go.", conversation="c")
    else:
        reply = await asyncio.to_thread(agent.task_sync, "Go.", conversation="c")
    assert reply == "Done."
    assert len(lease_samples) >= 30
    assert all(lease_samples)
    assert await peer_store.info("unblocked")


@pytest.mark.parametrize("store_location", ["postgres"], indirect=True)
class TestDispatch:
    async def test_the_sender_runs_when_its_agent_has_no_worker(self, start_node):
        await start_node(with_worker=True, name="another")
        sender = await start_node(ScriptedModel("Here."))
        assert await sender.task("Hi") == "Here."

    async def test_the_sender_streams_the_whole_reply_of_a_worker(self, start_node):
        words = [f"w{index} " for index in range(50)]
        replies = [Say(words, delay=index / 2000) for index in range(6)]
        await start_node(ScriptedModel(*replies), with_worker=True)
        chat = (await start_node()).conversation("a \\ é " * 80)
        for _ in replies:
            assert join_text([event async for event in chat.send("Hi")]) == "".join(words)

    async def test_a_stopped_worker_receives_no_jobs(self, start_node):
        worker_agent = await start_node()
        sender = await start_node(ScriptedModel("Here."))
        async with run_worker(worker_agent):
            await wait_for_worker(sender)
        assert not await has_worker(sender)
        assert await sender.task("Hi") == "Here."

    async def test_process_local_options_keep_the_run_in_the_sender(self, start_node):
        await start_node(with_worker=True, tools=[refund_order])
        model = ScriptedModel(call("refund_order"), "Refunded.")
        sender = await start_node(model, tools=[refund_order], approver=lambda wait: True)
        assert await sender.task("Go")
        sender = await start_node()
        assert await sender.task("Hi", model=ScriptedModel("Own.")) == "Own."
        model.assert_done()

    async def test_a_worker_does_not_exceed_its_concurrency(self, start_node, postgres):
        model_released = asyncio.Event()

        async def reply_when_released(request):
            await model_released.wait()
            return "Done."

        await start_node(reply_when_released, with_worker=True, store_options={"concurrency": 2})
        sender = await start_node()
        log_offset = len(postgres.read_log())
        runs = [sender.conversation().send("Go.") for _ in range(3)]

        async def has_two_leased_runs():
            return sum(bool(info.holder) for info in await sender.conversations()) == 2

        await wait_until(has_two_leased_runs)
        # In this time the sweep and the sender both find the third conversation unleased.
        await wait_past_deadline(time.time() + 2.5 * sender.store.sweep_interval)
        assert await has_two_leased_runs()
        assert "duplicate key" not in postgres.read_log()[log_offset:]
        model_released.set()
        assert {result.status for result in await asyncio.gather(*runs)} == {"done"}

    async def test_a_waiting_job_does_not_fail_the_rest_of_its_batch(
        self, start_node, store_location
    ):
        model, emit_delta = create_controlled_model()
        agent = await start_node(model, with_worker=True, store_options={"concurrency": 1})
        run = agent.conversation("blocker").send("Go.")
        emit_delta("Started.")
        await anext(event async for event in run if event.type == "text_delta")
        ids = [f"c{index}" for index in range(10)]
        assert await agent.store.dispatch(ConversationInfo("c5", "agent"))
        sender = (await start_node()).store
        assert all(
            await asyncio.gather(*(sender.dispatch(ConversationInfo(id, "agent")) for id in ids))
        )
        query = """
            SELECT args ->> 'id' FROM viewfinder.procrastinate_jobs
            WHERE status = 'todo' AND queueing_lock LIKE 'c_' ORDER BY 1"""
        assert execute_sql(store_location, query) == [(id,) for id in ids]
        emit_delta(None)
        await run

    async def test_background_sub_agents_are_distributed_across_workers(self, start_node):
        child_count = 12
        child_node_names = []
        all_children_started = asyncio.Event()

        def create_root(node_name):
            async def reply_as_child(request):
                child_node_names.append(node_name)
                if len(child_node_names) == child_count:
                    all_children_started.set()
                await all_children_started.wait()
                return "Found."

            child_agent = Agent(model=reply_as_child, name="scout")

            async def spawn_children(context: ToolContext) -> str:
                for index in range(child_count):
                    await context.spawn_background(child_agent, f"Look {index}.")
                return "Started."

            @component
            def Lead():
                use_agents(child_agent)
                return [spawn_children, Timeline()]

            return Lead

        async def reply_as_parent(request):
            return call("spawn_children") if len(request.messages) == 1 else "Noted."

        # Neither worker has capacity for every child, so the result is independent of timing.
        options = {"with_worker": True, "store_options": {"concurrency": 7}}
        agent = await start_node(reply_as_parent, root=create_root("a"), **options)
        await start_node(reply_as_parent, root=create_root("b"), **options)
        chat = agent.conversation("c")
        await chat.send("Go.")

        async def have_all_children_reported():
            messages = await chat.messages()
            return sum("Found." in message.text for message in messages) == child_count

        await wait_until(have_all_children_reported)
        assert len(child_node_names) == child_count
        assert set(child_node_names) == {"a", "b"}
