"""The part of a conversation's state that describes its messages and its latest request."""

from bisect import bisect
from collections.abc import Sequence

from viewfinder.prompt.compaction import build_compacted_view
from viewfinder.prompt.layout import Layout
from viewfinder.records.content import Message
from viewfinder.records.events import Compacted, Prompted, Replied

_NO_COMPACTION = Compacted()


class Transcript:
    """The history, the model's view of it, and the layout of the latest request."""

    __slots__ = (
        "_result_indexes",
        "compaction",
        "context_tokens",
        "context_window",
        "estimate_error",
        "history",
        "layout",
        "view",
    )

    def __init__(self) -> None:
        self.history: list[Message] = []
        self.view = self.history
        """The history after compaction. It is the same list until the first compaction."""
        self.compaction = _NO_COMPACTION
        self.layout = Layout()
        self.context_tokens = 0
        self.context_window: int | None = None
        self.estimate_error = 0
        """The provider's token count for the last request minus our estimate, and at least 0."""
        self._result_indexes: list[int] = []
        """The sorted indexes of the latest reply's calls that have a result."""

    def add_messages(self, messages: Sequence[Message], offset_from_end: int = 0) -> None:
        """Insert `messages` before the last `offset_from_end` messages."""
        index = len(self.history) - offset_from_end
        self.history[index:index] = messages
        if self.view is not self.history:
            index = len(self.view) - offset_from_end
            self.view[index:index] = messages

    def add_request(self, event: Prompted) -> None:
        self.layout.apply_step(event, self.view)

    def add_reply(self, event: Replied) -> None:
        reply = event.reply
        if reply.message.parts:
            self.add_messages((reply.message,))
        self._result_indexes.clear()
        self.context_window = event.window
        self.context_tokens = reply.usage.total_tokens or self.layout.tokens
        self.estimate_error = max(0, reply.usage.input_tokens - self.layout.tokens)

    def add_tool_result(self, message: Message, call_index: int) -> None:
        """Insert a result in the order of the reply's calls, whichever call finished first."""
        earlier_count = bisect(self._result_indexes, call_index)
        self.add_messages((message,), len(self._result_indexes) - earlier_count)
        self._result_indexes.insert(earlier_count, call_index)

    def apply_compaction(self, event: Compacted) -> None:
        self.compaction = event
        self.view = build_compacted_view(self.history, event)
        self.estimate_error = 0
