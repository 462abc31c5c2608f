from msgspec.structs import replace

from viewfinder import ALL_TENANTS
from viewfinder.stores import MemoryStore, Store


class TenantUnawareStore(MemoryStore):
    """A custom store that was written before `Query.tenant` and `find_waits` existed."""

    find_waits = Store.find_waits

    async def find(self, query):
        return await super().find(replace(query, tenant=ALL_TENANTS))
