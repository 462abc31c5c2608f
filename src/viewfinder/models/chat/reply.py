"""Reading of replies from Chat Completions and the servers that are compatible with it."""

from collections.abc import Iterator

from viewfinder.models.chat.payloads import (
    Chunk,
    ContentBlock,
    MessageDelta,
    TokenCounts,
    TokenDetails,
)
from viewfinder.models.chat.reasoning import SignedBlockAccumulator, ThinkTagParser
from viewfinder.models.chat.tool_calls import ToolCallAccumulator
from viewfinder.models.provider_errors import parse_provider_error
from viewfinder.models.reader import ReplyReader, create_decoder
from viewfinder.records.calls import Stop, Usage
from viewfinder.records.content import Json, Part, Reasoning, Text
from viewfinder.records.model import Emit

_STOPS_BY_FINISH_REASON: frozendict[str, Stop] = frozendict(
    length="length", model_length="length", content_filter="refusal"
)
_EMPTY_DETAILS = TokenDetails()
_decode_chunk = create_decoder(Chunk)


class ChatReader(ReplyReader):
    """Builds a reply from the first choice of a Chat Completions response."""

    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._text_chunks: list[str] = []
        self._reasoning_chunks: list[str] = []
        self._reasoning_field: str | None = None
        """Where the reasoning arrived. It is stored, so that the reasoning is sent back there."""
        self._signed_blocks_by_field: dict[str, SignedBlockAccumulator] = {}
        self._extra_content: Json | None = None
        self._tool_calls = ToolCallAccumulator()
        self._has_received_delta = False
        self._is_refusal = False
        self._think_tag_parser: ThinkTagParser | None = ThinkTagParser()
        """None once the answer text has started."""

    def recover_reply(self, error_payload: object) -> bool:
        """Recover a tool call that Groq's own validation rejected, so the model gets a result."""
        match error_payload:
            case {"error": {"code": "tool_use_failed", "failed_generation": str(text)}} if text:
                self._tool_calls.add_rejected_call(text)
                self._stop = "end"
                self.is_done = True
                return True
        return False

    def _parse_body(self, body: bytes) -> None:
        self._parse_event(body)
        self._handle_done_marker()

    def _parse_event(self, payload: bytes) -> None:
        chunk = _decode_chunk(payload)
        if chunk.error and not self.recover_reply({"error": chunk.error}):
            raise parse_provider_error(chunk.error)
        for choice in chunk.choices or ():
            if choice.error or choice.finish_reason == "error":
                raise parse_provider_error(choice.error)
            if choice.index:
                continue
            if delta := choice.delta or choice.message:
                self._has_received_delta = True
                is_complete = choice.delta is None
                self._apply_delta(delta, is_complete)
            if finish_reason := choice.finish_reason:
                if finish_reason == "insufficient_system_resource":
                    raise parse_provider_error("The server ran out of resources.")
                self._record_stop(_STOPS_BY_FINISH_REASON.get(finish_reason, "end"))
        if chunk.usage:
            self.usage = _convert_usage(chunk.usage)
        elif chunk.x_groq and chunk.x_groq.usage:
            self.usage = _convert_usage(chunk.x_groq.usage)

    def _handle_done_marker(self) -> None:
        self.is_done = True
        if self._has_received_delta:  # Snowflake sends no finish reason.
            self._record_stop(self._stop or "end")

    def _record_stop(self, stop: Stop) -> None:
        self._stop = "refusal" if self._is_refusal else stop
        if self._think_tag_parser:
            buffered_answer = self._think_tag_parser.get_buffered_answer()
            self._think_tag_parser = None
            if buffered_answer:
                self._append_text(buffered_answer)

    def _apply_delta(self, delta: MessageDelta, is_complete: bool) -> None:
        """Apply `delta`, which is a whole message if `is_complete`."""
        if delta.reasoning_content is not None:
            self._append_reasoning(delta.reasoning_content, "reasoning_content")
        if delta.reasoning and not delta.reasoning_content:
            self._append_reasoning(delta.reasoning, "reasoning")
        if content := delta.content:
            if not isinstance(content, str):
                self._append_content_blocks(content)
            elif self._think_tag_parser is None:
                self._append_text(content)
            else:
                reasoning, answer = self._think_tag_parser.split_delta(content)
                if reasoning is not None:
                    self._append_reasoning(reasoning, "think")
                if answer:
                    self._append_text(answer)
        if delta.refusal:
            self._is_refusal = True
            self._append_text(delta.refusal)
        if delta.reasoning_details:
            self._append_signed_blocks("reasoning_details", delta.reasoning_details, is_complete)
        if delta.thinking_blocks:
            self._append_signed_blocks("thinking_blocks", delta.thinking_blocks, is_complete)
        if delta.extra_content:
            self._extra_content = delta.extra_content
        if delta.tool_calls:
            for call_delta in delta.tool_calls:
                self._tool_calls.add_delta(call_delta, is_complete=is_complete)
        if delta.annotations:
            for annotation in delta.annotations:
                if citation := annotation.url_citation:
                    self._add_source(citation.title, citation.url)

    def _append_text(self, text: str) -> None:
        self._think_tag_parser = None
        self._text_chunks.append(text)
        self._emit_text_delta(text)

    def _append_reasoning(self, text: str, field_name: str) -> None:
        if text or not self._reasoning_field:
            self._reasoning_field = field_name
        if text:
            self._reasoning_chunks.append(text)
            self._emit_reasoning_delta(text)

    def _append_content_blocks(self, blocks: list[ContentBlock]) -> None:
        for block in blocks:
            if block.text:
                self._append_text(block.text)
            elif isinstance(block.thinking, str):
                self._append_reasoning(block.thinking, "thinking")
            elif block.thinking:
                text = "".join(nested_block.text or "" for nested_block in block.thinking)
                self._append_reasoning(text, "thinking")

    def _append_signed_blocks(self, field_name: str, deltas: list[Json], is_complete: bool) -> None:
        accumulator = self._signed_blocks_by_field.setdefault(field_name, SignedBlockAccumulator())
        for delta in deltas:
            accumulator.add_delta(delta, is_complete=is_complete)

    def _build_parts(self) -> Iterator[Part]:
        reasoning = "".join(self._reasoning_chunks)
        if self._signed_blocks_by_field:  # The blocks contain the same text, with its signatures.
            provider_fields = {
                field_name: accumulator.build_blocks()
                for field_name, accumulator in self._signed_blocks_by_field.items()
            }
            yield Reasoning(reasoning, provider_fields)
        elif reasoning or self._reasoning_field == "reasoning_content":
            yield Reasoning(reasoning, {"field": self._reasoning_field})
        if self._extra_content:
            yield Reasoning("", {"extra_content": self._extra_content})
        if self._text_chunks:
            yield Text("".join(self._text_chunks))
        yield from self._tool_calls.build_calls()


def _convert_usage(counts: TokenCounts) -> Usage:
    prompt_tokens = counts.prompt_tokens or 0
    completion_tokens = counts.completion_tokens or 0
    prompt_details = counts.prompt_tokens_details or _EMPTY_DETAILS
    completion_details = counts.completion_tokens_details or _EMPTY_DETAILS
    # xAI and Gemini count reasoning in `total_tokens`, but not in `completion_tokens`.
    output_tokens = max(completion_tokens, (counts.total_tokens or 0) - prompt_tokens)
    return Usage(
        input_tokens=prompt_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=prompt_details.cached_tokens or counts.prompt_cache_hit_tokens or 0,
        cache_write_tokens=prompt_details.cache_write_tokens or 0,
        reasoning_tokens=completion_details.reasoning_tokens or output_tokens - completion_tokens,
    )
