"""One conversation's log in this process: commits, reads of other writers' events, subscribers."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec.structs import force_setattr

from viewfinder.records.errors import ConflictError, StoreError
from viewfinder.records.events import LogEvent
from viewfinder.records.live import LiveEvent
from viewfinder.runtime.background_tasks import BackgroundTasks
from viewfinder.runtime.deletion import (
    build_deleted_error,
    check_log_exists,
    delete_log,
    find_abandoned_deletion,
    find_current_log,
    is_same_log,
)
from viewfinder.runtime.event_size import estimate_event_bytes
from viewfinder.runtime.notifier import Notifier
from viewfinder.runtime.state import ConversationState
from viewfinder.runtime.streamed_text import StreamedText
from viewfinder.stores import Broadcast, Store

logger = logging.getLogger("viewfinder")

type AnyEvent = LogEvent | LiveEvent
type DecidedEvents = Sequence[LogEvent] | Awaitable[Sequence[LogEvent]]
type EventDecider = Callable[[ConversationState], DecidedEvents]
"""Returns the events to append, given the current state. It may be called more than once."""
type Commit = Callable[[EventDecider], Awaitable[Sequence[LogEvent]]]


class Subscriber:
    """Receives a log's events in order, whichever process made them. Its methods must not block."""

    __slots__ = ()

    def on_log_events(self, events: Sequence[LogEvent]) -> None:
        """Receive appended events. `EventLog.state` may already include later ones."""

    def on_live_event(self, event: LiveEvent) -> None:
        """Receive an event that is not logged."""

    def on_delete(self) -> None:
        """Receive notice that the log was deleted, or replaced by a new one with the same id."""


class EventLog:
    """Keeps `state` in step with the stored log.

    Every write is decided on the state, and decided again if another writer appended first.
    A log that ends in the fence of a deletion has the state of an empty log.

    Args:
        on_own_events: Receives the events that this object commits or emits.
        on_delete: Called before the subscribers, when the loaded log turns out to be deleted.
        on_resize: Called when `size_in_bytes` has grown.
    """

    __slots__ = (
        "_is_behind",
        "_is_fenced",
        "_lock",
        "_needs_reload",
        "_notifier",
        "_on_delete",
        "_on_own_events",
        "_on_resize",
        "_pending_seq",
        "_staged",
        "_stop_watching",
        "_subscribers",
        "_tasks",
        "_watch_count",
        "delivered_seq",
        "id",
        "size_in_bytes",
        "state",
        "store",
        "streamed_text",
    )

    def __init__(
        self,
        id: str,
        store: Store,
        tasks: BackgroundTasks,
        *,
        on_own_events: Callable[[Sequence[AnyEvent]], None],
        on_delete: Callable[[], None],
        on_resize: Callable[[], None],
    ) -> None:
        self.id = id
        self.store = store
        self.state = ConversationState(id)
        self.streamed_text = StreamedText()
        self.delivered_seq = 0
        """The `seq` of the last event that subscribers have received."""
        self.size_in_bytes = 0
        """An estimate of the memory of the events that `state` is derived from."""
        self._tasks = tasks
        self._on_own_events = on_own_events
        self._lock = asyncio.Lock()
        self._notifier = Notifier()
        self._subscribers: tuple[Subscriber, ...] = ()
        self._staged: list[LogEvent] = []
        self._watch_count = 0
        self._stop_watching: Callable[[], None] | None = None
        self._pending_seq = 0
        """The last `seq` of the batch that is being appended, or 0."""
        self._is_behind = False
        self._needs_reload = False
        self._on_delete = on_delete
        self._on_resize = on_resize
        self._is_fenced = False

    @property
    def is_in_use(self) -> bool:
        return self._watch_count > 0 or self._lock.locked()

    # Writing

    async def commit(
        self, decide: EventDecider, *, is_current: bool = False, created_at: float | None = None
    ) -> Sequence[LogEvent]:
        """Durably append the staged events and those that `decide` returns. Return the latter.

        Args:
            is_current: Skip the read before the first attempt. The lease owner can, because it
                watches the store. A stale state only causes a conflict and another attempt.
            created_at: Commit only to the log that was created at this time.

        Raises:
            ConversationDeletedError: The log of `created_at` is deleted, or there are events to
                append and the log was deleted during this call.
        """
        # A call that has to wait must know which log existed when it was made.
        must_wait = self._lock.locked() and not is_current and created_at is None
        lookup = self._tasks.spawn(find_current_log(self.store, self.id)) if must_wait else None
        async with self._lock:
            first_seen = await lookup if lookup else None
            if not is_current or self._needs_reload or self._is_behind:
                await self._catch_up()
            while True:
                info = self.state.info
                if created_at is not None:
                    check_log_exists(info, created_at)
                decision = decide(self.state)
                events = await decision if isinstance(decision, Awaitable) else decision
                if not (events or self._staged):
                    return events
                if first_seen:
                    check_log_exists(info, first_seen.created_at)
                if info.seq:
                    first_seen = info
                else:
                    await self._prepare_new_log(events)
                try:
                    await self._append_batch(events)
                    return events
                except ConflictError:
                    await self._catch_up()
                    if self.state.info == info and not self._is_fenced:
                        raise StoreError(
                            f"The index and the log of {self.id!r} disagree. Restore the store "
                            "from a backup."
                        ) from None

    def pin_commit(self) -> Commit:
        """Return a `commit` for the log that is loaded now, and not for a later one with its id."""
        return functools.partial(self.commit, created_at=self.state.info.created_at)

    def lock_log(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Wait for the commits that were called earlier, and delay later ones within the block."""
        return self._lock

    def stage_event(self, event: LogEvent) -> None:
        """Apply `event` to the state now, and append it with the next commit, which saves a write.

        Use it only for an event whose meaning does not depend on what others append meanwhile.
        """
        self.state.apply_event(event)
        self._staged.append(event)
        force_setattr(event, "at", time.time())

    def discard_staged_events(self) -> None:
        if self._staged:
            self._staged = []
            self._needs_reload = True  # The state includes them.

    def emit_event(self, event: LiveEvent) -> None:
        """Deliver a live event to subscribers, in this process and in others."""
        self._deliver_live_event(event)
        self._on_own_events((event,))
        self.store.broadcast(self.id, self.delivered_seq, event)

    async def _prepare_new_log(self, events: Sequence[LogEvent]) -> None:
        """Require that `events` start a log, and free the id if its deletion was abandoned."""
        if self._staged or events[0].type != "created":
            raise build_deleted_error(self.id)
        if self._is_fenced:
            abandoned = await find_abandoned_deletion(self.store, self.id)
            if abandoned is None:
                raise build_deleted_error(self.id)
            await delete_log(self.store, abandoned)

    async def _append_batch(self, events: Sequence[LogEvent]) -> None:
        state = self.state
        staged_count = len(self._staged)
        batch = [*self._staged, *events]
        now = time.time()
        for seq, event in enumerate(batch, state.info.seq + 1):
            force_setattr(event, "seq", seq)
            if not event.at:
                force_setattr(event, "at", now)
        info = state.info.after(batch)
        self._pending_seq = info.seq
        try:
            await self.store.append(info, batch)
        except asyncio.CancelledError:  # The store may have written the batch regardless.
            self._schedule_refresh()
            raise
        finally:
            self._pending_seq = 0
        del self._staged[:staged_count]
        state.apply_batch(events, info)
        self._add_event_sizes(batch)
        self._deliver_log_events(batch)
        self._on_own_events(batch)
        self._notifier.notify()
        if logger.isEnabledFor(logging.DEBUG):
            summary = ", ".join(f"{event.seq} {event.type}" for event in batch)
            logger.debug("%s: %s", self.id, summary)

    # Reading

    async def refresh(self) -> ConversationState:
        """Read what other writers have appended, and return the state."""
        async with self._lock:
            await self._catch_up()
        return self.state

    async def read_events(self, after: int = 0) -> list[LogEvent]:
        """Return the stored events after the `seq` `after`. A fenced log has none."""
        events = await self.store.read(self.id, after)
        return [] if _ends_in_fence(events) else events

    async def _catch_up(self) -> None:
        self._is_behind = False
        info = self.state.info
        # The last known event is read again, to detect a log that was deleted or replaced.
        events = await self._read_unfenced_events(max(info.seq - 1, 0))
        was_deleted = False
        if info.seq:
            was_deleted = not events or events[0].at != info.updated_at
            events = events[1:]
        # Staged events are void once the lease has changed, and the state includes them.
        is_staging_void = bool(self._staged) and any(event.type == "taken" for event in events)
        if was_deleted or is_staging_void or self._needs_reload:
            events = await self._reload_state()
        elif events:
            self.state.apply_batch(self._skip_staged_events(events), info.after(events))
        if info.seq and not is_same_log(self.state.info, info.created_at):
            self._handle_deletion()
        if self.state.info is info:
            return
        self._add_event_sizes(events)
        self._deliver_read_events(events, completes_text=info.seq > 0 and self._watch_count > 0)
        self._notifier.notify()

    async def _read_unfenced_events(self, after: int) -> list[LogEvent]:
        """Return the stored events after the `seq` `after`, or none if the log is fenced."""
        events = await self.store.read(self.id, after)
        self._is_fenced = _ends_in_fence(events)
        return [] if self._is_fenced else events

    def _handle_deletion(self) -> None:
        self.delivered_seq = 0
        self.streamed_text = StreamedText()
        self._on_delete()
        for subscriber in self._subscribers:
            subscriber.on_delete()

    async def _reload_state(self) -> list[LogEvent]:
        self._needs_reload = True  # It stays set if the read fails.
        events = [] if self._is_fenced else await self._read_unfenced_events(0)
        self.state = ConversationState.from_events(self.id, events)
        self.size_in_bytes = 0
        self._staged = []
        self._needs_reload = False
        return events

    def _add_event_sizes(self, events: Sequence[LogEvent]) -> None:
        self.size_in_bytes += estimate_event_bytes(events)
        self._on_resize()

    def _skip_staged_events(self, events: Sequence[LogEvent]) -> list[LogEvent]:
        """Unstage the events that a cancelled commit did write, and return the other `events`."""
        staged = self._staged
        unapplied = []
        for event in events:
            if staged and staged[0].type == event.type and staged[0].at == event.at:
                del staged[0]
            else:
                unapplied.append(event)
        return unapplied

    # Subscribing and waiting

    def subscribe(self, subscriber: Subscriber) -> None:
        """Deliver each event from now on to `subscriber`, until `unsubscribe`."""
        self._subscribers += (subscriber,)
        self._increment_watch_count()

    def unsubscribe(self, subscriber: Subscriber) -> None:
        if subscriber in self._subscribers:
            index = self._subscribers.index(subscriber)
            self._subscribers = self._subscribers[:index] + self._subscribers[index + 1 :]
            self._decrement_watch_count()

    @contextlib.contextmanager
    def watch_store(self) -> Iterator[None]:
        """Within the block, read other writers' events as they are appended."""
        self._increment_watch_count()
        try:
            yield
        finally:
            self._decrement_watch_count()

    async def wait_until(
        self, condition: Callable[[ConversationState], bool], timeout: float | None = None
    ) -> None:
        """Return once `condition(state)` is true, or after `timeout` seconds.

        The caller subscribes or uses `watch_store`, or else other writers' events go unnoticed.
        """
        await self._notifier.wait_until(lambda: condition(self.state), timeout)

    def notify_waiters(self) -> None:
        """Evaluate the `wait_until` conditions again, after a change outside the state."""
        self._notifier.notify()

    def _increment_watch_count(self) -> None:
        self._watch_count += 1
        if self._stop_watching is None:
            self._stop_watching = self.store.watch(self.id, self._on_store_notification)

    def _decrement_watch_count(self) -> None:
        self._watch_count -= 1
        if self._stop_watching and not self._watch_count:
            self._stop_watching()
            self._stop_watching = None
            self.streamed_text.clear_text()

    def _deliver_log_events(self, events: Sequence[LogEvent]) -> None:
        self.delivered_seq = events[-1].seq
        self.streamed_text.apply_log_events(events)
        for subscriber in self._subscribers:
            subscriber.on_log_events(events)

    def _deliver_live_event(self, event: LiveEvent) -> None:
        self.streamed_text.apply_live_event(event)
        for subscriber in self._subscribers:
            subscriber.on_live_event(event)

    def _deliver_read_events(self, events: Sequence[LogEvent], *, completes_text: bool) -> None:
        for event in events:
            if event.seq <= self.delivered_seq:
                continue
            if event.type == "replied" and completes_text:
                # Live text from another process may be late or missing.
                for delta in self.streamed_text.get_missing_deltas(event.reply.text):
                    self._deliver_live_event(delta)
            self._deliver_log_events((event,))

    # Notifications from the store

    def _on_store_notification(self, notification: int | Broadcast) -> None:
        if isinstance(notification, Broadcast):
            self._tasks.spawn(self._relay_broadcast(notification))
            return
        # The store notifies before `_append_batch` applies the batch. Ignore a `seq` up to
        # `_pending_seq`: a competing append would raise `ConflictError`.
        known_seq = self._pending_seq or self.state.info.seq
        may_be_deleted = notification < self.state.info.seq  # Or replaced by a shorter log.
        if notification > known_seq or may_be_deleted:
            self._schedule_refresh()

    def _schedule_refresh(self) -> None:
        if not self._is_behind:
            self._is_behind = True
            self._tasks.spawn(self._refresh_in_background())

    async def _refresh_in_background(self) -> None:
        with contextlib.suppress(StoreError):  # The next read or write reports an outage.
            await self.refresh()

    async def _relay_broadcast(self, broadcast: Broadcast) -> None:
        """Deliver another process's live events, in order with the logged ones."""
        with contextlib.suppress(StoreError):
            async with self._lock:
                if broadcast.seq > self.delivered_seq:
                    await self._catch_up()
                for event in broadcast.events:
                    if not self.streamed_text.is_stale(event, broadcast.seq):
                        self._deliver_live_event(event)


def _ends_in_fence(events: Sequence[LogEvent]) -> bool:
    return bool(events) and events[-1].type == "deleted"
