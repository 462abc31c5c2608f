"""The in-memory store."""

import heapq
import threading
import time
from collections.abc import Collection, Sequence

from viewfinder.records.errors import ConflictError
from viewfinder.records.events import LogEvent, Pending
from viewfinder.records.ids import matches_tenant, normalize_count, normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.stores.base import Store
from viewfinder.stores.index import to_key
from viewfinder.stores.queries import Query, WaitQuery


class MemoryStore(Store):
    """The default store. It keeps every log in memory until the process exits."""

    durable = False

    def __init__(self) -> None:
        super().__init__()
        self._logs: dict[str, list[LogEvent]] = {}
        self._index: dict[str, ConversationInfo] = {}
        self._lock = threading.Lock()

    async def append(self, info: ConversationInfo, events: Sequence[LogEvent]) -> None:
        with self._lock:
            stored = self._index.get(info.id)
            head = stored.seq if stored else 0
            if head != events[0].seq - 1 or (stored and stored.created_at != info.created_at):
                raise ConflictError(info.id)
            self._logs.setdefault(info.id, []).extend(events)
            self._index[info.id] = info
        self.notify(info.id, info.seq)

    async def read(self, id: str, after: int = 0) -> list[LogEvent]:
        return self._logs.get(normalize_id(id, "id="), [])[normalize_count(after, "after=") :]

    async def info(self, id: str) -> ConversationInfo | None:
        return self._index.get(normalize_id(id, "id="))

    async def find(self, query: Query) -> list[ConversationInfo]:
        matches = (info for info in list(self._index.values()) if _matches_query(info, query))
        return heapq.nlargest(
            query.limit, matches, key=lambda info: _to_sort_key(info.updated_at, info.id)
        )

    async def find_waits(self, query: WaitQuery) -> list[Pending]:
        return query.select_page(info for info in list(self._index.values()) if info.pending)

    async def delete(self, id: str, *, created_at: float | None = None) -> None:
        id = normalize_id(id, "id=")
        with self._lock:
            stored = self._index.get(id)
            if stored is None or created_at not in (None, stored.created_at):
                return
            self._logs.pop(id, None)
            self._index.pop(id, None)
        self.notify(id, 0)

    async def is_held(self, id: str) -> bool:
        info = await self.info(id)
        return info is not None and info.holder in self._leases

    async def due(self, agents: Collection[str]) -> list[ConversationInfo]:
        now = time.time()
        return [
            info
            for info in list(self._index.values())
            if info.status == "running" or (info.pending and _has_expired_wait(info, now))
            if info.agent in agents and info.holder not in self._leases
        ]


def _to_sort_key(updated_at: float, id: str) -> tuple[float, str]:
    """Break ties as the SQL stores do."""
    return updated_at, to_key(id)


def _has_expired_wait(info: ConversationInfo, now: float) -> bool:
    deadline = info.deadline
    return deadline is not None and deadline < now


def _matches_query(info: ConversationInfo, query: Query) -> bool:
    parent_id = info.parent.conversation if info.parent else None
    return (
        parent_id == query.parent
        and (query.include_deleted or not info.is_deleted)
        and (query.agents is None or info.agent in query.agents)
        and query.owner in (None, info.owner)
        and matches_tenant(query.tenant, info.tenant)
        and query.status in (None, info.status)
        and (bool(info.pending) or not query.pending)
        and (
            query.before is None
            or _to_sort_key(info.updated_at, info.id) < _to_sort_key(*query.before)
        )
    )
