"""Message ids, which clients use, and input ids, which identify the same messages in the log."""

import secrets

_CLIENT_PREFIX = "client:"
"""Prevents a client from choosing the id of an input that the runtime creates."""
_RUNTIME_PREFIXES = ("event:", "report:")


def generate_message_id() -> str:
    """Return a random id for a message that was sent without one."""
    return secrets.token_hex(12)


def to_input_id(message_id: str) -> str:
    """Return the id in the log of the client message `message_id`."""
    return _CLIENT_PREFIX + message_id


def to_message_id(input_id: str) -> str:
    """Return the id under which clients see the input `input_id`."""
    return input_id.removeprefix(_CLIENT_PREFIX)


def is_runtime_input(input_id: str) -> bool:
    """Whether `input_id` belongs to an application event or a sub-agent's report."""
    return input_id.startswith(_RUNTIME_PREFIXES)
