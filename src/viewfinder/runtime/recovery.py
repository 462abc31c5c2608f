"""Isolation of runs that resume after crashes, so that only the one that causes them is failed.

A crash raises the crash count of every run in the process. The more crashes a run has been in, the
fewer other crashed runs it may resume beside, and its last two attempts are beside none.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable

from viewfinder.event_loops import call_on_loop

MAX_CRASHES = 5
_ISOLATED_CRASH_COUNT = MAX_CRASHES - 2
_GROUPED_CRASH_COUNT = _ISOLATED_CRASH_COUNT - 1
_GROUP_SIZE = 8


class RecoveryTicket:
    """One run's request to resume. The gate that it queues at spans all agents and event loops.

    Args:
        crash_count: How many processes in a row have died while they had the run.
        on_admitted: Called on the running event loop once `is_admitted` is true.
    """

    def __init__(self, crash_count: int, on_admitted: Callable[[], None]) -> None:
        self.crash_count = crash_count
        self.is_admitted = False
        self._loop = asyncio.get_running_loop()
        self._on_admitted = on_admitted

    def mark_admitted(self) -> None:
        self.is_admitted = True
        call_on_loop(self._loop, self._on_admitted)

    def mark_returned(self) -> None:
        self.is_admitted = False


class RecoveryGate:
    """Admits tickets in order of their crash counts, lowest first. It has no timeout: a run that
    resumed beside an isolated one could get that one failed."""

    def __init__(self) -> None:
        self.reset_tickets()

    def reset_tickets(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[RecoveryTicket, None] = {}
        self._admitted: set[RecoveryTicket] = set()
        self._grouped_count = 0
        self._is_isolating = False

    def add_ticket(self, ticket: RecoveryTicket) -> None:
        with self._lock:
            if self._can_admit(ticket):
                self._admit_ticket(ticket)
            else:
                self._waiting[ticket] = None

    def return_ticket(self, ticket: RecoveryTicket) -> None:
        """Remove a waiting or admitted `ticket`, and admit those that it blocked."""
        with self._lock:
            self._waiting.pop(ticket, None)
            if ticket not in self._admitted:
                return
            self._admitted.remove(ticket)
            ticket.mark_returned()
            self._is_isolating = False
            if ticket.crash_count == _GROUPED_CRASH_COUNT:
                self._grouped_count -= 1
            for waiting in sorted(self._waiting, key=lambda other: other.crash_count):
                if not self._can_admit(waiting):
                    break
                del self._waiting[waiting]
                self._admit_ticket(waiting)

    def _can_admit(self, ticket: RecoveryTicket) -> bool:
        if self._is_isolating:
            return False
        if ticket.crash_count >= _ISOLATED_CRASH_COUNT:
            return not self._admitted
        return ticket.crash_count < _GROUPED_CRASH_COUNT or self._grouped_count < _GROUP_SIZE

    def _admit_ticket(self, ticket: RecoveryTicket) -> None:
        self._admitted.add(ticket)
        self._is_isolating = ticket.crash_count >= _ISOLATED_CRASH_COUNT
        if ticket.crash_count == _GROUPED_CRASH_COUNT:
            self._grouped_count += 1
        ticket.mark_admitted()


RECOVERY_GATE = RecoveryGate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=RECOVERY_GATE.reset_tickets)

current_ticket = contextvars.ContextVar[RecoveryTicket | None]("viewfinder_ticket", default=None)
"""The ticket of the run that the calling code is part of."""


def is_called_by_recovering_run() -> bool:
    """Whether the caller is part of an admitted run. A run that it awaits must not queue."""
    ticket = current_ticket.get()
    return ticket is not None and ticket.is_admitted
