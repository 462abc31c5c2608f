"""The subscriptions of runs whose input is queued behind other work."""

from bisect import bisect_left
from collections.abc import Sequence

from viewfinder.records.events import LogEvent
from viewfinder.runtime.event_log import EventLog, Subscriber
from viewfinder.runtime.run_subscription import RunSubscription
from viewfinder.runtime.state import ConversationState


class QueuedRuns(Subscriber):
    """One subscriber that stands in for all of them, and activates each when its input is dequeued.

    If each subscribed at once, it would be called for every token of every earlier run.
    """

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._subscriptions: dict[str, list[RunSubscription]] = {}
        log.subscribe(self)

    def add_subscription(self, input_id: str, subscription: RunSubscription) -> None:
        self._subscriptions.setdefault(input_id, []).append(subscription)

    def is_finished(self, state: ConversationState) -> bool:
        """Whether no subscription is left, or no further run will start."""
        return not self._subscriptions or state.info.status != "running"

    def on_log_events(self, events: Sequence[LogEvent]) -> None:
        for event in events:
            for input_id in _get_dequeued_ids(event, self._log.state):
                for subscription in self._subscriptions.pop(input_id, ()):
                    subscription.activate(events)

    def on_delete(self) -> None:
        for subscriptions in self._subscriptions.values():
            for subscription in subscriptions:
                subscription.on_delete()
                subscription.activate()
        self._subscriptions.clear()

    def close(self, error: Exception | None = None) -> None:
        """Activate the remaining subscriptions, or fail them with `error`."""
        for subscriptions in self._subscriptions.values():
            for subscription in subscriptions:
                if error:
                    subscription.set_error(error)
                else:
                    subscription.activate()
        self._subscriptions.clear()
        self._log.unsubscribe(self)


def _get_dequeued_ids(event: LogEvent, state: ConversationState) -> Sequence[str]:
    """Return the inputs whose subscriptions must receive `event`, and all events after it."""
    match event.type:
        case "run_started":  # The state is ahead of the event, and has the run's inputs.
            runs = state.runs.all
            return runs[bisect_left(runs, event.seq, key=lambda run: run.seq)].input_ids
        case "input_taken":
            return event.ids
        case "input_withdrawn":
            return (event.id,)
        case _:
            return ()
