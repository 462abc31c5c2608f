"""Reading of replies from the Messages API."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from viewfinder.models.encoding import encode_json, extract_provider_fields
from viewfinder.models.provider_errors import parse_provider_error
from viewfinder.models.reader import Payload, ReplyReader, create_decoder
from viewfinder.records.calls import Stop, Usage
from viewfinder.records.content import Json, Opaque, Part, Reasoning, Text
from viewfinder.records.errors import ModelError
from viewfinder.records.interchange import parse_call
from viewfinder.records.model import Emit

_STOPS_BY_STOP_REASON: frozendict[str, Stop] = frozendict(
    max_tokens="length",
    model_context_window_exceeded="length",
    refusal="refusal",
    pause_turn="pause",
)


class _Delta(Payload):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Json | None = None
    content: str | None = None
    stop_reason: str | None = None


class _Event(Payload):
    """A stream event, the message inside `message_start`, or a complete response."""

    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Event | str | None = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    error: Any = None


_decode_event = create_decoder(_Event)


@dataclass(slots=True)
class _PartialBlock:
    fields: Json
    chunks: list[str] = field(default_factory=list)
    """The streamed text, thinking or JSON arguments."""


class AnthropicReader(ReplyReader):
    """Builds a reply from a Messages API response."""

    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._blocks_by_index: dict[int, _PartialBlock] = {}
        self._token_counts: Json = {}
        self._stop_reason = ""

    def _parse_body(self, body: bytes) -> None:
        message = _decode_event(body)
        self._apply_message(message)
        if message.content is not None:
            self._finish_message()

    def _parse_event(self, payload: bytes) -> None:
        event = _decode_event(payload)
        if event.type == "content_block_delta" and event.delta:
            self._apply_delta(self._blocks_by_index[event.index], event.delta)
        elif event.content_block:
            self._start_block(event.index, event.content_block)
        elif event.type == "message_stop":
            self._finish_message()
        else:
            self._apply_message(event.message if isinstance(event.message, _Event) else event)

    def _apply_message(self, message: _Event) -> None:
        """Apply the message-level fields: the error, content, stop reason and usage."""
        if message.error or message.type == "error":
            raise parse_provider_error(message.error or message.message)
        for index, fields in enumerate(message.content or ()):
            self._start_block(index, fields)
        self._stop_reason = (message.delta or message).stop_reason or self._stop_reason
        if message.usage:  # The counts are cumulative, and a later event may omit some.
            self._token_counts |= {name: count for name, count in message.usage.items() if count}

    def _start_block(self, index: int, fields: Json) -> None:
        block = self._blocks_by_index[index] = _PartialBlock(fields)
        if fields["type"] == "text":
            self._apply_delta(block, _Delta(text=fields.pop("text", None)))
        elif fields["type"] == "thinking":
            self._apply_delta(block, _Delta(thinking=fields.pop("thinking", None)))

    def _apply_delta(self, block: _PartialBlock, delta: _Delta) -> None:
        if delta.text:
            block.chunks.append(delta.text)
            self._emit_text_delta(delta.text)
        elif delta.thinking:
            block.chunks.append(delta.thinking)
            self._emit_reasoning_delta(delta.thinking)
        elif delta.partial_json:
            block.chunks.append(delta.partial_json)
        elif delta.signature:
            block.fields["signature"] = delta.signature
        elif delta.citation:
            block.fields["citations"] = [*(block.fields.get("citations") or ()), delta.citation]
        elif delta.content:
            block.fields["content"] = delta.content

    def _finish_message(self) -> None:
        if self._stop_reason == "schema_enforcement_failed":
            raise ModelError("The provider failed to enforce the schema on the reply.")
        self.is_done = True
        self._stop = _STOPS_BY_STOP_REASON.get(self._stop_reason, "end")
        self.usage = _convert_usage(self._token_counts)

    def _build_parts(self) -> Iterator[Part]:
        for block in self._blocks_by_index.values():
            fields = block.fields
            text = "".join(block.chunks)
            match fields["type"]:
                case "text":
                    for citation in fields.get("citations") or ():
                        title = citation.get("title") or citation.get("document_title")
                        self._add_source(title, citation.get("url"))
                    yield Text(text, extract_provider_fields(fields, "type"))
                case "thinking" | "redacted_thinking":
                    yield Reasoning(text, fields)
                case "tool_use":
                    yield parse_call(
                        id=fields.get("id") or "",
                        name=fields["name"],
                        arguments=text or encode_json(fields.get("input") or {}).decode(),
                        provider=extract_provider_fields(fields, "type", "id", "name", "input"),
                    )
                case _:  # A call to a tool that the provider runs, or its result.
                    if text:
                        fields["input"] = parse_call(id="", name="", arguments=text).arguments
                    yield Opaque(fields)


def _convert_usage(counts: Json) -> Usage:
    cache_read_tokens = int(counts.get("cache_read_input_tokens", 0))
    cache_write_tokens = int(counts.get("cache_creation_input_tokens", 0))
    uncached_tokens = int(counts.get("input_tokens", 0))
    return Usage(
        input_tokens=uncached_tokens + cache_read_tokens + cache_write_tokens,
        output_tokens=int(counts.get("output_tokens", 0)),
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
        reasoning_tokens=int(counts.get("output_tokens_details", {}).get("thinking_tokens") or 0),
    )
