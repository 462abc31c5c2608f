"""One decoded state value, and the changes to it that are not saved yet."""

from collections.abc import Callable
from typing import Any

from viewfinder.records.errors import StateError
from viewfinder.tree.state_definition import IMMUTABLE_TYPES, StateDefinition

_INVALID_BASE = ""
"""Not valid JSON, so it differs from every stored text."""


class StateCell:
    """A decoded value. It changes by `write_text` (a write) or in place (a mutation)."""

    __slots__ = (
        "_read_text",
        "_text",
        "_updates",
        "base_text",
        "definition",
        "is_replaced",
        "is_written",
        "value",
    )

    def __init__(self, definition: StateDefinition, base_text: str | None) -> None:
        self.definition = definition
        self.base_text = base_text
        """The stored JSON that the changes apply to, or None if the log has no value."""
        self.is_written = False
        self.is_replaced = False
        """Whether a write ignored the previous value, so that it cannot be applied to another."""
        self._updates: list[Callable[[Any], Any]] = []
        value, text = definition.load_value(base_text)
        self.value = value
        """The decoded value, or None until `read_value` has decoded the last write."""
        self._text = text
        """The JSON that was last loaded or written."""
        self._read_text: str | None = self._text
        """The encoding of `value` when it was decoded, against which mutations are detected. For
        a set it can differ from `_text`. None if the last write has not been read yet."""

    def read_value(self) -> Any:
        """Return the value, decoding the last write if necessary."""
        while self._read_text is None:
            text = self._text
            value = self.definition.decode_value(text)
            read_text = self.definition.encode_value(value)
            # Another thread may have read or written in the meantime.
            if self._read_text is None and text is self._text:
                self.value = value
                self._read_text = read_text
        return self.value

    def write_text(
        self, text: str, update: Callable[[Any], Any] | None, *, record_unchanged: bool
    ) -> bool:
        """Replace the value by the JSON `text`, and return whether that was recorded as a write.

        Args:
            text: The new value.
            update: The function that computed it from the previous value, if any.
            record_unchanged: Record the write even if the value is unchanged.
        """
        is_first_value = self.base_text is None and not self.is_written
        is_changed = is_first_value or text not in (self._text, self._read_text)
        self._text = text
        self._read_text = None
        self.value = None
        if not (is_changed or record_unchanged):
            return False
        self.is_written = True
        if update:
            self._updates.append(update)
        else:
            self.is_replaced = True
        return True

    def is_mutated(self) -> bool:
        """Return whether the value was changed in place since it was decoded."""
        if type(self.value) in IMMUTABLE_TYPES:
            return False
        try:
            return self.definition.encode_value(self.value) != self._read_text
        except Exception:
            return True  # Serializing the value raises the proper error.

    def is_only_mutated(self) -> bool:
        """Return whether the value was changed in place, and not written."""
        return not self.is_written and self.is_mutated()

    def record_mutation(self) -> None:
        """Record the in-place change as a write, or raise `StateError` if it cannot be stored."""
        self._text = self._read_text = self.definition.serialize_value(self.value)
        self.is_written = True
        self.is_replaced = True

    def resolve_change(self, stored_text: str | None, *, detect_conflict: bool) -> str:
        """Return the JSON to store for a cell that was written or mutated.

        If `stored_text` is not the base of the changes, the updates are applied to it again.

        Raises:
            StateError: The change would overwrite a concurrent one. Without `detect_conflict`, a
                replacement does overwrite it.
        """
        definition = self.definition
        is_mutated = not self.is_written or self.is_mutated()
        if stored_text == self.base_text or (self.is_replaced and not detect_conflict):
            return definition.serialize_value(self.value) if is_mutated else self._text
        if is_mutated or self.is_replaced:
            raise StateError(
                f"{definition.path}: the state {definition.name!r} changed while this call "
                "ran, and its own change would undo that. Use update(fn), which composes."
            )
        value, _ = definition.load_value(stored_text)
        for update in self._updates:
            value = update(value)
        return definition.serialize_value(value)

    def has_value(self, text: str) -> bool:
        """Return whether the JSON `text` is the current value, including any mutation."""
        if self.is_mutated():
            return self.definition.encode_value(self.value) == text
        return self._text == text

    def mark_saved(self, text: str) -> None:
        """Record that the log has `text`, which is the current value."""
        if self._text != text:  # The saved change was a mutation.
            self._text = self._read_text = text
        self.base_text = text
        self._clear_writes()

    def rebase_writes(self, text: str) -> None:
        """Record that the log has `text`, and keep the later write unsaved."""
        self.base_text = text

    def mark_stale(self) -> None:
        """Discard the changes, which running tools may still see through the shared object.

        The next lookup loads the value again, and a further change to this object conflicts.
        """
        self.base_text = _INVALID_BASE
        self._clear_writes()
        self._text = self._read_text = self.definition.encode_value(self.read_value())

    def _clear_writes(self) -> None:
        self.is_written = False
        self.is_replaced = False
        self._updates = []
