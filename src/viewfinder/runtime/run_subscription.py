"""The events of one run, selected from those of its conversation."""

from collections.abc import Sequence

from msgspec import Struct

from viewfinder.records.events import LogEvent
from viewfinder.records.live import LiveEvent, TextDelta
from viewfinder.runtime.event_log import AnyEvent, EventLog, Subscriber
from viewfinder.runtime.notifier import Notifier
from viewfinder.runtime.state import ConversationState, RunState


class RunTarget(Struct, frozen=True):
    """Identifies a run by an input that it takes, or by its index. With neither, there is none."""

    input_id: str | None = None
    run_index: int | None = None
    wait_id: str | None = None
    """The wait whose answer continues the run, if that is how the handle was made."""
    is_deleted: bool = False
    """Whether the run's log was deleted. A new log with the same id does not have the run."""

    def find_run(self, state: ConversationState) -> RunState | None:
        """Return the run, or None if it has not started."""
        if self.input_id is not None:
            return state.inputs.runs_by_id.get(self.input_id)
        if self.run_index is not None and 0 <= self.run_index < len(state.runs.all):
            return state.runs.all[self.run_index]
        return None


NO_RUN = RunTarget()
DELETED_RUN = RunTarget(is_deleted=True)


class RunSubscription(Subscriber):
    """Buffers the events of `target`, and calls `notifier.notify` on each change.

    It receives nothing until `activate`, which `QueuedRuns` defers while the input is queued.
    """

    __slots__ = (
        "_is_streaming",
        "_log",
        "_notifier",
        "error",
        "events",
        "is_active",
        "is_closed",
        "target",
    )

    def __init__(self, log: EventLog, notifier: Notifier) -> None:
        self._log = log
        self._notifier = notifier
        self._is_streaming = False
        """Whether the log's live events belong to this run."""
        self.target = NO_RUN
        self.events: list[AnyEvent] = []
        self.is_active = False
        self.is_closed = False
        self.error: Exception | None = None
        """Why the subscription will never be activated."""

    def set_target(self, log: EventLog, target: RunTarget) -> None:
        """Select the run. The answer to a sub-agent's wait may continue a run in another `log`."""
        self._log = log
        self.target = target

    def activate(self, missed_events: Sequence[LogEvent] = ()) -> None:
        """Subscribe to the log. `missed_events` is a commit that is being delivered right now."""
        if self.is_closed:
            return
        self.is_active = True
        self._log.subscribe(self)
        self.on_log_events(missed_events)
        self._notifier.notify()

    def set_error(self, error: Exception) -> None:
        self.error = error
        self._notifier.notify()

    def add_streamed_text(self) -> None:
        """Add the text so far. A repeated id or a `resume` can join in the middle of a reply."""
        self._sync_run_state()
        if not self.events and (text := self._log.streamed_text.text):
            self.on_live_event(TextDelta(text))

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._log.unsubscribe(self)
            self._notifier.notify()

    def on_log_events(self, events: Sequence[LogEvent]) -> None:
        run = self._sync_run_state()
        if run is None:
            return
        ending = run.ending
        for event in events:
            is_before_ending = ending is None or event.seq < ending.seq
            if event.seq >= run.seq and (is_before_ending or event is ending):
                self.events.append(event)
        self._notifier.notify()

    def on_live_event(self, event: LiveEvent) -> None:
        if self._is_streaming:
            self.events.append(event)
            self._notifier.notify()

    def on_delete(self) -> None:
        self.target = DELETED_RUN
        self._is_streaming = False

    def _sync_run_state(self) -> RunState | None:
        """Update `_is_streaming`, and return the run if its start has been delivered."""
        # The state may be ahead of the delivered events, so runs are distinguished by `seq`.
        run = self.target.find_run(self._log.state)
        delivered_seq = self._log.delivered_seq
        if run is None or delivered_seq < run.seq:
            self._is_streaming = False
            return None
        self._is_streaming = run.ending is None or delivered_seq < run.ending.seq
        return run
