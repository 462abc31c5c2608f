"""The stream structure that AG-UI and the Vercel AI SDK share: blocks with a start and an end."""

import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from typing import Literal, NamedTuple

from viewfinder.gateway import protocol
from viewfinder.gateway.adapters.turn import Turn
from viewfinder.gateway.streams import EventStream

type BlockKind = Literal["text", "reasoning"]

NO_INPUT_MESSAGE = "There is nothing to answer. End `messages` with one from the user."


class Block(NamedTuple):
    """A contiguous span of a reply's text or reasoning."""

    kind: BlockKind
    id: str


class StreamEncoder(ABC):
    """Translates a turn's client events into calls of the `on_*` methods.

    A subclass implements those methods by calling `emit_event` with its protocol's events.

    Args:
        turn: The turn whose run is streamed.
        known_call_ids: The tool calls that the client already has.
        client_tool_names: The tools that the client executes. Their calls are sent when the run
            pauses for them, not when they start.

    Attributes:
        reply_id: The id of the reply that is being streamed, or whose tools are running.
    """

    def __init__(
        self, turn: Turn, known_call_ids: Collection[str], client_tool_names: Collection[str] = ()
    ) -> None:
        self.turn = turn
        self.reply_id = _generate_id()
        self._known_call_ids = set(known_call_ids)
        if turn.has_answered:  # The client has the calls that the run paused for.
            waits = turn.initial_info.pending
            self._known_call_ids.update(wait.call for wait in waits if not wait.detached)
        self._client_tool_names = client_tool_names
        self._buffer: list[protocol.Json | bytes] = []
        self._open_block: Block | None = None
        self._sent_lengths: Counter[BlockKind] | None = None
        """The characters sent of each kind for the current reply. None between replies."""

    def create_response(self, headers: Mapping[str, str] = frozendict()) -> EventStream:
        """Return the response that streams the turn, with any extra `headers`."""
        headers = {"x-conversation-id": self.turn.chat.id, **headers}
        return self.turn.context.create_event_stream(self._encode_batches(), headers)

    def emit_event(self, event_type: str, **fields: object) -> None:
        """Append a JSON event to the next batch."""
        self._buffer.append({"type": event_type, **fields})

    def emit_raw_data(self, data: bytes) -> None:
        """Append a server-sent event whose `data` is not JSON to the next batch."""
        self._buffer.append(data)

    async def _encode_batches(self) -> AsyncGenerator[Sequence[object]]:
        final_event: protocol.RunFinished | protocol.RunPaused | None = None
        self.on_stream_start()
        async with aclosing(self.turn.iter_batches()) as batches:
            yield self._flush_buffer()
            async for batch in batches:
                for event in batch:
                    self._encode_event(event)
                    if isinstance(event, protocol.RunFinished | protocol.RunPaused):
                        final_event = event
                yield self._flush_buffer()
        await self._encode_run_end(final_event)
        yield self._flush_buffer()

    def _flush_buffer(self) -> Sequence[object]:
        batch = self._buffer
        self._buffer = []
        return batch

    def _encode_event(self, event: protocol.ClientEvent) -> None:
        match event.type:
            case "text_delta":
                self._write_text("text", event.text)
            case "reasoning_delta":
                self._write_text("reasoning", event.text)
            case "text_reset" if self._sent_lengths is not None:
                self._end_reply()
                self.on_reply_reset()
            case "replied":
                self._write_missing_text(event.message)
                self._end_reply()
                self.on_sources(event.message.sources)
            case "tool_started" if event.name not in self._client_tool_names:
                self._write_call_once(event.call, event.name, event.arguments)
            case "tool_finished" if event.outcome == "pending":
                # Both protocols allow a call only one result.
                self.on_custom_event("tool_pending", {"call": event.call, "name": event.name})
            case "tool_finished":
                self._write_call_once(event.call, event.name, arguments=None)
                self.on_tool_result(event)
                self.on_sources(event.sources)
            case "cited":
                self.on_sources(event.sources)
            case "suggested" | "tool_progress":
                self.on_custom_event(event.type, event)

    async def _encode_run_end(
        self, event: protocol.RunFinished | protocol.RunPaused | None
    ) -> None:
        self._close_block()
        if event is None:  # The message was withdrawn from the queue.
            await self.on_run_end("aborted", waits=[])
        elif event.error:
            self.on_run_error(event.error)
        elif event.type == "run_finished":
            await self.on_run_end(event.reason, waits=[])
        else:
            waits = await self.turn.load_open_waits()
            for wait in waits:
                self._write_waiting_call(wait)
            await self.on_run_end("waiting", waits)

    def _ensure_reply_started(self) -> Counter[BlockKind]:
        """Start a reply unless one is in progress, and return its `_sent_lengths`."""
        if self._sent_lengths is None:
            self._sent_lengths = Counter()
            self.reply_id = _generate_id()
            self.on_reply_start()
        return self._sent_lengths

    def _end_reply(self) -> None:
        self._close_block()
        self._sent_lengths = None

    def _write_text(self, kind: BlockKind, text: str) -> None:
        if not text:
            return
        sent_lengths = self._ensure_reply_started()
        if self._open_block is None or self._open_block.kind != kind:
            self._close_block()
            is_first_text = kind == "text" and not sent_lengths["text"]
            self._open_block = Block(kind, self.reply_id if is_first_text else _generate_id())
            self.on_block_start(self._open_block)
        sent_lengths[kind] += len(text)
        self.on_block_delta(self._open_block, text)

    def _write_missing_text(self, message: protocol.ChatMessage) -> None:
        """Write the text whose deltas preceded this stream, or were lost between processes."""
        sent_lengths = self._ensure_reply_started()
        missing_reasoning = "" if sent_lengths["reasoning"] else message.reasoning
        missing_text = message.text[sent_lengths["text"] :]
        if sent_lengths["text"]:  # Complete the open text block before starting another.
            self._write_text("text", missing_text)
            self._write_text("reasoning", missing_reasoning)
        else:
            self._write_text("reasoning", missing_reasoning)
            self._write_text("text", missing_text)

    def _close_block(self) -> None:
        if self._open_block is not None:
            self.on_block_end(self._open_block)
            self._open_block = None

    def _write_waiting_call(self, wait: protocol.OpenWait) -> None:
        if wait.kind == "page" and wait.can_answer:
            self._write_call_once(wait.call, wait.data["action"], wait.data["arguments"])
        else:
            self._write_call_once(wait.call, wait.name, wait.arguments)

    def _write_call_once(self, call_id: str, name: str, arguments: protocol.Json | None) -> None:
        if call_id not in self._known_call_ids:
            self._known_call_ids.add(call_id)
            self.on_tool_call(call_id, name, arguments or {})

    @abstractmethod
    def on_stream_start(self) -> None:
        """Emit the first event of the stream."""

    @abstractmethod
    def on_reply_start(self) -> None:
        """Handle the start of the reply `reply_id`."""

    @abstractmethod
    def on_reply_reset(self) -> None:
        """Invalidate the blocks of the current reply, whose model call is being repeated."""

    @abstractmethod
    def on_block_start(self, block: Block) -> None:
        """Emit the start of `block`."""

    @abstractmethod
    def on_block_delta(self, block: Block, text: str) -> None:
        """Emit `text` as the next part of `block`."""

    @abstractmethod
    def on_block_end(self, block: Block) -> None:
        """Emit the end of `block`."""

    @abstractmethod
    def on_tool_call(self, call_id: str, name: str, arguments: protocol.Json) -> None:
        """Emit a call of the tool `name`. `arguments` is empty if clients may not see them."""

    @abstractmethod
    def on_tool_result(self, event: protocol.ToolFinished) -> None:
        """Emit the result of a call that the client already has."""

    @abstractmethod
    def on_sources(self, sources: Sequence[protocol.Source]) -> None:
        """Emit `sources`, which may be empty."""

    @abstractmethod
    def on_custom_event(self, name: str, value: object) -> None:
        """Emit `value` through the protocol's extension mechanism, under `name`."""

    @abstractmethod
    def on_run_error(self, error: protocol.RunFailure) -> None:
        """End the stream with `error`."""

    @abstractmethod
    async def on_run_end(self, reason: str, waits: Sequence[protocol.OpenWait]) -> None:
        """End the stream. `reason` is that of the `RunResult`, and `waits` are the open waits."""


def get_visible_result(event: protocol.ToolFinished) -> object:
    """Return the call's result if it is shared, else what the tool shared, else its outcome."""
    if event.result is not None:
        return event.result
    if event.shared is not None:
        return event.shared
    return event.outcome


def _generate_id() -> str:
    return secrets.token_hex(8)
