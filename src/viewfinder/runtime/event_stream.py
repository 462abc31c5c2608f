"""Reading all of a conversation's events, from a cursor onwards."""

from collections.abc import AsyncGenerator, Sequence

from viewfinder.records.errors import LaggingError
from viewfinder.records.events import LogEvent
from viewfinder.records.live import LiveEvent, TextDelta
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.event_log import AnyEvent, EventLog, Subscriber
from viewfinder.runtime.notifier import Notifier
from viewfinder.runtime.session import Session

_MAX_BUFFERED_EVENTS = 50_000


async def stream_batches(
    session: Session, creation: CreationOptions, after: int
) -> AsyncGenerator[list[AnyEvent]]:
    """Yield the logged events with a `seq` above `after`, the text so far, and then new events.

    It ends when the conversation is deleted.

    Raises:
        LaggingError: The reader has fallen more than `_MAX_BUFFERED_EVENTS` behind.
    """
    log = session.log
    buffer = _EventBuffer(after)
    creation.check_access((await session.read_state()).info)
    log.subscribe(buffer)
    try:
        batch: list[AnyEvent] | None = await _read_backlog(log, after)
        await log.refresh()  # Events may have been appended just before the subscription.
        if buffer.is_deleted:  # The backlog may be that of a new log with the same id.
            return
        while batch is not None:
            creation.check_access(log.state.info)  # The log may have started since the first check.
            if batch:
                yield batch
            batch = await buffer.take_batch()
    finally:
        log.unsubscribe(buffer)


async def _read_backlog(log: EventLog, after: int) -> list[AnyEvent]:
    """Return what preceded a subscription that has just been made."""
    last_seq = log.state.info.seq
    text = log.streamed_text.text
    backlog: list[AnyEvent] = []
    if after < last_seq:
        backlog += (await log.read_events(after))[: last_seq - after]
    if text:
        backlog.append(TextDelta(text))
    return backlog


class _EventBuffer(Subscriber):
    def __init__(self, after: int) -> None:
        self._after = after
        self._events: list[AnyEvent] = []
        self.is_deleted = False
        self._notifier = Notifier()

    async def take_batch(self) -> list[AnyEvent] | None:
        """Wait for events, and return all that are buffered. None means the log was deleted."""
        await self._notifier.wait_until(self._is_readable)
        if len(self._events) > _MAX_BUFFERED_EVENTS:
            raise LaggingError(
                f"The reader is over {_MAX_BUFFERED_EVENTS} events behind. Rejoin by seq."
            )
        if self.is_deleted:
            return None
        batch = self._events
        self._events = []
        return batch

    def on_log_events(self, events: Sequence[LogEvent]) -> None:
        self._add_events([event for event in events if event.seq > self._after])

    def on_live_event(self, event: LiveEvent) -> None:
        self._add_events((event,))

    def on_delete(self) -> None:
        self.is_deleted = True
        self._notifier.notify()

    def _add_events(self, events: Sequence[AnyEvent]) -> None:
        if len(self._events) <= _MAX_BUFFERED_EVENTS:
            self._events += events
        self._notifier.notify()

    def _is_readable(self) -> bool:
        return self.is_deleted or bool(self._events)
