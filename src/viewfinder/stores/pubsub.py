"""Publish/subscribe between the processes that share a store, over a transport that loses packets.

Each event of a streamed reply has an offset. A subscriber that detects a gap requests the reply
again and skips the part that it already has, so watchers never receive a gap or a duplicate.
"""

import itertools
import math
import os
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from viewfinder.records.events import LogEvent
from viewfinder.records.ids import normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.records.live import LiveEvent, TextReset, TickStarted
from viewfinder.stores.base import Broadcast, Store, Watcher
from viewfinder.stores.packets import (
    DELTA_TYPES,
    EncodedEvent,
    OutgoingEvent,
    Packet,
    ReplyId,
    decode_packet,
    encode_outgoing_events,
    encode_packet,
    get_event_length,
)

SUBSCRIPTION_TTL = 6.0
"""Seconds for which a remote subscription stays valid unless it is renewed."""

_RENEWAL_INTERVAL = SUBSCRIPTION_TTL / 3
_MAX_QUEUE_LENGTH = 100_000
_REPLY_EVENT_TYPES = (*DELTA_TYPES, TextReset, TickStarted)
_REPLY_BOUNDARY_TYPES = frozenset({"replied", "run_finished", "taken"})
_NO_REPLY = ReplyId(seq=0, number=0)


@dataclass(slots=True)
class _ReplyBuffer:
    """The reply that this process is streaming, retained for subscribers that join late."""

    id: ReplyId
    length: int = 0
    events: list[LiveEvent] = field(default_factory=list)


@dataclass(slots=True)
class _SubscriberCursor:
    """What this process has delivered to its watchers of one conversation."""

    subscribed_at: float
    head: int | None = None
    reply_id: ReplyId = _NO_REPLY
    offset: int = 0


class PubSub:
    """The protocol state of one process. It does no I/O.

    A transport sends the result of `build_packet`, and passes what arrives to `receive_packet`.

    Args:
        notify_watchers: Delivers a head or a `Broadcast` to a conversation's local watchers.
        request_send: Asks the transport to call `build_packet` soon. It must not block.
    """

    def __init__(
        self,
        notify_watchers: Callable[[str, int | Broadcast], None],
        request_send: Callable[[], None],
    ) -> None:
        self._notify_watchers = notify_watchers
        self._request_send = request_send
        self._node_prefix = os.urandom(6).hex()
        self._reply_numbers = itertools.count(1)
        self._conversation_by_lease: dict[str, str] = {}
        self._reply_buffers: dict[str, _ReplyBuffer | None] = {}
        """Has a key for each conversation that this process has leased."""
        self._cursors: dict[str, _SubscriberCursor] = {}
        self._outgoing_events: deque[OutgoingEvent] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._resend_requests: deque[str] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._remote_subscription_expiry = -math.inf
        self._last_renewal_time = -math.inf

    @property
    def node_id(self) -> str:
        """This store's id among its peers. It changes in a forked process."""
        return f"{self._node_prefix}-{os.getpid()}"

    @property
    def has_remote_subscribers(self) -> bool:
        """Whether another process may be subscribed to live events."""
        return time.monotonic() < self._remote_subscription_expiry

    @property
    def has_outgoing_events(self) -> bool:
        """Whether live events are queued for the next packet."""
        return bool(self._outgoing_events)

    def add_subscription(self, conversation_id: str) -> None:
        """Start receiving `conversation_id`, and request its current reply from the start."""
        if conversation_id not in self._cursors:
            self._cursors[conversation_id] = _SubscriberCursor(subscribed_at=time.monotonic())
            self._resend_requests.append(conversation_id)

    def remove_subscription(self, conversation_id: str) -> None:
        """Stop receiving `conversation_id`."""
        self._cursors.pop(conversation_id, None)

    def renew_remote_subscription(self, renewed_at: float) -> None:
        """Publish live events for `SUBSCRIPTION_TTL` from the monotonic time `renewed_at`."""
        expiry = renewed_at + SUBSCRIPTION_TTL
        self._remote_subscription_expiry = max(self._remote_subscription_expiry, expiry)

    def reset_reply_buffer(self, conversation_id: str, lease_id: str) -> None:
        """Discard the buffered reply of `conversation_id`, which is leased under `lease_id`."""
        self._conversation_by_lease[lease_id] = conversation_id
        self._reply_buffers[conversation_id] = None

    def remove_reply_buffer(self, lease_id: str) -> None:
        """Stop buffering the conversation of `lease_id`, unless another local lease has it."""
        conversation_id = self._conversation_by_lease.pop(lease_id, None)
        if conversation_id and conversation_id not in list(self._conversation_by_lease.values()):
            self._reply_buffers.pop(conversation_id, None)

    def publish_event(self, conversation_id: str, seq: int, event: LiveEvent) -> None:
        """Queue `event`, emitted at the log position `seq`, for the other processes."""
        is_leased = conversation_id in self._reply_buffers
        reply_id = None
        offset = 0
        if is_leased and isinstance(event, _REPLY_EVENT_TYPES):
            reply = self._reply_buffers.get(conversation_id)
            if reply is None or type(event) is TickStarted:
                reply = _ReplyBuffer(ReplyId(seq, next(self._reply_numbers)))
                self._reply_buffers[conversation_id] = reply
            reply_id = reply.id
            offset = reply.length
            reply.length += get_event_length(event)
            reply.events.append(event)
        # A lease owner does not advertise its subscription, so other processes always publish.
        if not is_leased or self.has_remote_subscribers:
            self._outgoing_events.append(
                OutgoingEvent(conversation_id, seq, event, reply_id, offset)
            )
            self._request_send()

    def notify_head(self, conversation_id: str, head: int) -> None:
        """Notify local watchers that the log's last `seq` is `head`, which is 0 once deleted."""
        cursor = self._cursors.get(conversation_id)
        if cursor is None:
            return
        if cursor.head and not head:
            # If the id is reused, its reply ids start again from a low `seq`.
            cursor.reply_id = _NO_REPLY
        cursor.head = head
        self._notify_watchers(conversation_id, head)

    def get_notified_heads(self) -> dict[str, int | None]:
        """Return the last head that was delivered for each watched conversation, if any."""
        return {id: cursor.head for id, cursor in list(self._cursors.items())}

    def reconcile_heads(
        self, notified_heads: Mapping[str, int | None], stored_heads: Mapping[str, int]
    ) -> None:
        """Notify watchers of changes that they missed.

        Args:
            notified_heads: The result of `get_notified_heads` before `stored_heads` was read.
            stored_heads: The heads in the database. A missing id has no log.
        """
        for conversation_id, notified_head in notified_heads.items():
            stored_head = stored_heads.get(conversation_id, 0)
            cursor = self._cursors.get(conversation_id)
            # If the cursor has moved during the read, `stored_head` may be stale.
            if stored_head != notified_head and cursor and cursor.head == notified_head:
                self.notify_head(conversation_id, stored_head)

    def build_packet(self, heads: dict[str, int] | None = None) -> bytes | None:
        """Drain the queues into an encoded packet with `heads`. Return None if it is empty."""
        events = encode_outgoing_events(_drain_queue(self._outgoing_events))
        resend_requests = [
            conversation_id
            for conversation_id in set(_drain_queue(self._resend_requests))
            if conversation_id in self._cursors and conversation_id not in self._reply_buffers
        ]
        now = time.monotonic()
        is_subscriber = bool(resend_requests) or self._is_renewal_due(now)
        if not (events or heads or is_subscriber):
            return None
        if is_subscriber:
            self._last_renewal_time = now
        packet = Packet(
            sender=self.node_id,
            is_subscriber=is_subscriber,
            resend_requests=resend_requests,
            events=events,
            heads=heads or {},
        )
        return encode_packet(packet)

    def receive_packet(self, data: bytes, age: float = 0.0) -> None:
        """Process the packet `data`, sent `age` seconds ago. Malformed packets are ignored."""
        try:
            packet = decode_packet(data)
        except ValueError:
            return
        if packet.sender == self.node_id:
            return
        sent_at = time.monotonic() - age
        if packet.is_subscriber:
            self.renew_remote_subscription(sent_at)
        for conversation_id in packet.resend_requests:
            self._resend_reply(conversation_id)
        self._deliver_events(packet.events, sent_at)
        for conversation_id, head in packet.heads.items():
            self.notify_head(conversation_id, head)

    def _is_renewal_due(self, now: float) -> bool:
        if now - self._last_renewal_time <= _RENEWAL_INTERVAL:
            return False
        return any(id not in self._reply_buffers for id in list(self._cursors))

    def _resend_reply(self, conversation_id: str) -> None:
        reply = self._reply_buffers.get(conversation_id)
        if reply is None:
            return
        offset = 0
        for event in list(reply.events):
            self._outgoing_events.append(
                OutgoingEvent(conversation_id, reply.id.seq, event, reply.id, offset)
            )
            offset += get_event_length(event)
        self._request_send()

    def _deliver_events(self, encoded_events: list[EncodedEvent], sent_at: float) -> None:
        groups = itertools.groupby(encoded_events, lambda item: (item.conversation_id, item.seq))
        for (conversation_id, seq), group in groups:
            cursor = self._cursors.get(conversation_id)
            if cursor is None or sent_at < cursor.subscribed_at:
                continue
            new_parts = (self._extract_new_part(encoded, cursor) for encoded in group)
            events = [event for event in new_parts if event is not None]
            if events:
                self._notify_watchers(conversation_id, Broadcast(seq, events))

    def _extract_new_part(
        self, encoded: EncodedEvent, cursor: _SubscriberCursor
    ) -> LiveEvent | None:
        """Return the part of `encoded` that follows `cursor`, and advance `cursor`.

        Returns None for a duplicate. After a gap it returns None and requests a resend.
        """
        try:
            event = encoded.decode_event()
        except msgspec.DecodeError:  # A newer release may have new event types.
            return None
        if encoded.reply_id is None:
            return event
        if encoded.reply_id > cursor.reply_id:
            cursor.reply_id = encoded.reply_id
            cursor.offset = 0
        end_offset = encoded.offset + get_event_length(event)
        if encoded.reply_id < cursor.reply_id or end_offset <= cursor.offset:
            return None
        overlap = cursor.offset - encoded.offset
        if overlap < 0:
            self._resend_requests.append(encoded.conversation_id)
            self._request_send()
            return None
        cursor.offset = end_offset
        if isinstance(event, DELTA_TYPES):
            return type(event)(event.text[overlap:])
        return event


def _drain_queue[T](queue: deque[T]) -> list[T]:
    """Remove and return the current items of `queue`, while other threads may append to it."""
    return [queue.popleft() for _ in range(len(queue))]


class PubSubStore(Store):
    """The base of stores that several processes share. A subclass is the transport of `_pubsub`."""

    def __init__(self) -> None:
        super().__init__()
        self._pubsub = PubSub(notify_watchers=self.notify, request_send=self._request_send)

    @abstractmethod
    def _request_send(self) -> None:
        """Start the transport if necessary, and have it send a packet soon. Never blocks."""

    def watch(self, id: str, watcher: Watcher) -> Callable[[], None]:
        id = normalize_id(id, "id=")
        with self._subscriptions_lock:
            remove_watcher = super().watch(id, watcher)
            self._pubsub.add_subscription(id)
        self._request_send()

        def cancel_subscription() -> None:
            with self._subscriptions_lock:
                remove_watcher()
                if id not in self._subscriptions:
                    self._pubsub.remove_subscription(id)

        return cancel_subscription

    def broadcast(self, id: str, seq: int, event: LiveEvent) -> None:
        self._pubsub.publish_event(id, seq, event)

    def release(self, lease_id: str) -> None:
        super().release(lease_id)
        self._pubsub.remove_reply_buffer(lease_id)

    def _notify_append(self, info: ConversationInfo, events: Sequence[LogEvent]) -> None:
        """Update the reply buffer and notify local watchers, after `events` are committed."""
        if info.holder in self._leases and any(
            event.type in _REPLY_BOUNDARY_TYPES for event in events
        ):
            self._pubsub.reset_reply_buffer(info.id, info.holder)
        self._pubsub.notify_head(info.id, info.seq)
