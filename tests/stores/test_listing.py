"""Listings and scans of more conversations than fit a page."""

import asyncio

import pytest

from tests.stores.custom import TenantUnawareStore
from viewfinder import Agent, ConversationInfo, Pending
from viewfinder.events import Renamed, WaitOpened
from viewfinder.stores import MemoryStore, Query, copy_store, open_store
from viewfinder.testing.stores import append_events, build_created_event

WAIT_COUNT = 1100


async def open_waits(store):
    async def open_wait(index):
        wait = Pending("w", str(index), "call", "tool", role="staff" if index % 100 else "admin")
        await append_events(
            store, str(index), build_created_event(), WaitOpened(wait), at=index + 1
        )

    await asyncio.gather(*map(open_wait, range(WAIT_COUNT)))


class BusyStore(TenantUnawareStore):
    """After each of its first pages, one of the oldest conversations is updated."""

    update_count = 0

    async def find(self, query):
        page = await super().find(query)
        if page and self.update_count < 3:
            await append_events(self, str(self.update_count), Renamed("Updated"))
            self.update_count += 1
        return page


async def assert_all_waits_are_listed(store):
    await open_waits(store)
    agent = Agent(store=store)
    assert [wait.opened_at for wait in await agent.pending()] == [*range(1, WAIT_COUNT + 1)]
    page = await agent.pending(role="admin", limit=3)
    assert [wait.conversation for wait in page] == ["0", "100", "200"]


async def test_a_durable_store_lists_every_wait(store_location):
    async with open_store(store_location) as store:
        await assert_all_waits_are_listed(store)


@pytest.mark.parametrize("store_type", [MemoryStore, BusyStore])
async def test_a_store_without_a_wait_index_lists_every_wait(store_type):
    await assert_all_waits_are_listed(store_type())


async def test_a_copy_includes_conversations_that_change_meanwhile():
    source, target = BusyStore(), MemoryStore()
    await open_waits(source)
    await copy_store(source, target)
    assert len(await target.find(Query(limit=2 * WAIT_COUNT))) == WAIT_COUNT


async def test_a_format_1_entry_of_a_custom_store_gets_its_waits_owner_and_time():
    store = TenantUnawareStore()
    wait = Pending("w", "c", "call", "tool")
    events = [build_created_event(owner="ana", seq=1, at=1), WaitOpened(wait, seq=2, at=2)]
    await store.append(ConversationInfo("c", "agent", "ana", pending=(wait,), seq=2), events)
    (listed,) = await Agent(store=store).pending()
    assert (listed.owner, listed.opened_at) == ("ana", 2)
