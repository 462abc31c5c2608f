"""The packets in which processes exchange live events and log heads.

Processes of different releases share a store during a rolling deploy, so the encoded field names
of `Packet` and the field order of `EncodedEvent` must not change.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from viewfinder.records.events import LogEvent
from viewfinder.records.live import ChildEvent, LiveEvent, ReasoningDelta, TextDelta
from viewfinder.stores.codec import create_empty_blob

logger = logging.getLogger("viewfinder")

DELTA_TYPES = (TextDelta, ReasoningDelta)
_MAX_EVENT_BYTES = 2**20


class ReplyId(NamedTuple):
    """Identifies one streamed model reply. A later reply compares greater."""

    seq: int
    """The log's last `seq` when the reply started."""
    number: int


class OutgoingEvent(NamedTuple):
    """A live event that is queued for sending."""

    conversation_id: str
    seq: int
    event: LiveEvent
    reply_id: ReplyId | None = None
    """The reply that the event is part of, if any."""
    offset: int = 0
    """The total `get_event_length` of that reply's earlier events."""


class _ChildHeader(NamedTuple):
    """The fields of a `ChildEvent` other than the event that it wraps."""

    call: str
    conversation: str
    agent: str


class EncodedEvent(msgspec.Struct, array_like=True):
    """An `OutgoingEvent` in a packet. Only processes that watch the conversation decode `event`."""

    conversation_id: str
    seq: int
    reply_id: ReplyId | None
    offset: int
    child_headers: list[_ChildHeader]
    """The `ChildEvent` wrappers around `event`, outermost first."""
    event: msgspec.Raw

    def decode_event(self) -> LiveEvent:
        """Return the live event. Raises `msgspec.DecodeError` if its type is unknown."""
        event: LiveEvent = _decode_event(self.event)
        for header in reversed(self.child_headers):
            event = ChildEvent(header.call, header.conversation, header.agent, event)
        return event


class Packet(msgspec.Struct, omit_defaults=True):
    """One batch of notifications from one process to all others."""

    sender: str
    is_subscriber: bool = msgspec.field(default=False, name="listening")
    """Whether the sender subscribes to live events."""
    resend_requests: list[str] = msgspec.field(default=[], name="wants")
    """The ids of the conversations whose current reply the sender needs from its start."""
    events: list[EncodedEvent] = msgspec.field(default=[], name="items")
    heads: dict[str, int] = {}
    """The last `seq` of each log that the sender has changed, by conversation id."""


encode_packet = msgspec.json.Encoder().encode
decode_packet = msgspec.json.Decoder(Packet).decode
# Only the hashes of a sub-agent's files are sent. Its own log has their contents.
_encode_event = msgspec.json.Encoder(enc_hook=lambda blob: blob.hash).encode
_decode_event = msgspec.json.Decoder(LiveEvent | LogEvent, dec_hook=create_empty_blob).decode


def get_event_length(event: LiveEvent) -> int:
    """Return the amount by which `event` advances the offset in its reply."""
    return len(event.text) if isinstance(event, DELTA_TYPES) else 1


def encode_outgoing_events(queued: Iterable[OutgoingEvent]) -> list[EncodedEvent]:
    """Encode `queued` in order within each conversation, merging adjacent deltas.

    An event is dropped if it is not JSON, or if it is oversized and not part of a reply.
    """
    encoded_events = []
    by_conversation = sorted(queued, key=lambda outgoing: outgoing.conversation_id)
    for conversation_id, seq, event, reply_id, offset in _merge_deltas(by_conversation):
        child_headers = []
        while isinstance(event, ChildEvent):
            child_headers.append(_ChildHeader(event.call, event.conversation, event.agent))
            event = event.event
        try:
            data = _encode_event(event)
        except AttributeError, TypeError, ValueError:
            logger.warning(
                "A %s event of %s is not JSON, so it is not sent to other processes.",
                event.type,
                conversation_id,
            )
            continue
        if reply_id or len(data) <= _MAX_EVENT_BYTES:
            encoded_events.append(
                EncodedEvent(
                    conversation_id=conversation_id,
                    seq=seq,
                    reply_id=reply_id,
                    offset=offset,
                    child_headers=child_headers,
                    event=msgspec.Raw(data),
                )
            )
    return encoded_events


def _merge_deltas(queued: list[OutgoingEvent]) -> Iterator[OutgoingEvent]:
    """Replace each sequence of contiguous deltas with one delta."""
    index = 0
    while index < len(queued):
        first = queued[index]
        index += 1
        if not isinstance(first.event, DELTA_TYPES):
            yield first
            continue
        texts = [first.event.text]
        end_offset = first.offset + len(first.event.text)
        while index < len(queued):
            text = _get_continuation_text(first, queued[index], end_offset)
            if text is None:
                break
            texts.append(text)
            end_offset += len(text)
            index += 1
        yield first._replace(event=type(first.event)("".join(texts)))


def _get_continuation_text(
    first: OutgoingEvent, candidate: OutgoingEvent, end_offset: int
) -> str | None:
    """Return the text of `candidate` if it continues the delta `first` at `end_offset`."""
    if (
        isinstance(candidate.event, DELTA_TYPES)
        and type(candidate.event) is type(first.event)
        and candidate.offset == end_offset
        and candidate.reply_id == first.reply_id
        and candidate.seq == first.seq
        and candidate.conversation_id == first.conversation_id
    ):
        return candidate.event.text
    return None
