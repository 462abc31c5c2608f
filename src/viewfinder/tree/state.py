"""The public handle on durable state."""

from collections.abc import Callable

from viewfinder.records.text import ValueHolder
from viewfinder.tree.state_definition import StateDefinition
from viewfinder.tree.state_store import StateStore


class State[T](ValueHolder):
    """A handle on one named value of a conversation. Tools and hooks may keep and use it."""

    __slots__ = ("_definition", "_store")

    def __init__(self, store: StateStore, definition: StateDefinition) -> None:
        self._store = store
        self._definition = definition

    @property
    def value(self) -> T:
        """The current value. An in-place change to it is saved like a `set`."""
        value: T = self._store.get_cell(self._definition).read_value()
        return value

    def set(self, value: T) -> None:
        """Replace the value. In a tool, this commits with the result, or not at all on failure.

        Raises:
            StateError: `value` would not be equal after a round trip through JSON.
        """
        self._store.write_value(self._definition, value)

    def update(self, change: Callable[[T], T]) -> None:
        """Replace the value by `change(value)`.

        The updates of overlapping tool calls all take effect, so `change` may be called again
        with a newer value.

        Raises:
            StateError: The result would not be equal after a round trip through JSON.
        """
        self._store.write_value(self._definition, change(self.value), change)

    def __repr__(self) -> str:
        return f"<state {self._definition.name}>"
