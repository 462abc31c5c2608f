import asyncio

import pytest

from viewfinder import Agent, Blob, Media, StoreError, tool
from viewfinder.events import Parent, Recorded, Renamed
from viewfinder.stores import Copied, SQLiteStore, copy_store, open_store
from viewfinder.testing import ScriptedModel, call
from viewfinder.testing.stores import append_events, build_created_event


@pytest.fixture
async def source_store(tmp_path):
    async with SQLiteStore(tmp_path / "source.db") as store:
        yield store


@pytest.fixture
async def target_store(store_location):
    async with open_store(store_location) as store:
        yield store


async def create_child(store, id, parent_id, *events):
    created = build_created_event(parent=Parent(parent_id, "call", "scout"))
    await append_events(store, id, created, *events)


async def test_a_copy_is_complete_and_a_repeat_is_incremental(source_store, target_store):
    upload = Recorded("upload", files=(Media("image", "image/png", Blob(b"\0\xff")),))
    await asyncio.gather(
        *(
            append_events(source_store, f"c{index}", build_created_event(f"agent{index % 3}"))
            for index in range(100)
        )
    )
    await create_child(source_store, "child", "c7")
    await create_child(source_store, "grandchild", "child", upload)
    totals = await copy_store(source_store, target_store)
    assert totals == Copied(conversations=102, events=103, skipped=0)

    await append_events(source_store, "grandchild", upload)
    await append_events(target_store, "c1", Renamed("used after the move"))
    totals = await copy_store(source_store, target_store)
    assert totals == Copied(conversations=1, events=1, skipped=101)
    for id in ("c0", "c99", "child", "grandchild"):
        assert await target_store.read(id) == await source_store.read(id)
        assert await target_store.info(id) == await source_store.info(id)
    assert (await target_store.read("grandchild"))[-1].files[0].blob.data == b"\0\xff"
    assert (await target_store.info("c1")).title == "used after the move"


async def test_a_copied_approval_can_be_answered(source_store, target_store):
    @tool(requires_approval=True)
    def refund_order() -> str:
        return "refunded"

    model = ScriptedModel(call("refund_order"), "Done.")
    async with Agent(model=model, tools=[refund_order], store=source_store) as agent:
        (wait,) = (await agent.conversation("c").send("Go.")).pending
    await copy_store(source_store, target_store)
    async with Agent(model=model, tools=[refund_order], store=target_store) as agent:
        assert (await agent.conversation("c").answer(wait.id, approve=True)).text == "Done."


async def test_a_diverged_log_is_not_overwritten(source_store, target_store):
    await append_events(source_store, "c", build_created_event())
    await copy_store(source_store, target_store)
    await append_events(source_store, "c", Renamed("source"), Renamed("source again"))
    await append_events(target_store, "c", Renamed("target"))
    with pytest.raises(StoreError, match="different conversation with the id 'c'"):
        await copy_store(source_store, target_store)
    assert (await target_store.info("c")).title == "target"


async def test_a_missing_source_file_is_not_created(source_store, target_store):
    with pytest.raises(StoreError, match="no store at"):
        await copy_store(source_store, target_store)
    assert not source_store.path.exists()
