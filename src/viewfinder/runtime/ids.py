"""Validation and generation of the ids and names that a log stores."""

import os

from viewfinder.records.errors import UsageError
from viewfinder.records.ids import normalize_id

_MAX_CONVERSATION_ID_LENGTH = 512


def generate_id(byte_count: int = 16) -> str:
    """Return `byte_count` random bytes in hexadecimal."""
    return os.urandom(byte_count).hex()


def resolve_input_id(value: object) -> str:
    """Return the caller's id for an input, or a random one if `value` is None or empty."""
    return normalize_id(value, "An id") or generate_id()


def resolve_conversation_id(value: object) -> str:
    """Return the caller's id for a conversation, or a random one if `value` is None.

    Raises:
        UsageError: The id is empty, too long or not printable.
    """
    id = value if type(value) is str else normalize_id(value, "A conversation's id")
    if id is None:
        return generate_id()
    if not (0 < len(id) <= _MAX_CONVERSATION_ID_LENGTH and id.isprintable()):
        raise UsageError(
            "A conversation's id is printable text of 1 to "
            f"{_MAX_CONVERSATION_ID_LENGTH} characters."
        )
    return id
