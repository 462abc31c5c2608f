"""An in-memory log with checkpoints, from which any tick's request can be rebuilt quickly."""

import threading
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from viewfinder import Replay, RequestView
from viewfinder.events import LogEvent, redact_event
from viewfinder.inspector.outline import Outline, Tick

_INITIAL_CHECKPOINT_INTERVAL = 128
_MAX_CHECKPOINTS = 64
"""Each checkpoint is proportional to the log, so an unbounded number would use quadratic memory."""


class _Checkpoint(NamedTuple):
    seq: int
    replay: Replay
    """A replay that has applied the events up to and including `seq`."""


class Trace:
    """The log of one conversation. Its methods are CPU-bound, and are called from threads.

    Attributes:
        lock: Must be held while the trace is read or modified.
        events: The log. The event with sequence number `n` is at index `n - 1`.
        outline: The runs and ticks of `events`.
    """

    def __init__(self, conversation_id: str) -> None:
        self.lock = threading.Lock()
        self.events: list[LogEvent] = []
        self.outline = Outline()
        self._latest_replay = Replay(conversation_id)
        self._checkpoints = [_Checkpoint(seq=0, replay=Replay(conversation_id))]
        self._checkpoint_interval = _INITIAL_CHECKPOINT_INTERVAL

    def append_events(self, events: Sequence[LogEvent]) -> None:
        """Append `events`, skipping those that a concurrent request has already appended."""
        new_events = [redact_event(event) for event in events if event.seq > len(self.events)]
        for event in self._latest_replay.play(new_events):
            self.events.append(event)
            self.outline.apply_event(event, self._latest_replay)
            if event.seq % self._checkpoint_interval == 0:
                self._add_checkpoint(event.seq)

    def rebuild_requests(self, ticks: Sequence[Tick]) -> list[RequestView]:
        """Return the request of each of `ticks`, which must be in ascending order."""
        checkpoint = self._find_checkpoint(ticks[0].seq)
        replay = checkpoint.replay.copy()
        replayed_seq = checkpoint.seq
        views = []
        for tick in ticks:
            for _ in replay.play(self.events[replayed_seq : tick.seq]):
                pass  # `play` applies each event as it is iterated.
            replayed_seq = tick.seq
            views.append(replay.view())
        return views

    def get_tick_events(self, tick: Tick) -> list[LogEvent]:
        """Return the events after the request of `tick`, up to the next one or the run's end."""
        return self.events[tick.seq : tick.end_seq]

    def find_origin(self, tick: Tick) -> str | None:
        """Return the `origin` of the reply to `tick`, or else of the same model's nearest reply."""
        candidates = [
            other for other in self.outline.ticks if other.reply_id and other.model == tick.model
        ]
        nearest = min(candidates, key=lambda other: abs(other.number - tick.number), default=tick)
        for event in self.get_tick_events(nearest):
            if event.type == "replied":
                return event.reply.message.origin
        return None

    def _add_checkpoint(self, seq: int) -> None:
        self._checkpoints.append(_Checkpoint(seq, self._latest_replay.copy()))
        if len(self._checkpoints) > _MAX_CHECKPOINTS:
            self._checkpoints = self._checkpoints[::2]
            self._checkpoint_interval *= 2

    def _find_checkpoint(self, seq: int) -> _Checkpoint:
        """Return the last checkpoint at or before `seq`."""
        index = bisect_right(self._checkpoints, seq, key=lambda checkpoint: checkpoint.seq)
        return self._checkpoints[index - 1]
