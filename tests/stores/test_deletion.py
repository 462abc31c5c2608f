"""Deletion against work in flight. Two agents, each with its own store object, act as two nodes."""

import asyncio
import contextlib
import time

import pytest

from tests.support import create_root, get_transcript
from tests.waiting import wait_forever, wait_until
from viewfinder import (
    Agent,
    ConversationDeletedError,
    ConversationInfo,
    Document,
    Middleware,
    StoreError,
    ToolCall,
    ToolContext,
    UsageError,
    tool,
    use_conversation,
    use_state,
    work,
)
from viewfinder.events import ChildSpawned, Created, InputQueued, Parent
from viewfinder.stores import MemoryStore, Query, open_store

FRESH_TRANSCRIPT = [("user", "Fresh."), ("assistant", "ok")]


def call_named_tool(request):
    """Call the tool that a message such as `/refund` names."""
    last = request.messages[-1]
    is_command = last.role == "user" and last.text.startswith("/")
    return ToolCall("1", last.text[1:], {}) if is_command else "ok"


class SharedMemoryStore(MemoryStore):
    """Another node's view of `store`, so that a test can patch the methods of one node."""

    def __init__(self, store):
        self.__dict__.update(store.__dict__)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def create_node(request, tmp_path):
    is_postgres = request.param == "postgres"
    location = request.getfixturevalue("postgres_url") if is_postgres else tmp_path / "store.db"
    memory = MemoryStore()
    agents = []

    def create_agent(root=None, **options):
        store = SharedMemoryStore(memory) if request.param == "memory" else open_store(location)
        store.sweep_interval = 0.05
        agents.append(Agent(root, name="support", model=call_named_tool, store=store, **options))
        return agents[-1]

    yield create_agent
    for agent in agents:
        await agent.aclose(grace=0)


class Breakpoint:
    """Suspends the first call of a store's method for which `condition` is true."""

    def __init__(self, store, method_name, condition=lambda *_: True):
        self.reached = asyncio.Event()
        self.resumed = asyncio.Event()
        method = getattr(store, method_name)

        async def call_after_resume(*arguments, **options):
            if self.reached.is_set() or not condition(*arguments):
                return await method(*arguments, **options)
            self.reached.set()
            await self.resumed.wait()
            return await method(*arguments, **options)

        setattr(store, method_name, call_after_resume)


def suspend_append(agent, event_type):
    return Breakpoint(
        agent.store, "append", lambda _, events: any(event.type == event_type for event in events)
    )


async def assert_deleted(store):
    assert await store.info("c") is None
    assert await store.read("c") == []
    assert await store.find(Query(parent="c", include_deleted=True)) == []


async def append_raw_events(store, id, *event_builders):
    events = [build(seq=seq, at=time.time()) for seq, build in enumerate(event_builders, 1)]
    await store.append(ConversationInfo(id).after(events), events)


async def append_orphan(store, *, background):
    parent = Parent(conversation="c", call="1", agent="child", depth=1, background=background)
    await append_raw_events(
        store,
        "orphan",
        lambda **fields: Created(format=1, agent="support", parent=parent, **fields),
        lambda **fields: InputQueued("task", (), wakes=True, **fields),
    )


async def abandon_deletion(agent):
    """Start a deletion that fails before it removes anything."""

    async def fail_deletion(info):
        raise StoreError("The server is unreachable.")

    agent.store.delete_if_current = fail_deletion
    with pytest.raises(StoreError):
        await agent.conversation("c").delete()


@contextlib.asynccontextmanager
async def run_worker(agent):
    worker = asyncio.create_task(work(agent))
    try:
        yield
    finally:
        worker.cancel()
        await asyncio.wait([worker])


async def delegate(context: ToolContext) -> str:
    """Run a sub-agent."""
    return (await context.spawn(Agent(name="child", model=call_named_tool), "Private.")).text


async def delegate_in_background(context: ToolContext) -> str:
    """Start a sub-agent."""
    return await context.spawn_background(Agent(name="child", model=call_named_tool), "Private.")


WRITES = {
    "record": lambda chat: chat.record("upload", files=[Document(b"Private.", "text/plain")]),
    "add": lambda chat: chat.add("Private."),
    "rename": lambda chat: chat.rename("Private."),
    "set_state": lambda chat: chat.set_state("note", "Private."),
    "import_messages": lambda chat: chat.import_messages([{"role": "user", "content": "Private."}]),
}


@pytest.mark.parametrize("is_id_reused", [False, True])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_a_write_in_flight_fails(create_node, write, is_id_reused):
    deleter, writer = create_node(), create_node()
    chat = deleter.conversation("c")
    await chat.send("Hello.")
    append = Breakpoint(writer.store, "append")
    writing = asyncio.create_task(write(writer.conversation("c")))
    await append.reached.wait()
    await chat.delete()
    if is_id_reused:
        await chat.send("Fresh.")
    expected_log = await chat.log()
    append.resumed.set()
    with pytest.raises(ConversationDeletedError):
        await writing
    assert await deleter.store.read("c") == expected_log


async def test_sends_in_flight_are_aborted(create_node):
    deleter, sender = create_node(), create_node()
    await deleter.conversation("c").send("Hello.")
    append = suspend_append(sender, "input_queued")
    runs = [sender.conversation("c").send(text) for text in ("One.", "Two.")]
    await append.reached.wait()
    await deleter.conversation("c").delete()
    append.resumed.set()
    for result in await asyncio.gather(*runs):
        assert (result.status, result.reason) == ("aborted", "deleted")
    await assert_deleted(deleter.store)
    await sender.conversation("c").send("Fresh.")
    assert await get_transcript(deleter.conversation("c")) == FRESH_TRANSCRIPT


async def test_a_conversation_is_hidden_and_takes_no_input_during_its_deletion(create_node):
    deleter, other = create_node(), create_node()
    chat = other.conversation("c")
    await chat.send("Hello.")
    removal = Breakpoint(deleter.store, "delete_if_current")
    deletion = asyncio.create_task(deleter.conversation("c").delete())
    await removal.reached.wait()
    assert await other.conversations() == await chat.messages() == await chat.log() == []
    assert (await chat.send("Late.")).reason == "deleted"
    with pytest.raises(UsageError, match="no conversation"):
        await chat.fork()
    removal.resumed.set()
    await deletion
    await assert_deleted(other.store)


async def test_the_active_run_and_queued_runs_are_aborted(create_node):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def block() -> str:
        """Block until cancelled."""
        started.set()
        try:
            return await wait_forever()
        finally:
            cancelled.set()

    deleter, chat = create_node(), create_node(tools=[block]).conversation("c")
    runs = [chat.send(text) for text in ("/block", "Two.", "Three.")]
    await runs[-1].accepted()
    await started.wait()
    await deleter.conversation("c").delete()
    assert [result.reason for result in await asyncio.gather(*runs)] == ["deleted"] * 3
    await cancelled.wait()
    await assert_deleted(deleter.store)


async def test_an_answer_in_flight_does_not_run_the_tool(create_node):
    calls = []

    def refund() -> str:
        """Refund the order."""
        calls.append("refund")
        return "Refunded."

    deleter, approver = create_node(), create_node(tools=[tool(refund, requires_approval=True)])
    chat = approver.conversation("c")
    (wait,) = (await chat.send("/refund")).pending
    append = suspend_append(approver, "wait_answered")
    run = chat.answer(wait.id, approve=True)
    await append.reached.wait()
    await deleter.conversation("c").delete()
    append.resumed.set()
    with pytest.raises(UsageError):
        await run
    assert calls == []
    await assert_deleted(deleter.store)


@pytest.mark.parametrize(
    ("tool_name", "event_type", "is_parent_log"),
    [
        ("delegate", "child_spawned", True),
        ("delegate", "created", False),
        ("delegate", "replied", False),
        ("delegate", "child_reported", True),
        ("delegate", "tool_finished", True),
        ("delegate_in_background", "created", False),
        ("delegate_in_background", "child_reported", True),
    ],
)
async def test_no_step_of_a_subagent_outlives_the_deletion(
    create_node, caplog, tool_name, event_type, is_parent_log
):
    def is_step(info, events):
        has_event = any(event.type == event_type for event in events)
        return has_event and (info.id == "c") == is_parent_log

    deleter, runner = create_node(), create_node(tools=[delegate, delegate_in_background])
    append = Breakpoint(runner.store, "append", is_step)
    run = runner.conversation("c").send(f"/{tool_name}")
    await append.reached.wait()
    await deleter.conversation("c").delete()
    append.resumed.set()
    await run
    await runner.aclose()
    await assert_deleted(deleter.store)
    assert not caplog.records


async def test_a_late_dispatch_does_not_write_to_a_new_log(create_node):
    started, resumed = asyncio.Event(), asyncio.Event()

    async def save() -> None:
        """Finish when resumed."""
        started.set()
        await resumed.wait()

    chat = create_node(tools=[save]).conversation("c")
    dispatch = asyncio.create_task(chat.dispatch("save"))
    await started.wait()
    await create_node().conversation("c").delete()
    await chat.create()
    resumed.set()
    with pytest.raises(ConversationDeletedError):
        await dispatch
    assert [event.type for event in await chat.log()] == ["created"]


async def test_the_old_tree_cannot_write_to_a_new_log(create_node):
    rendered = []

    def capture_handles():
        rendered.append((use_state("note", ""), use_conversation()))

    chat = create_node(create_root(capture_handles)).conversation("c")
    await chat.send("Hello.")
    old_state, old_chat = rendered[-1]
    other = create_node().conversation("c")
    await other.delete()
    await other.create()
    old_state.set("Private.")
    with pytest.raises(ConversationDeletedError):
        await old_chat.add("Private.")
    await chat.send("Fresh.")
    assert rendered[-1][0].value == ""
    assert "Private." not in repr(await chat.log())


async def test_a_tool_can_delete_its_own_conversation(create_node):
    async def forget() -> None:
        """Delete this conversation."""
        await chat.delete()

    agent = create_node(tools=[forget])
    chat = agent.conversation("c")
    assert (await chat.send("/forget")).reason == "deleted"
    await agent.aclose()
    await assert_deleted(agent.store)


async def test_run_middleware_can_delete_its_conversation_without_waiting_for_itself():
    returned = asyncio.Event()

    class DeleteAfterRun(Middleware):
        async def run(self, chat, proceed):
            result = await proceed(chat)
            await chat.delete()
            returned.set()
            return result

    async with Agent(model=call_named_tool, middleware=[DeleteAfterRun()]) as agent:
        await agent.conversation("c").send("Hello.")
        await asyncio.wait_for(returned.wait(), 5)  # A wait for the executor would last 10 s.
        await assert_deleted(agent.store)


@pytest.mark.parametrize("is_id_reused", [False, True])
async def test_a_pinned_handle_uses_only_its_own_log(create_node, is_id_reused):
    other = create_node().conversation("c")
    chat = create_node().conversation("c").pin(await other.create())
    assert (await chat.send("Hello.")).text == "ok"
    await other.delete()
    if is_id_reused:
        await other.send("Fresh.")
    expected_log = await other.log()
    operations = [
        *WRITES.values(),
        lambda chat: chat.send("Private.").accepted(),
        lambda chat: chat.answer("wait", approve=True),
        lambda chat: chat.claim("wait", "ana"),
        lambda chat: chat.dispatch("save"),
        lambda chat: anext(chat.events()),
    ]
    for operation in operations:
        with pytest.raises(ConversationDeletedError):
            await operation(chat)
    method_names = ["create", "resume", "abort", "info", "messages", "log", "children", "snapshot"]
    for name in [*method_names, "preview", "compact", "fork", "wait_for_idle", "commands"]:
        with pytest.raises(ConversationDeletedError):
            await getattr(chat, name)()
    await chat.delete()
    assert await other.log() == expected_log


async def test_pin_rejects_a_log_that_has_not_started():
    chat = Agent(model=call_named_tool).conversation("c")
    with pytest.raises(UsageError, match="seq=0"):
        chat.pin(await chat.info())


@pytest.mark.parametrize("finisher", ["delete", "worker", "send"])
async def test_an_abandoned_deletion_is_hidden_and_then_finished(create_node, finisher):
    failing, other = create_node(tools=[delegate]), create_node()
    await failing.conversation("c").send("/delegate")
    await abandon_deletion(failing)
    await failing.aclose()
    chat = other.conversation("c")
    assert await other.conversations() == await chat.children() == await chat.messages() == []
    if finisher == "delete":
        await chat.delete()
    elif finisher == "worker":
        async with run_worker(other):
            await wait_until(lambda: is_missing(other.store, "c"))
    else:
        await chat.send("Fresh.")
        assert await get_transcript(chat) == FRESH_TRANSCRIPT
        assert await other.store.find(Query(parent="c", include_deleted=True)) == []
        return
    await assert_deleted(other.store)


async def is_missing(store, id):
    return await store.info(id) is None


@pytest.mark.parametrize("method_name", ["find", "delete_if_current"])
async def test_a_slow_deletion_keeps_a_new_log_and_its_children(create_node, method_name):
    slow, chat = create_node(), create_node(tools=[delegate]).conversation("c")
    await chat.send("Hello.")
    step = Breakpoint(slow.store, method_name)
    deletion = asyncio.create_task(slow.conversation("c").delete())
    await step.reached.wait()
    await chat.delete()
    await chat.send("/delegate")
    expected = (await chat.log(), await chat.children())
    step.resumed.set()
    await deletion
    assert (await chat.log(), await chat.children()) == expected


async def test_a_log_without_created_is_deleted_with_its_children(create_node):
    agent = create_node()
    await append_raw_events(
        agent.store,
        "c",
        lambda **fields: ChildSpawned(call="1", conversation="orphan", agent="child", **fields),
    )
    await append_orphan(agent.store, background=False)
    await agent.conversation("c").delete()
    await assert_deleted(agent.store)
    assert (await agent.conversation("c").send("Fresh.")).text == "ok"


async def test_deleting_a_missing_log_deletes_its_orphans(create_node):
    agent = create_node()
    await append_orphan(agent.store, background=False)
    await agent.conversation("c").delete()
    await assert_deleted(agent.store)


@pytest.mark.parametrize("background", [False, True])
async def test_a_worker_deletes_an_orphan(create_node, background):
    agent = create_node()
    await append_orphan(agent.store, background=background)
    async with run_worker(agent):
        await wait_until(lambda: is_missing(agent.store, "orphan"))


async def test_a_store_whose_delete_takes_only_an_id_is_supported():
    class CustomStore(MemoryStore):
        async def delete(self, id):
            await super().delete(id)

    agent = Agent(model=call_named_tool, store=CustomStore())
    await agent.conversation("c").send("Hello.")
    await agent.conversation("c").delete()
    await assert_deleted(agent.store)
