"""The retry policy: the delay before a retry, and the content that a retry omits."""

import random
import re
from collections.abc import Sequence
from copy import replace
from itertools import pairwise

from viewfinder.models.media import convert_media_to_text, is_text_file
from viewfinder.models.messages import find_new_input_indexes
from viewfinder.records.calls import Request
from viewfinder.records.content import Media, Message
from viewfinder.records.errors import ModelError

_MAX_RETRY_AFTER = 120
"""If a provider asks to wait for more seconds than this, the call fails and the caller decides."""
_INITIAL_BACKOFF = 0.5
_MAX_BACKOFF = 8
_MAX_BACKOFF_EXPONENT = 10  # Prevents a float overflow when `max_retries` is very large.
_MIN_JITTER_FACTOR = 0.75

_SIGNATURE_ERROR_PATTERN = re.compile(
    r"signature|encrypted.content|thinking.+modified|srvtoolu_", re.IGNORECASE
)
_MEDIA_ERROR_PATTERN = re.compile(r"support \w+ input", re.IGNORECASE)
_CONTENT_FILTER_PATTERN = re.compile(
    r"content.(management|filter)|usage polic|content exists risk", re.IGNORECASE
)
_FILTERED_PLACEHOLDER = Message.of(
    "user", "[A message is left out: the provider's filter refused it.]"
)


def compute_retry_delay(error: ModelError, retry_count: int) -> float | None:
    """Return the seconds to wait after `error`, or None if the request must not be retried.

    The delay is the provider's `retry_after`, or else an exponential backoff in `retry_count`.
    """
    if not error.retryable:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= _MAX_RETRY_AFTER else None
    backoff = _INITIAL_BACKOFF * 2.0 ** min(retry_count, _MAX_BACKOFF_EXPONENT)
    return min(backoff, _MAX_BACKOFF) * random.uniform(_MIN_JITTER_FACTOR, 1)


def remove_rejected_content(request: Request, error: ModelError, origin: str) -> Request | None:
    """Return `request` without the content that `error` rejects, or None if there is none.

    A signature may be bound to another account, a model may be text-only, and a content filter
    may reject a message. None of this can be detected in advance, and every later request would
    fail in the same way. New input is kept, so that its sender receives the error.

    Args:
        request: The request that failed.
        error: The provider's error.
        origin: The `Message.origin` of this model's replies.
    """
    error_text = str(error)
    # OpenRouter returns 404 when a text-only model is sent an image.
    is_media_error = error.kind == "not_found" and _MEDIA_ERROR_PATTERN.search(error_text)
    if error.kind != "invalid_request" and not is_media_error:
        return None

    messages = list(request.messages)
    new_input_indexes = find_new_input_indexes(request)
    if _SIGNATURE_ERROR_PATTERN.search(error_text):
        for index, message in enumerate(request.messages):
            if message.origin == origin:  # A reply without an origin is sent without signatures.
                messages[index] = replace(message, origin=None)
    elif _CONTENT_FILTER_PATTERN.search(error_text):
        for index in _find_unanswered_indexes(request.messages) - new_input_indexes:
            messages[index] = _FILTERED_PLACEHOLDER
    else:  # Many errors about media do not mention it: "content must be a string".
        for index, message in enumerate(request.messages):
            if index not in new_input_indexes:
                messages[index] = _replace_media_with_text(message)
    return None if messages == list(request.messages) else replace(request, messages=messages)


def _find_unanswered_indexes(messages: Sequence[Message]) -> set[int]:
    """Return the indexes of user messages that another user message follows before any reply."""
    turn_indexes = [
        index for index, message in enumerate(messages) if message.role in ("user", "assistant")
    ]
    return {
        index
        for index, next_index in pairwise(turn_indexes)
        if messages[index].role == messages[next_index].role == "user"
    }


def _replace_media_with_text(message: Message) -> Message:
    if message.role == "assistant" or all(map(is_text_file, message.media)):
        return message
    parts = [convert_media_to_text(part) if type(part) is Media else part for part in message.parts]
    return replace(message, parts=Message.of(message.role, parts).parts)
