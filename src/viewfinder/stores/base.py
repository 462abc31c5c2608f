"""The `Store` interface: conversation logs, their index, leases and change notifications."""

import asyncio
import inspect
import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import ClassVar, NamedTuple, Self

from msgspec.structs import replace

from viewfinder.event_loops import call_on_loop
from viewfinder.records.content import Record
from viewfinder.records.errors import StoreError
from viewfinder.records.events import LogEvent, Pending
from viewfinder.records.ids import matches_tenant, normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.records.live import LiveEvent
from viewfinder.stores.queries import Query, WaitQuery
from viewfinder.stores.scheduling import Advance, RunGroup, poll_due_conversations


class Broadcast(Record, frozen=True):
    """Live `events` that another process emitted while its copy of the log ended at `seq`."""

    seq: int
    events: Sequence[LiveEvent]


type Watcher = Callable[[int | Broadcast], None]
"""Receives the log's last `seq` (0 once it is deleted), or another process's live events."""


_SCAN_PAGE_SIZE = 500


class _Subscription(NamedTuple):
    loop: asyncio.AbstractEventLoop
    watcher: Watcher


class Store(ABC):
    """Append-only logs, one for each conversation.

    A store has one rule, compare-and-append: it rejects an append that does not follow the log's
    last event, so a writer must have read every earlier event. That fences a process whose run was
    taken over, and deduplicates repeated input ids. A store may be used from several event loops.

    Attributes:
        durable: Whether logs outlive the process.
        sweep_interval: Seconds between a worker's calls to `due`.
    """

    durable: ClassVar[bool] = True
    sweep_interval: float = 1.0

    def __init__(self) -> None:
        # The tuples are replaced, never mutated, so that `notify` needs no lock.
        self._subscriptions: dict[str, tuple[_Subscription, ...]] = {}
        self._subscriptions_lock = threading.RLock()
        self._leases: set[str] = set()

    @abstractmethod
    async def append(self, info: ConversationInfo, events: Sequence[LogEvent]) -> None:
        """Append `events` atomically and durably, and set the log's index entry to `info`.

        Raises:
            ConflictError: The log does not end at `events[0].seq - 1`, or it exists and was not
                created at `info.created_at`.
        """

    @abstractmethod
    async def read(self, id: str, after: int = 0) -> list[LogEvent]:
        """Return the events of conversation `id` with `seq > after`, or [] if `id` is unknown."""

    @abstractmethod
    async def info(self, id: str) -> ConversationInfo | None:
        """Return the index entry of conversation `id`, or None if `id` is unknown."""

    @abstractmethod
    async def find(self, query: Query) -> list[ConversationInfo]:
        """Return one page of the index entries that match `query`."""

    @abstractmethod
    async def delete(self, id: str, *, created_at: float | None = None) -> None:
        """Delete the log and files of conversation `id`. The caller deletes its children.

        Args:
            id: The conversation's id.
            created_at: If given, a log that was created at another time is kept.
        """

    @abstractmethod
    async def is_held(self, id: str) -> bool:
        """Return whether the `holder` of conversation `id` is an active lease of a live process."""

    @abstractmethod
    async def due(self, agents: Collection[str]) -> list[ConversationInfo]:
        """Return the unleased conversations of `agents` that are running or have expired waits."""

    async def delete_if_current(self, info: ConversationInfo) -> None:
        """Delete the log of `info`, but not a later log with the same id.

        This is atomic, unless a subclass's `delete` has no `created_at` parameter.
        """
        if "created_at" in inspect.signature(self.delete).parameters:
            await self.delete(info.id, created_at=info.created_at)
        elif (await self.info(info.id) or info).created_at == info.created_at:
            await self.delete(info.id)

    async def find_waits(self, query: WaitQuery) -> list[Pending]:
        """Return one page of the open waits that match `query`.

        The default reads every conversation that has a wait. Override it to use an index.
        """
        scan = Query(agents=[query.agent], owner=query.owner, tenant=query.tenant, pending=True)
        return query.select_page(
            [await self._complete_waits(info) async for info in scan_conversations(self, scan)]
        )

    async def _complete_waits(self, info: ConversationInfo) -> ConversationInfo:
        """Rebuild an entry that format 1 wrote, whose waits have no owner or opening time."""
        if all(wait.opened_at for wait in info.pending):
            return info
        return ConversationInfo(info.id).after(await self.read(info.id))

    async def aclose(self) -> None:  # noqa: B027
        """Close connections, unless a run still needs them. The store reconnects on next use."""

    def lease(self) -> str:
        """Return a new lease id, to log as a run's `holder`. It is active until `release`."""
        lease_id = os.urandom(6).hex()
        self._leases.add(lease_id)
        return lease_id

    def release(self, lease_id: str) -> None:
        """End the lease `lease_id`, so that another process may take over its conversation."""
        self._leases.discard(lease_id)

    def watch(self, id: str, watcher: Watcher) -> Callable[[], None]:
        """Call `watcher` on the running event loop whenever conversation `id` changes.

        Returns:
            A function that cancels the subscription.
        """
        id = normalize_id(id, "id=")
        subscription = _Subscription(asyncio.get_running_loop(), watcher)
        with self._subscriptions_lock:
            self._subscriptions[id] = (*self._subscriptions.get(id, ()), subscription)

        def cancel_subscription() -> None:
            with self._subscriptions_lock:
                current = self._subscriptions.get(id, ())
                remaining = tuple(other for other in current if other is not subscription)
                if remaining:
                    self._subscriptions[id] = remaining
                else:
                    self._subscriptions.pop(id, None)

        return cancel_subscription

    def notify(self, id: str, notification: int | Broadcast) -> None:
        """Pass `notification` to this process's watchers of conversation `id`, from any thread.

        A subclass calls this with the log's last `seq` whenever any process changes the log.
        """
        for loop, watcher in self._subscriptions.get(id, ()):
            call_on_loop(loop, watcher, notification)

    def broadcast(self, id: str, seq: int, event: LiveEvent) -> None:  # noqa: B027
        """Send `event` to other processes' watchers, if the store supports it. Never blocks.

        Args:
            id: The conversation's id.
            seq: The log's last `seq` when the event was emitted.
            event: The live event.
        """

    async def dispatch(self, info: ConversationInfo) -> bool:
        """Ask a worker to run the conversation `info`.

        Returns:
            False if no worker is available, in which case the caller runs it.
        """
        return False

    async def work(self, agents: Collection[str], advance: Advance) -> None:
        """Call `advance` for each conversation of `agents` that becomes due, until cancelled."""
        async with RunGroup(advance, self.sweep_interval) as runs:
            async for due in poll_due_conversations(self.due, agents, self.sweep_interval):
                for info in due:
                    runs.start_run(info.agent, info.id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def scan_conversations(store: Store, query: Query) -> AsyncIterator[ConversationInfo]:
    """Yield each conversation that matches `query` once. `query.limit` is ignored.

    An update moves a conversation to a page that has been read. So the newest entries are read
    again, until a single page covers all that changed during the previous pass.
    """
    query = replace(query, limit=_SCAN_PAGE_SIZE)
    seen_ids: set[str] = set()
    scanned_until = -math.inf
    while first_page := await store.find(query):
        page = first_page
        while True:
            for info in page:
                if info.id not in seen_ids:
                    seen_ids.add(info.id)
                    yield info
            if len(page) < query.limit or page[-1].updated_at <= scanned_until:
                break
            page = await store.find(_build_next_query(query, page))
        if page is first_page:
            return
        scanned_until = first_page[0].updated_at


async def find_conversations(store: Store, query: Query) -> list[ConversationInfo]:
    """Return the page of `query`, even if a custom store's `find` ignores the newer filters."""
    matches: list[ConversationInfo] = []
    while True:
        page = await store.find(query)
        matches += [
            info
            for info in page
            if matches_tenant(query.tenant, info.tenant)
            if query.include_deleted or not info.is_deleted
        ]
        if len(matches) >= query.limit or len(page) < query.limit:
            return matches[: query.limit]
        query = _build_next_query(query, page)


def _build_next_query(query: Query, page: Sequence[ConversationInfo]) -> Query:
    return replace(query, before=(page[-1].updated_at, page[-1].id))


def check_store_exists(store: Store) -> None:
    """Raise `StoreError` if `store` is a file that its first use would create."""
    path = getattr(store, "path", None)
    if isinstance(path, os.PathLike) and not os.path.exists(path):
        raise StoreError(f"There is no store at {path}. Check the path.")
