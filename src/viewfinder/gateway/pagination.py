"""The cursor for paging through a list of conversations."""

import base64
from typing import NamedTuple

import msgspec

from viewfinder import ConversationInfo
from viewfinder.gateway.errors import BadRequestError

MAX_PAGE_SIZE = 200


class PageCursor(NamedTuple):
    """The sort key of the last conversation of a page."""

    updated_at: float
    conversation_id: str


def encode_cursor(last_info: ConversationInfo) -> str:
    """Return the opaque cursor for the page that follows the conversation `last_info`."""
    cursor = PageCursor(last_info.updated_at, last_info.id)
    return base64.urlsafe_b64encode(msgspec.json.encode(cursor)).decode()


def decode_cursor(text: str) -> PageCursor:
    """Decode a result of `encode_cursor`.

    Raises:
        BadRequestError: `text` is not such a result.
    """
    try:
        cursor = msgspec.json.decode(base64.urlsafe_b64decode(text), type=PageCursor)
    except ValueError, msgspec.DecodeError:
        cursor = None
    if cursor is None or not cursor.conversation_id.isprintable():
        raise BadRequestError("`before` must be the `next` of the page before.")
    return cursor
