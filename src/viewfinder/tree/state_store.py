"""A conversation's state in this process, and the transactions of its tool calls."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal

from viewfinder.records.errors import StateError
from viewfinder.tree.state_cell import StateCell
from viewfinder.tree.state_definition import IMMUTABLE_TYPES, SpareCopy, StateDefinition


class StateTransaction:
    """One tool call's private view of the state. It commits with the call's result."""

    __slots__ = ("cells", "snapshot", "status", "store_token")

    def __init__(self, store_token: object, snapshot: Mapping[str, str]) -> None:
        self.store_token = store_token
        """Identifies the store, since a tool may also use another conversation's state."""
        self.snapshot = snapshot
        """The stored JSON by key when the call started."""
        self.cells: dict[str, StateCell] = {}
        self.status: Literal["open", "committed", "rolled_back"] = "open"

    @property
    def is_open(self) -> bool:
        """Whether it is neither committed nor rolled back."""
        return self.status == "open"

    def mark_committed(self) -> None:
        """Send later accesses, such as those of a task that the tool started, to the store."""
        self.status = "committed"

    def mark_rolled_back(self) -> None:
        """Reject later writes, such as those of a thread that outlived its timeout."""
        self.status = "rolled_back"


current_transaction: ContextVar[StateTransaction | None] = ContextVar(
    "viewfinder_transaction", default=None
)


class StateStore:
    """The decoded state of one conversation.

    Renders and hooks share the store's cells. A tool call uses those of `current_transaction`.

    Args:
        get_stored: Returns the JSON text by key that the log has now.
        on_write: Called on the event loop after a write outside a transaction.
    """

    __slots__ = (
        "_cells",
        "_get_stored",
        "_loop",
        "_on_write",
        "_token",
        "last_written",
        "spare_copies",
        "verified_texts",
        "write_count",
    )

    def __init__(
        self, get_stored: Callable[[], Mapping[str, str]], on_write: Callable[[], None]
    ) -> None:
        self.write_count = 0
        """The number of writes and recorded mutations outside transactions."""
        self.last_written: StateDefinition | None = None
        self.spare_copies: dict[str, SpareCopy] = {}
        self.verified_texts: dict[str, tuple[Any, str]] = {}
        self._get_stored = get_stored
        self._on_write = on_write
        self._cells: dict[str, StateCell] = {}
        self._token = object()
        self._loop = asyncio.get_running_loop()

    @property
    def has_cells(self) -> bool:
        """Whether any state is decoded."""
        return bool(self._cells)

    @property
    def unsaved_keys(self) -> list[str]:
        """The keys that were written outside a transaction, and are not in the log yet."""
        return [key for key, cell in self._cells.items() if cell.is_written]

    def begin_transaction(self) -> StateTransaction:
        """Return a new transaction. It applies to code that has it as `current_transaction`."""
        return StateTransaction(self._token, self._get_stored())

    def get_cell(self, definition: StateDefinition) -> StateCell:
        """Return the cell of `definition` for the calling code, loading the value if necessary."""
        if current_transaction.get() and (transaction := self._get_transaction()):
            return self._get_transaction_cell(transaction, definition)
        cell = self._cells.get(definition.key)
        stored_text = self._get_stored().get(definition.key)
        if cell is None or not (cell.is_written or _is_current(cell, definition, stored_text)):
            cell = StateCell(definition, stored_text)
            self._cells[definition.key] = cell
        return cell

    def write_value(
        self, definition: StateDefinition, value: Any, update: Callable[[Any], Any] | None = None
    ) -> None:
        """Set the state to `value`. `update` is the function that computed it, if any."""
        text = definition.serialize_value(value)
        cell = self.get_cell(definition)
        transaction = self._get_transaction()
        if transaction is None:
            if cell.write_text(text, update, record_unchanged=False):
                self._count_write(definition)
                self._loop.call_soon_threadsafe(self._on_write)
        elif transaction.status == "rolled_back":
            raise StateError(f"The call that sets {definition.name!r} has failed or was abandoned.")
        else:
            # A concurrent call may commit another value first, so no write is redundant.
            cell.write_text(text, update, record_unchanged=True)

    def record_mutations(self) -> None:
        """Record the in-place changes of renders and hooks as writes."""
        for cell in self._get_mutable_cells():
            if cell.is_mutated():
                try:
                    cell.record_mutation()
                except StateError:
                    del self._cells[cell.definition.key]
                    raise
                self._count_write(cell.definition)

    def discard_writes(self, *, except_keys: Sequence[str]) -> None:
        """Discard the changes of a failed render or hook. `except_keys` were unsaved before it."""
        for key, cell in list(self._cells.items()):
            if key not in except_keys and (cell.is_written or cell.is_mutated()):
                del self._cells[key]

    def collect_changes(self, transaction: StateTransaction | None = None) -> dict[str, str]:
        """Return the JSON by key to log for `transaction`, or for the writes outside any.

        Raises:
            StateError: A value cannot be stored, or conflicts with a concurrent change.
        """
        if transaction is None:
            cells = {key: self._cells[key] for key in self.unsaved_keys}
        else:
            cells = self._find_changed_cells(transaction)
        stored = self._get_stored()
        return {
            key: cell.resolve_change(stored.get(key), detect_conflict=transaction is not None)
            for key, cell in cells.items()
        }

    def mark_saved(
        self, changes: Mapping[str, str], transaction: StateTransaction | None = None
    ) -> None:
        """Record that the log has the `changes` that `collect_changes(transaction)` returned."""
        for key, text in changes.items():
            cell = self._cells.get(key)
            if cell is None:
                continue
            if cell.has_value(text):
                cell.mark_saved(text)
            elif transaction is None and cell.is_replaced:  # It was set again during the commit.
                cell.rebase_writes(text)
            elif transaction is None:
                del self._cells[key]
        if transaction:
            transaction.mark_committed()

    def rollback_transaction(self, transaction: StateTransaction) -> None:
        """Discard the changes of a failed tool call, including its mutations of shared cells."""
        transaction.mark_rolled_back()
        for key, cell in list(self._cells.items()):
            if cell is transaction.cells.get(key) or cell.is_only_mutated():
                try:
                    cell.mark_stale()
                except Exception:  # The mutated value cannot be encoded.
                    del self._cells[key]

    def _get_transaction(self) -> StateTransaction | None:
        """Return the calling code's transaction on this store, unless it has committed."""
        transaction = current_transaction.get()
        if transaction is None or transaction.store_token is not self._token:
            return None
        return None if transaction.status == "committed" else transaction

    def _get_transaction_cell(
        self, transaction: StateTransaction, definition: StateDefinition
    ) -> StateCell:
        key = definition.key
        if key not in transaction.cells:
            shared_cell = self._cells.get(key)
            # The tool may already have mutated the value that it captured from the render.
            if shared_cell and shared_cell.is_only_mutated():
                transaction.cells[key] = shared_cell
            else:
                transaction.cells[key] = StateCell(definition, transaction.snapshot.get(key))
        return transaction.cells[key]

    def _find_changed_cells(self, transaction: StateTransaction) -> dict[str, StateCell]:
        """Return the changed cells of `transaction`, and the shared cells that its tool mutated."""
        cells = {
            cell.definition.key: cell
            for cell in self._get_mutable_cells()
            if cell.is_only_mutated()
        }
        for key, cell in transaction.cells.items():
            if (cell.is_written or cell.is_mutated()) and cells.setdefault(key, cell) is not cell:
                raise StateError(
                    f"{cell.definition.path}: a tool changed two copies of the state "
                    f"{cell.definition.name!r}. Read .value inside the tool."
                )
        return cells

    def _get_mutable_cells(self) -> list[StateCell]:
        """Return the cells that can have been mutated. This filter runs on every tick."""
        return [cell for cell in self._cells.values() if type(cell.value) not in IMMUTABLE_TYPES]

    def _count_write(self, definition: StateDefinition) -> None:
        self.write_count += 1
        self.last_written = definition


def _is_current(cell: StateCell, definition: StateDefinition, stored_text: str | None) -> bool:
    """Return whether loading `stored_text` for `definition` would give the value of `cell`."""
    if cell.base_text != stored_text or cell.definition.value_type != definition.value_type:
        return False
    return stored_text is not None or bool(cell.definition.default == definition.default)
