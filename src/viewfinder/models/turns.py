"""Encoding of a history as a JSON array of turns, from messages that are each encoded once."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, get_args

from viewfinder.records.content import Message, Role


class ResultWithMedia(NamedTuple):
    """An encoded tool result whose media must be sent as user input, after all the results."""

    result: bytes
    media: bytes


type EncodedMessage = bytes | ResultWithMedia

type Separators = Mapping[str, Mapping[str, bytes]]
"""The bytes between two messages, as `separators[previous_role][next_role]`."""

_BOUNDARY = ""
"""The role that represents the start and the end of the history."""
_ROLES: tuple[str, ...] = (_BOUNDARY, *get_args(Role))
_EMPTY_REPLY = Message("assistant")


def build_separators(
    get_turn_prefix: Callable[[str], bytes], placeholder_block: bytes
) -> Separators:
    """Return the separator for every pair of roles.

    Args:
        get_turn_prefix: Returns the bytes that open a role's turn, which `]}` closes. Adjacent
            messages with the same prefix share a turn. With an empty prefix, each of a message's
            blocks is an item of the array itself.
        placeholder_block: The content of the user turn that is inserted if the history is empty
            or starts with an assistant message.
    """

    def build_separator(previous_role: str, next_role: str) -> bytes:
        if previous_role == _BOUNDARY:
            if next_role not in (_BOUNDARY, "assistant"):
                return get_turn_prefix(next_role)
            return get_turn_prefix("user") + placeholder_block + build_separator("user", next_role)
        previous_prefix = get_turn_prefix(previous_role)
        turn_suffix = b"]}" if previous_prefix else b""
        if next_role == _BOUNDARY:
            return turn_suffix
        next_prefix = get_turn_prefix(next_role)
        return b"," if next_prefix == previous_prefix else turn_suffix + b"," + next_prefix

    return {
        previous_role: {role: build_separator(previous_role, role) for role in _ROLES}
        for previous_role in _ROLES
    }


def encode_turns(
    messages: Sequence[Message],
    origin: str,
    encode_message: Callable[[Message, Message], EncodedMessage],
    separators: Separators,
) -> list[bytes]:
    """Return the fragments of the array of turns, without its brackets.

    Args:
        messages: The history.
        origin: The key under which each message caches its encoding.
        encode_message: Encodes a message that has no cached encoding. It also receives the last
            assistant message up to that one. It returns empty bytes to omit the message.
        separators: The result of `build_separators`.
    """
    fragments: list[bytes] = []
    deferred_media: list[bytes] = []
    next_separators = separators[_BOUNDARY]
    last_reply = _EMPTY_REPLY
    for message in messages:
        role = message.role
        if role == "assistant":
            last_reply = message
        encoded = message.get_cached_encoding(origin)
        if encoded is None:
            encoded = encode_message(message, last_reply)
            message.cache_encoding(origin, encoded)
        if role == "tool":
            if type(encoded) is ResultWithMedia:
                deferred_media.append(encoded.media)
                encoded = encoded.result
        elif deferred_media:
            fragments += (next_separators["user"], b",".join(deferred_media))
            next_separators = separators["user"]
            deferred_media.clear()
        if encoded:
            fragments.append(next_separators[role])
            fragments.append(encoded)
            next_separators = separators[role]
    if deferred_media:
        fragments += (next_separators["user"], b",".join(deferred_media))
        next_separators = separators["user"]
    fragments.append(next_separators[_BOUNDARY])
    return fragments
