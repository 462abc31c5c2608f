"""The part of a conversation's state that describes its input."""

from collections.abc import Iterable

from viewfinder.records.content import Message
from viewfinder.records.events import InputMode, InputQueued, InputWithdrawn, RunFinished
from viewfinder.runtime.state.runs import RunState


class Inputs:
    """The queue of input that no run has taken, and the run that took each earlier input."""

    __slots__ = ("messages_by_id", "non_send_input_count", "queue", "runs_by_id")

    def __init__(self) -> None:
        self.queue: dict[str, InputQueued] = {}
        self.non_send_input_count = 0
        """While this is 0, a long queue of sends need not be searched for steers or notes."""
        self.runs_by_id: dict[str, RunState | None] = {}
        """Has every input's id. The value is None until a run takes the input."""
        self.messages_by_id: dict[str, tuple[Message, ...]] = {}

    def __contains__(self, input_id: str) -> bool:
        return input_id in self.runs_by_id

    def get_queued_ids(self, *modes: InputMode) -> tuple[str, ...]:
        """Return the ids of the queued inputs that have one of `modes`, oldest first."""
        if not self.non_send_input_count and "send" not in modes:
            return ()
        return tuple(id for id, queued in self.queue.items() if queued.mode in modes)

    def queue_input(self, event: InputQueued) -> None:
        self.queue[event.id] = event
        self.runs_by_id[event.id] = None
        self.messages_by_id[event.id] = event.messages
        if event.mode != "send":
            self.non_send_input_count += 1

    def dequeue_input(self, input_id: str) -> InputQueued:
        queued = self.queue.pop(input_id)
        if queued.mode != "send":
            self.non_send_input_count -= 1
        if not self.queue:
            self.queue.clear()  # Frees the hash table, which `pop` never shrinks.
        return queued

    def withdraw_input(self, event: InputWithdrawn) -> None:
        """Remove an input from the queue, and give it an aborted run of its own."""
        self.dequeue_input(event.id)
        ending = RunFinished("aborted", "aborted", seq=event.seq)
        self.runs_by_id[event.id] = RunState(event.seq, ending=ending)

    def assign_run(self, input_ids: Iterable[str], run: RunState) -> None:
        for input_id in input_ids:
            self.runs_by_id[input_id] = run
