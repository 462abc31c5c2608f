import pytest

from tests.stores.custom import TenantUnawareStore
from tests.waiting import wait_until
from viewfinder import StoreError
from viewfinder.events import ToolStarted
from viewfinder.stores import MemoryStore, open_store
from viewfinder.testing.stores import StoreConformance, append_events, build_created_event


class TestMemoryStore(StoreConformance):
    def setup_method(self):
        self.memory_store = MemoryStore()

    def connect(self):
        return self.memory_store


class TestTenantUnawareStore(TestMemoryStore):
    def setup_method(self):
        self.memory_store = TenantUnawareStore()


class TestDurableStores(StoreConformance):
    @pytest.fixture(autouse=True)
    def empty_store_location(self, store_location):
        self.location = store_location

    def connect(self):
        return open_store(self.location)

    async def test_store_methods_take_an_integer_id(self, store):
        for candidate in (store, MemoryStore()):
            info = await append_events(candidate, "42", build_created_event())
            notifications = []
            cancel_subscription = candidate.watch(42, notifications.append)
            assert await candidate.info(42) == info
            assert await candidate.read(42, -1) == await candidate.read("42")
            await candidate.delete(42)
            await wait_until(lambda notifications=notifications: 0 in notifications)
            cancel_subscription()
            assert await candidate.info("42") is None

    @pytest.mark.parametrize(("value", "cause"), [(7, r"\$.permit"), ("\ud800", "surrogates")])
    async def test_an_undecodable_event_is_rejected(self, store, value, cause):
        await append_events(store, "c", build_created_event())
        with pytest.raises(StoreError, match=f"'tool_started' cannot be stored.*{cause}"):
            await append_events(store, "c", ToolStarted("call", "tool", permit=value))
        assert len(await store.read("c")) == 1
