"""The gateway's size and rate limits, and the token buckets that enforce the rates."""

import time
from dataclasses import dataclass

from viewfinder.gateway.auth import UserKey
from viewfinder.gateway.errors import RateLimitError

_MEBIBYTE = 2**20
_MINUTE = 60
_HOUR = 3600


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Limits on requests. Each process enforces them independently.

    Exceeding a size gives a 413 response, and exceeding a count or a rate gives a 429.

    Attributes:
        body_bytes: The size of a JSON body or a WebSocket frame, and the length of a message.
        nesting: The levels of arrays and objects in a JSON body.
        upload_bytes: The size of one file. Also the size of an AG-UI or AI SDK body, because
            those clients resend the history with its files.
        conversation_upload_bytes: The total size of one conversation's uploads.
        queued_messages: The unanswered messages in one conversation.
        streams: The open event streams of one user.
        requests_per_minute: The requests of one user.
        messages_per_minute: The messages, resumes, commands and channel posts of one user.
        upload_bytes_per_hour: The bytes that one user uploads.
        tokens_per_hour: The input and output tokens of one user. An accepted run may exceed it.
        stall_seconds: How long a write to a stream may block before the stream is closed.
    """

    body_bytes: int = _MEBIBYTE
    nesting: int = 64
    upload_bytes: int = 20 * _MEBIBYTE
    conversation_upload_bytes: int = 100 * _MEBIBYTE
    queued_messages: int = 500
    streams: int = 500
    requests_per_minute: int = 6000
    messages_per_minute: int = 1200
    upload_bytes_per_hour: int = 1024 * _MEBIBYTE
    tokens_per_hour: int = 50_000_000
    stall_seconds: float = 30


class TokenBucket:
    """A token bucket for each user, stored as the time at which it will be full again.

    Args:
        capacity: The number of tokens in a full bucket.
        refill_seconds: The time that an empty bucket takes to fill.
        unit: The unit of the rate in error messages, such as "requests a minute".
    """

    def __init__(self, capacity: int, refill_seconds: int, unit: str) -> None:
        self._capacity = capacity
        self._refill_seconds = refill_seconds
        self._unit = unit
        self._full_at: dict[UserKey, float] = {}
        self._next_eviction_at = 0.0

    def acquire_tokens(self, user_key: UserKey, count: int = 1) -> None:
        """Consume `count` tokens, or raise `RateLimitError` if the user has fewer."""
        self.check_tokens(user_key, count)
        self.consume_tokens(user_key, count)

    def check_tokens(self, user_key: UserKey, count: int = 1) -> None:
        """Raise `RateLimitError` if the user has fewer than `count` tokens."""
        seconds_until_full = max(self._full_at.get(user_key, 0) - time.monotonic(), 0)
        retry_after = seconds_until_full + self._to_seconds(count) - self._refill_seconds
        if retry_after > 0:
            message = f"The limit is {self._capacity:,} {self._unit}. Try again later."
            raise RateLimitError(message, retry_after)

    def consume_tokens(self, user_key: UserKey, count: int) -> None:
        """Remove `count` tokens from the user's bucket, even if that makes it negative."""
        now = time.monotonic()
        if now > self._next_eviction_at:
            self._evict_full_buckets(now)
        self._full_at[user_key] = max(self._full_at.get(user_key, 0), now) + self._to_seconds(count)

    def _evict_full_buckets(self, now: float) -> None:
        self._full_at = {
            user_key: full_at for user_key, full_at in self._full_at.items() if full_at > now
        }
        self._next_eviction_at = now + self._refill_seconds

    def _to_seconds(self, count: int) -> float:
        """Return the time that refilling `count` tokens takes."""
        return count * self._refill_seconds / self._capacity


class RateLimits:
    """The token bucket for each rate in `limits`."""

    def __init__(self, limits: Limits) -> None:
        self.requests = TokenBucket(limits.requests_per_minute, _MINUTE, "requests a minute")
        self.messages = TokenBucket(limits.messages_per_minute, _MINUTE, "messages a minute")
        self.uploads = TokenBucket(limits.upload_bytes_per_hour, _HOUR, "uploaded bytes an hour")
        self.model_tokens = TokenBucket(limits.tokens_per_hour, _HOUR, "tokens an hour")
