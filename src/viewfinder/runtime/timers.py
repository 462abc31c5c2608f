"""One timer for each conversation that has a wait with a deadline."""

import asyncio
import time
from collections.abc import Callable

_MARGIN = 0.005
"""Seconds added to each delay, so that a timer never fires before its wall-clock deadline."""


class DeadlineTimers:
    """Calls `on_deadline(conversation_id)` when a conversation's first open wait expires."""

    def __init__(self, loop: asyncio.AbstractEventLoop, on_deadline: Callable[[str], None]) -> None:
        self._loop = loop
        self._on_deadline = on_deadline
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._is_closed = False

    def set_deadline(self, conversation_id: str, deadline: float | None) -> None:
        """Replace a conversation's timer with one for the Unix time `deadline`, or with none."""
        if timer := self._timers.pop(conversation_id, None):
            timer.cancel()
        if deadline is None or self._is_closed:
            return
        delay = max(deadline - time.time(), 0) + _MARGIN
        self._timers[conversation_id] = self._loop.call_later(
            delay, self._on_timer, conversation_id
        )

    def _on_timer(self, conversation_id: str) -> None:
        del self._timers[conversation_id]
        self._on_deadline(conversation_id)

    def close(self) -> None:
        """Cancel every timer, and ignore later deadlines."""
        self._is_closed = True
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
