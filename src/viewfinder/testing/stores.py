"""The conformance tests that every store passes. To run them on a custom store:

    class TestMyStore(StoreConformance):
        def connect(self) -> Store:
            return MyStore(self.url)

They need pytest and pytest-asyncio.
"""

import asyncio
import inspect
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import pytest
import pytest_asyncio
from msgspec.structs import replace

from viewfinder import (
    Agent,
    Answer,
    Blob,
    ConflictError,
    ConversationInfo,
    Media,
    Pending,
    tool,
    work,
)
from viewfinder.events import (
    FORMAT,
    Created,
    LogEvent,
    Parent,
    Recorded,
    Renamed,
    RunPaused,
    Taken,
    WaitAnswered,
    WaitClaimed,
    WaitOpened,
)
from viewfinder.stores import Broadcast, Query, Store, assign_tenants, find_conversations
from viewfinder.testing.scripted import ScriptedModel, call

_SPECIAL_CHARACTERS = "nul \0 quote ' \" slash \\ %s ? é 😀 \uffff"
_LONG_TEXT = "".join(map(chr, range(0x4E00, 0x5E00)))
_POLL_INTERVAL = 0.02
_POLL_TIMEOUT = 30


async def append_events(
    store: Store, id: str, *events: LogEvent, at: float = 0
) -> ConversationInfo:
    """Number `events` and append them to the log of conversation `id` in `store`.

    Args:
        store: The store to append to.
        id: The conversation's id.
        *events: The events. Their `seq` and `at` are replaced.
        at: The Unix time to give them. The default is the current time.

    Returns:
        The conversation's new index entry.
    """
    info = await store.info(id) or ConversationInfo(id)
    batch = _number_events(info, events, at)
    new_info = info.after(batch)
    await store.append(new_info, batch)
    return new_info


def build_created_event(agent: str = "agent", **fields: Any) -> Created:
    """Return the first event of a log of the agent named `agent`, with any other `fields`."""
    return Created(FORMAT, agent, **fields)


async def _wait_until(condition: Callable[[], object]) -> None:
    """Poll `condition`, which may be async, until its result is truthy."""
    async with asyncio.timeout(_POLL_TIMEOUT):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return
            await asyncio.sleep(_POLL_INTERVAL)


def _number_events(
    info: ConversationInfo, events: Iterable[LogEvent], at: float = 0
) -> list[LogEvent]:
    return [
        replace(event, seq=seq, at=at or time.time())
        for seq, event in enumerate(events, info.seq + 1)
    ]


def _build_wait_events(deadline: float | None = None) -> list[LogEvent]:
    return [WaitOpened(Pending("w", "c", "call", "tool", deadline=deadline)), RunPaused()]


def _build_wait_event(conversation: str, id: str, role: str | None = None) -> WaitOpened:
    return WaitOpened(Pending(id, conversation, "call", "tool", role=role))


def _build_upload_event(data: bytes) -> Recorded:
    return Recorded("upload", files=(Media("document", "application/pdf", Blob(data)),))


def _get_uploaded_data(event: LogEvent) -> bytes:
    assert isinstance(event, Recorded)
    blob = event.files[0].blob
    assert blob is not None
    return blob.data


async def _find_ids(store: Store, **filters: Any) -> list[str]:
    return [info.id for info in await store.find(Query(**filters))]


@pytest.mark.asyncio
class StoreConformance:
    """Subclass this under a name that starts with `Test`, and define `connect`."""

    def connect(self) -> Store:
        """Return the store as another process would open it. Each test needs it to start empty."""
        raise NotImplementedError

    @pytest_asyncio.fixture
    async def store(self) -> AsyncIterator[Store]:
        """The store under test."""
        async with self.connect() as store:
            yield store

    @pytest_asyncio.fixture
    async def peer_store(self) -> AsyncIterator[Store]:
        """A second connection to the same data, which represents another process."""
        async with self.connect() as store:
            yield store

    async def test_an_unknown_conversation_is_empty(self, store: Store) -> None:
        assert await store.read("none") == []
        assert await store.info("none") is None
        assert not await store.is_held("none")
        await store.delete("none")

    async def test_a_log_is_read_from_any_cursor(self, store: Store, peer_store: Store) -> None:
        await append_events(store, "c", build_created_event(), Renamed("one"), at=1.5)
        info = await append_events(store, "c", Renamed("two"), at=2.25)
        log = await peer_store.read("c")
        assert log[1:] == [Renamed("one", seq=2, at=1.5), Renamed("two", seq=3, at=2.25)]
        assert await peer_store.read("c", 2) == log[2:]
        assert await peer_store.read("c", 3) == []
        assert await peer_store.read("c", 10**30) == []
        assert await peer_store.info("c") == info

    @pytest.mark.parametrize("head", [0, 1, 3])
    async def test_an_append_must_follow_the_last_event(self, store: Store, head: int) -> None:
        info = await append_events(store, "c", build_created_event(), Renamed("kept"))
        events: list[LogEvent] = [Renamed("lost"), *map(_build_upload_event, [b"x", b"y"])]
        batch = _number_events(replace(info, seq=head), events)
        with pytest.raises(ConflictError):
            await store.append(info.after(batch), batch)
        assert await store.info("c") == info
        assert len(await store.read("c")) == 2

    async def test_an_append_to_a_deleted_log_conflicts(self, store: Store) -> None:
        stale_info = await append_events(store, "c", build_created_event(), at=1)
        batch = _number_events(stale_info, [Renamed("stale")])
        await store.delete("c")
        with pytest.raises(ConflictError):
            await store.append(stale_info.after(batch), batch)
        await append_events(store, "c", build_created_event(), at=2)
        with pytest.raises(ConflictError):
            await store.append(stale_info.after(batch), batch)

    async def test_exactly_one_concurrent_append_succeeds(
        self, store: Store, peer_store: Store
    ) -> None:
        async def try_append(writer: Store, info: ConversationInfo, name: str) -> list[LogEvent]:
            event = Renamed(name) if info.seq else build_created_event(name)
            batch = _number_events(info, [event])
            try:
                await writer.append(info.after(batch), batch)
            except ConflictError:
                return []
            return batch

        async def check_concurrent_appends(id: str) -> None:
            writers = [store, peer_store] * 2
            for _ in range(3):
                info = await store.info(id) or ConversationInfo(id)
                batches = await asyncio.gather(
                    *(try_append(writer, info, str(index)) for index, writer in enumerate(writers))
                )
                committed = [event for batch in batches for event in batch]
                assert len(committed) == 1
                assert await store.read(id, info.seq) == committed

        await asyncio.gather(*(check_concurrent_appends(f"c{index}") for index in range(20)))

    @pytest.mark.parametrize(
        "text", [_SPECIAL_CHARACTERS, "#", _LONG_TEXT], ids=["special", "short", "long"]
    )
    async def test_any_text_round_trips(self, store: Store, peer_store: Store, text: str) -> None:
        id = text.replace("\0", "")[:512]
        await append_events(store, "similar", build_created_event(text, owner=text + "\0"))
        created = build_created_event(text, owner=text, props={text: text})
        info = await append_events(store, id, created, Renamed(text))
        parent = Parent(id, "call", "scout")
        await append_events(store, "child", build_created_event(text, parent=parent))
        assert await peer_store.find(Query(agents=[text], owner=text)) == [info]
        assert await _find_ids(peer_store, parent=id) == ["child"]
        assert ConversationInfo(id).after(await peer_store.read(id)) == info

    async def test_files_belong_to_their_conversation(
        self, store: Store, peer_store: Store
    ) -> None:
        data = bytes(range(256)) * 4096
        upload = _build_upload_event(data)
        for id in ("a", "b"):
            await append_events(store, id, build_created_event(), upload, _build_upload_event(b""))
            await append_events(store, id, upload)
        await store.delete("a")
        uploads = await peer_store.read("b", 1)
        assert [_get_uploaded_data(event) for event in uploads] == [data, b"", data]
        assert await peer_store.read("a") == []
        assert await _find_ids(peer_store) == ["b"]

    async def test_find_applies_each_filter(self, store: Store) -> None:
        logs: dict[str, list[LogEvent]] = {
            "idle": [build_created_event("a", owner="ann")],
            "running": [build_created_event("b", owner="bob"), Taken(None, 1)],
            "waiting": [build_created_event("a", owner=""), *_build_wait_events()],
            "child": [build_created_event("a", parent=Parent("idle", "call", "scout"))],
        }
        for timestamp, (id, events) in enumerate(logs.items(), 1):
            await append_events(store, id, *events, at=timestamp)
        assert await _find_ids(store) == ["waiting", "running", "idle"]
        assert await _find_ids(store, agents=["a"]) == ["waiting", "idle"]
        assert await _find_ids(store, agents=["a", "b"], limit=2) == ["waiting", "running"]
        assert await _find_ids(store, agents=[]) == []
        assert await _find_ids(store, limit=0) == []
        assert await _find_ids(store, owner="bob") == ["running"]
        assert await _find_ids(store, owner="") == ["waiting"]
        assert await _find_ids(store, pending=True) == ["waiting"]
        assert await _find_ids(store, agents=["a"], owner="bob") == []
        assert await _find_ids(store, parent="idle") == ["child"]
        for status in ("idle", "running", "waiting"):
            assert await _find_ids(store, status=status) == [status]

    async def test_pagination_is_complete_when_timestamps_are_equal(self, store: Store) -> None:
        ids = [f"{prefix}{index}" for prefix in ("a", "B", "é") for index in range(7)]
        for index, id in enumerate(ids):
            timestamp = 1_800_000_000.123456 + index % 2
            await append_events(store, id, build_created_event(), at=timestamp)
        listed: list[ConversationInfo] = []
        cursor = None
        while page := await store.find(Query(before=cursor, limit=4)):
            listed += page
            cursor = (page[-1].updated_at, page[-1].id)
        assert sorted(info.id for info in listed) == sorted(ids)
        assert listed == sorted(listed, key=lambda info: -info.updated_at)

    async def test_conversations_are_listed_by_tenant(self, store: Store) -> None:
        tenants = [None, "", "#", "north", _SPECIAL_CHARACTERS, _LONG_TEXT]
        for index, tenant in enumerate(tenants * 2):
            created = build_created_event(owner="ann", tenant=tenant)
            await append_events(store, str(index), created, at=index + 1)
        for index, tenant in enumerate(tenants):
            expected_ids = [str(index + len(tenants)), str(index)]
            for query in (Query(tenant=tenant, limit=2), Query(tenant=tenant, owner="ann")):
                assert [info.id for info in await find_conversations(store, query)] == expected_ids
        assert len(await find_conversations(store, Query())) == 2 * len(tenants)

    @pytest.mark.parametrize("key", [42, 0, uuid.UUID(int=7)], ids=["int", "zero", "uuid"])
    async def test_an_integer_or_uuid_equals_its_text(self, store: Store, key: Any) -> None:
        agent = Agent(store=store)
        chat = agent.conversation(key, owner=key, tenant=key)
        await chat.create()
        text = str(key)
        info = await append_events(store, text, _build_wait_event(text, "w", role=text))
        parent = Parent(text, "call", "scout")
        await append_events(store, "child", build_created_event(parent=parent))
        assert (info.owner, info.tenant) == (text, text)
        assert await agent.conversations(owner=key, tenant=key) == [info]
        assert await agent.pending(owner=key, tenant=key, role=key) == list(info.pending)
        assert await _find_ids(store, owner=key) == [text]
        assert await _find_ids(store, parent=key) == ["child"]
        assert await _find_ids(store, before=(info.updated_at, key)) == []

    async def test_cursors_and_limits_are_clamped(self, store: Store) -> None:
        agent = Agent(store=store)
        info = await append_events(store, "c", build_created_event(), _build_wait_event("c", "w"))
        chat = agent.conversation("c")
        for after in (-1, -(10**30)):
            assert await chat.log(after) == await chat.log()
        for limit in (0, -1):
            assert await agent.conversations(limit=limit) == []
            assert await agent.pending(limit=limit) == []
        assert await agent.conversations(limit=10**30) == [info]
        assert await agent.pending(limit=10**30) == list(info.pending)
        assert await _find_ids(store, agents="agent", parent="", status="") == ["c"]
        assert await _find_ids(store, agents="an agent") == []

    async def test_waits_are_filtered_and_listed_oldest_first(self, store: Store) -> None:
        created_events = {
            "a": build_created_event(owner="ann", tenant="north"),
            "b": build_created_event(owner="ann"),
            "child": build_created_event(tenant="north", parent=Parent("a", "call", "scout")),
            "other agent": build_created_event("another", tenant="north"),
        }
        for timestamp, (id, created) in enumerate(created_events.items(), 1):
            await append_events(store, id, created, _build_wait_event(id, id, "é"), at=timestamp)
        await append_events(store, "a", _build_wait_event("a", "a2"), at=9)
        agent = Agent(store=store)

        async def list_wait_ids(**filters: Any) -> list[str]:
            return [wait.id for wait in await agent.pending(**filters)]

        assert [(wait.owner, wait.tenant, wait.opened_at) for wait in await agent.pending()] == [
            ("ann", "north", 1),
            ("ann", None, 2),
            ("ann", "north", 9),
        ]
        assert await list_wait_ids(role="é") == ["a", "b"]
        assert await list_wait_ids(tenant="north") == ["a", "a2"]
        assert await list_wait_ids(tenant="north", role="é") == ["a"]
        assert await list_wait_ids(tenant=None, owner="ann") == ["b"]
        assert await list_wait_ids(owner="bob") == []
        await append_events(store, "a", WaitAnswered("a", Answer()))
        await store.delete("b")
        assert await list_wait_ids() == ["a2"]

    async def test_a_wait_cursor_is_stable_while_waits_close(self, store: Store) -> None:
        agent = Agent(store=store)
        for id in ("a", "B", "é"):
            waits = [_build_wait_event(id, str(index)) for index in range(5)]
            await append_events(store, id, build_created_event(), *waits, at=1_800_000_000.123456)
        expected_waits = await agent.pending()
        listed: list[Pending] = []
        while page := await agent.pending(limit=4, after=listed[-1] if listed else None):
            listed += page
            await append_events(store, page[-1].conversation, WaitAnswered(page[-1].id, Answer()))
        assert len(listed) == 15
        assert listed == expected_waits == sorted(listed, key=lambda wait: wait.cursor)

    async def test_an_assigned_tenant_is_indexed(self, store: Store, peer_store: Store) -> None:
        created = build_created_event(props={"shop": "north"})
        await append_events(store, "c", created, _build_wait_event("c", "w"), at=1)
        await assign_tenants(store, "shop")
        agent = Agent(store=peer_store)
        (info,) = await agent.conversations(tenant="north")
        assert (info.updated_at, info.pending[0].tenant) == (1, "north")
        assert ConversationInfo("c").after(await peer_store.read("c")) == info
        assert await agent.pending(tenant="north") == list(info.pending)
        assert await agent.conversations(tenant=None) == []
        assert await agent.pending(tenant=None) == []

    async def test_a_lease_is_active_until_released(self, store: Store, peer_store: Store) -> None:
        lease_id = store.lease()
        info = await append_events(store, "c", build_created_event(), Taken(lease_id, 1))
        for observer in (store, peer_store):
            assert await observer.is_held("c")
            assert await observer.due(["agent"]) == []
        store.release(lease_id)
        assert not await store.is_held("c")
        await _wait_until(lambda: peer_store.due(["agent"]))
        assert await peer_store.due(["agent"]) == [info]
        assert not await peer_store.is_held("c")

    async def test_due_lists_unleased_runs_and_expired_waits(self, store: Store) -> None:
        created = build_created_event()
        await append_events(store, "idle", created)
        await append_events(store, "unleased", created, Taken(None, 1))
        await append_events(store, "orphan", created, Taken("an unknown lease", 1))
        await append_events(store, "other agent", build_created_event("another"), Taken(None, 1))
        await append_events(store, "expired", created, *_build_wait_events(time.time() - 1))
        await append_events(store, "unexpired", created, *_build_wait_events(time.time() + 1000))
        await append_events(store, "no deadline", created, *_build_wait_events())
        due_ids = sorted(info.id for info in await store.due(["agent"]))
        assert due_ids == ["expired", "orphan", "unleased"]

    @pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
    async def test_watchers_are_notified_of_changes(
        self, store: Store, peer_store: Store, is_remote: bool
    ) -> None:
        writer = peer_store if is_remote else store
        notifications: list[int | Broadcast] = []
        notifications_after_cancel: list[int | Broadcast] = []
        cancel_subscription = store.watch("c", notifications.append)
        cancel_second_subscription = store.watch("c", notifications_after_cancel.append)
        cancel_second_subscription()
        await append_events(writer, "c", build_created_event(), Renamed("title"))
        await _wait_until(lambda: notifications[-1:] == [2])
        await writer.delete("c")
        await _wait_until(lambda: notifications[-1] == 0)
        cancel_subscription()
        assert not notifications_after_cancel

    async def test_a_store_serves_several_event_loops(self, store: Store) -> None:
        def append_on_new_loop(id: str) -> None:
            asyncio.run(append_events(store, id, build_created_event()))

        notifications: list[int | Broadcast] = []
        cancel_subscription = store.watch("c3", notifications.append)
        await asyncio.gather(
            *(asyncio.to_thread(append_on_new_loop, f"c{index}") for index in range(4))
        )
        await _wait_until(lambda: 1 in notifications)
        cancel_subscription()
        assert len(await _find_ids(store)) == 4

    async def test_a_store_is_usable_after_aclose(self, store: Store, peer_store: Store) -> None:
        await append_events(store, "c", build_created_event())
        await store.aclose()
        lease_id = store.lease()
        await append_events(store, "c", Taken(lease_id, 1))
        await store.aclose()
        assert await peer_store.is_held("c")
        store.release(lease_id)

    async def test_a_worker_expires_a_wait_that_another_process_opened(
        self, store: Store, peer_store: Store
    ) -> None:
        @tool(requires_approval=True)
        def refund_order() -> str:
            raise AssertionError("The tool ran without an approval.")

        model = ScriptedModel(call("refund_order"))
        async with Agent(model=model, tools=[refund_order], store=store) as agent:
            result = await agent.conversation("c").send("Refund it.")
        await append_events(store, "c", WaitClaimed(result.pending[0].id, "tab", time.time() + 0.2))
        peer_model = ScriptedModel("Too late.")
        async with Agent(model=peer_model, tools=[refund_order], store=peer_store) as peer_agent:
            worker = asyncio.create_task(work(peer_agent))
            await _wait_until(lambda: _find_ids(store, status="idle"))
            worker.cancel()
            await asyncio.wait([worker])
            messages = await peer_agent.conversation("c").messages()
            assert messages[-1].text == "Too late."
