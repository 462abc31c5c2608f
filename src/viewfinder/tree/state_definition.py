"""The declaration of one state, and the serialization of its values."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from viewfinder.records.errors import StateError
from viewfinder.tools.schemas import describe_errors
from viewfinder.tree.codecs import get_codec
from viewfinder.tree.unknown_fields import find_unknown_field

IMMUTABLE_TYPES = frozenset({str, int, float, bool, type(None)})

_MAX_ERROR_LENGTH = 200


class SpareCopy(Struct):
    """The copy that a round-trip check decoded. The next reader takes it instead of decoding."""

    value_type: Any
    text: str
    value: Any


class StateDefinition(Struct, eq=False):
    """The arguments of one `use_state` call."""

    key: str
    """The key under which the log stores the value."""
    name: str
    path: str
    """The path of the component that declared the state."""
    default: Any
    """The default value, or a function that returns it."""
    value_type: Any
    migrate: Callable[[Any], Any] | None
    spare_copies: dict[str, SpareCopy]
    """The conversation's spare copies by state key. They outlast this definition."""
    verified_texts: dict[str, tuple[Any, str]]
    """By state key: the last type and stored JSON in which no unknown field was found."""

    def encode_value(self, value: Any) -> str:
        """Return the JSON text of `value`, without a round-trip check."""
        return get_codec(self.value_type).encode(value).decode()

    def decode_value(self, text: str) -> Any:
        """Return a value for the JSON `text` that no other code references."""
        spare = self.spare_copies.get(self.key)
        is_usable = spare is not None and spare.text == text and spare.value_type == self.value_type
        # `pop` is atomic, so only one thread receives the copy.
        if spare is not None and is_usable and self.spare_copies.pop(self.key, None) is spare:
            return spare.value
        return get_codec(self.value_type).decode(text)

    def serialize_value(self, value: Any) -> str:
        """Return the JSON text of `value`, or raise `StateError` if it does not round-trip."""
        try:
            text = self.encode_value(value)
            copy = self.decode_value(text)
            if copy == value:
                if type(copy) not in IMMUTABLE_TYPES:
                    self.spare_copies[self.key] = SpareCopy(self.value_type, text, copy)
                return text
            problem = "it is not equal after a round trip through JSON"
        except Exception as error:
            problem = _describe_error(error)
        raise StateError(
            f"{self.path}: the state {self.name!r}, of type {self._type_name}, cannot "
            f"store this {type(value).__name__}: {problem}. Store JSON values, dataclasses or "
            "Pydantic models, and name their type, as in use_state(..., type=list[Item]). For a "
            "live object, use use_ref."
        )

    def load_value(self, stored_text: str | None) -> tuple[Any, str]:
        """Return the value of the JSON `stored_text`, and the encoding of that value.

        If `stored_text` is None, the value is a copy of the default.

        Raises:
            StateError: `stored_text` does not match the type or has a field that the type does not
                know, and there is no `migrate` function.
        """
        if stored_text is None:
            return self._copy_value(self.default() if callable(self.default) else self.default)
        try:
            value = self.decode_value(stored_text)
        except ValueError as error:
            problem = _describe_error(error)
        else:
            text = self.encode_value(value)
            field_path = None if text == stored_text else self._find_lost_field(stored_text, value)
            if field_path is None:
                return value, text
            problem = f"the type has no field {field_path!r}, so a write would lose it"
        if self.migrate:
            return self._copy_value(self.migrate(msgspec.json.decode(stored_text)))
        raise StateError(
            f"{self.path}: the stored state {self.name!r} no longer fits {self._type_name}: "
            f"{problem}. It is unchanged in the log. Pass migrate= to convert the stored JSON, "
            "give new fields defaults, or use a new name."
        )

    def _copy_value(self, value: Any) -> tuple[Any, str]:
        """Return a copy of `value` that no other code references, and its encoding."""
        copy = self.decode_value(self.serialize_value(value))
        return copy, self.encode_value(copy)

    def _find_lost_field(self, stored_text: str, value: Any) -> str | None:
        """Return the path of a field of `stored_text` that its decoded `value` does not have."""
        if self.verified_texts.get(self.key) == (self.value_type, stored_text):
            return None
        field_path = find_unknown_field(get_codec(self.value_type), stored_text, value)
        if field_path is None:
            self.verified_texts[self.key] = (self.value_type, stored_text)
        return field_path

    @property
    def _type_name(self) -> str:
        value_type = self.value_type
        return value_type.__name__ if isinstance(value_type, type) else str(value_type)


def _describe_error(error: Exception) -> str:
    """Describe a codec's exception without quoting the value, which may be a secret."""
    if hasattr(error, "errors"):  # A `ValidationError`. `isinstance` would import Pydantic.
        return describe_errors(error)  # type: ignore[arg-type]
    if "input_value" in str(error):
        return "it does not match the type"
    return str(error)[:_MAX_ERROR_LENGTH]
