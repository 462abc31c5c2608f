"""The writer of the loop's events, which is valid only while it has the conversation's lease."""

import asyncio
from collections.abc import Sequence

from viewfinder.records.events import LogEvent
from viewfinder.runtime.cancellation import CancelScope, LeaseReleased, RunAborted
from viewfinder.runtime.event_log import DecidedEvents, EventDecider, EventLog
from viewfinder.runtime.state import ConversationState


class LeasedWriter:
    """Appends to a log, and raises `LeaseReleased` once the log names another lease owner."""

    __slots__ = ("_is_closed", "_log", "cancel_scope", "is_handing_over", "lease_id")

    def __init__(self, log: EventLog, loop: asyncio.AbstractEventLoop) -> None:
        self._log = log
        self._is_closed = False
        self.lease_id: str | None = None
        self.is_handing_over = False
        self.cancel_scope = CancelScope(loop, self._raise_if_cancelled)

    @property
    def has_lease(self) -> bool:
        return self.lease_id is not None and self._log.state.info.holder == self.lease_id

    def open_lease(self) -> str:
        """Return a lease id that the store keeps alive. A `Taken` event makes it effective."""
        if self.lease_id is None:
            self.lease_id = self._log.store.lease()
        return self.lease_id

    def close_lease(self) -> None:
        """Stop keeping the lease alive, so that another process may take the conversation."""
        if self.lease_id is not None:
            self._log.store.release(self.lease_id)
            self.lease_id = None

    async def commit(self, decide: EventDecider) -> Sequence[LogEvent]:
        """Like `EventLog.commit`, but the lease is checked before each attempt."""

        def decide_if_leased(state: ConversationState) -> DecidedEvents:
            self._check_lease()
            return decide(state)

        return await self._log.commit(decide_if_leased, is_current=True)

    async def append_events(self, *events: LogEvent) -> None:
        """Commit any staged events, and then `events`."""
        await self.commit(lambda _: events)

    def stage_event(self, event: LogEvent) -> None:
        self._check_lease()
        self._log.stage_event(event)

    def check_can_continue(self) -> None:
        """Raise `RunAborted` or `LeaseReleased` if no new step may start."""
        self._raise_if_cancelled()
        if self.is_handing_over:
            raise LeaseReleased

    def begin_handover(self) -> None:
        """Allow the step in progress to finish, and no new one to start."""
        self.is_handing_over = True

    def close(self) -> None:
        """Release the lease, and refuse entry to the cancel scope from now on."""
        self._is_closed = True
        self._log.discard_staged_events()
        self.close_lease()

    def _check_lease(self) -> None:
        if self.lease_id is None or self._log.state.info.holder != self.lease_id:
            raise LeaseReleased

    def _raise_if_cancelled(self) -> None:
        state = self._log.state
        if self._is_closed or state.info.holder != self.lease_id:
            raise LeaseReleased
        if state.runs.abort_request is not None:
            raise RunAborted
