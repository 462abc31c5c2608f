"""The text of the reply that a model is streaming, for readers that join in the middle."""

from collections.abc import Sequence

from viewfinder.records.events import LogEvent
from viewfinder.records.live import LiveEvent, TextDelta, TextReset

_RESETTING_TYPES = frozenset({"replied", "run_finished", "taken", "text_reset", "tick_started"})
_REPLY_TYPES = _RESETTING_TYPES | {"text_delta", "reasoning_delta"}


class StreamedText:
    """Collects the text deltas that subscribers have received for the current reply."""

    __slots__ = ("_deltas", "_reset_seq")

    def __init__(self) -> None:
        self._deltas: list[str] = []
        self._reset_seq = 0

    @property
    def text(self) -> str:
        return "".join(self._deltas)

    def apply_live_event(self, event: LiveEvent) -> None:
        if type(event) is TextDelta:
            self._deltas.append(event.text)
        elif event.type in _RESETTING_TYPES:
            self.clear_text()

    def apply_log_events(self, events: Sequence[LogEvent]) -> None:
        for event in events:
            if event.type in _RESETTING_TYPES:
                self._reset_seq = event.seq
                self.clear_text()

    def clear_text(self) -> None:
        self._deltas.clear()

    def is_stale(self, event: LiveEvent, seq: int) -> bool:
        """Whether `event`, emitted when the log ended at `seq`, is from a reply that has ended."""
        return seq < self._reset_seq and event.type in _REPLY_TYPES

    def get_missing_deltas(self, full_text: str) -> list[LiveEvent]:
        """Return the events that turn the text streamed so far into `full_text`."""
        streamed = self.text
        if full_text == streamed:
            return []
        if full_text.startswith(streamed):
            return [TextDelta(full_text[len(streamed) :])]
        return [TextReset(), TextDelta(full_text)] if full_text else [TextReset()]
