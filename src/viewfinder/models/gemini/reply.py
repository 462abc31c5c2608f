"""Reading of replies from the Gemini API."""

import base64
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from viewfinder.models.encoding import extract_provider_fields
from viewfinder.models.identifiers import sanitize_tool_name
from viewfinder.models.provider_errors import parse_provider_error
from viewfinder.models.reader import Payload, ReplyReader, create_decoder
from viewfinder.records.calls import Stop, Usage
from viewfinder.records.content import (
    Blob,
    Json,
    Media,
    MediaKind,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolSpec,
)
from viewfinder.records.errors import ModelError, ModelErrorKind
from viewfinder.records.model import Emit

# A finish reason that is in neither of these two tables comes from a content filter.
_STOPS_BY_FINISH_REASON: frozendict[str, Stop] = frozendict(
    STOP="end", MAX_TOKENS="length", CONTINUATION="length"
)
_ERROR_KINDS_BY_FINISH_REASON: frozendict[str, ModelErrorKind] = frozendict(
    MALFORMED_FUNCTION_CALL="server",
    MALFORMED_RESPONSE="server",
    UNEXPECTED_TOOL_CALL="server",
    TOO_MANY_TOOL_CALLS="server",
    OTHER="server",
    MISSING_THOUGHT_SIGNATURE="invalid_request",
)
_MEDIA_KINDS_BY_MAIN_TYPE: frozendict[str, MediaKind] = frozendict(
    image="image", audio="audio", video="video"
)
_MAX_FINISH_MESSAGE_LENGTH = 500


class _Content(Payload):
    parts: list[Json] = []


class _GroundingMetadata(Payload, rename="camel"):
    grounding_chunks: list[Json] = []


class _Candidate(Payload, rename="camel"):
    index: int = 0
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str = ""
    grounding_metadata: _GroundingMetadata | None = None


class _UsageMetadata(Payload, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _PromptFeedback(Payload, rename="camel"):
    block_reason: str | None = None


class _Chunk(Payload, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _UsageMetadata | None = None
    prompt_feedback: _PromptFeedback | None = None
    error: Any = None


_decode_chunk = create_decoder(_Chunk)
_decode_chunk_array = create_decoder(list[_Chunk])


class GeminiReader(ReplyReader):
    """Builds a reply from the first candidate of a response to a request that offered `tools`."""

    def __init__(self, emit: Emit, tools: Sequence[ToolSpec]) -> None:
        super().__init__(emit)
        self._tools = tools
        self._raw_parts: list[Json] = []

    def _parse_body(self, body: bytes) -> None:
        chunks = _decode_chunk_array(body) if body.startswith(b"[") else [_decode_chunk(body)]
        for chunk in chunks:
            self._apply_chunk(chunk)

    def _parse_event(self, payload: bytes) -> None:
        self._apply_chunk(_decode_chunk(payload))

    def _apply_chunk(self, chunk: _Chunk) -> None:
        if chunk.error:
            raise parse_provider_error(chunk.error)
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self._stop = "refusal"
        for candidate in chunk.candidates or ():
            if not candidate.index:
                self._apply_candidate(candidate)
        counts = chunk.usage_metadata
        if counts and counts.prompt_token_count:
            self.usage = Usage(
                input_tokens=counts.prompt_token_count + counts.tool_use_prompt_token_count,
                output_tokens=counts.candidates_token_count + counts.thoughts_token_count,
                cache_read_tokens=counts.cached_content_token_count,
                reasoning_tokens=counts.thoughts_token_count,
            )

    def _apply_candidate(self, candidate: _Candidate) -> None:
        if candidate.content:
            for raw_part in candidate.content.parts:
                self._raw_parts.append(raw_part)
                if text := raw_part.get("text"):
                    if raw_part.get("thought"):
                        self._emit_reasoning_delta(text)
                    else:
                        self._emit_text_delta(text)
        if candidate.grounding_metadata:
            for grounding_chunk in candidate.grounding_metadata.grounding_chunks:
                for source in grounding_chunk.values():
                    self._add_source(source.get("title"), source.get("uri"))
        if candidate.finish_reason:
            self._apply_finish_reason(candidate.finish_reason, candidate.finish_message)

    def _apply_finish_reason(self, reason: str, finish_message: str) -> None:
        if reason == "UNEXPECTED_TOOL_CALL" and self._has_only_unknown_tool_calls():
            self._stop = "end"  # None of the calls can run, and their results tell the model so.
        elif reason in _ERROR_KINDS_BY_FINISH_REASON:
            details = finish_message[:_MAX_FINISH_MESSAGE_LENGTH]
            message = f"The reply ended with {reason}. {details}".strip()
            raise ModelError(message, kind=_ERROR_KINDS_BY_FINISH_REASON[reason])
        elif reason != "FINISH_REASON_UNSPECIFIED":
            self._stop = _STOPS_BY_FINISH_REASON.get(reason, "refusal")

    def _has_only_unknown_tool_calls(self) -> bool:
        called_names = {
            raw_part["functionCall"]["name"]
            for raw_part in self._raw_parts
            if "functionCall" in raw_part
        }
        offered_names = {sanitize_tool_name(tool.name) for tool in self._tools}
        return bool(called_names) and called_names.isdisjoint(offered_names)

    def _build_parts(self) -> Iterator[Part]:
        for part_type, raw_parts in groupby(self._raw_parts, _get_mergeable_type):
            if part_type is None:
                yield from map(_convert_part, raw_parts)
                continue
            text = "".join([raw_part["text"] for raw_part in raw_parts])
            if text:
                yield Reasoning(text, {"thought": True}) if part_type is Reasoning else Text(text)


def _get_mergeable_type(raw_part: Json) -> type[Text | Reasoning] | None:
    """Return the type that adjacent deltas like `raw_part` merge into, or None if they must not.

    A part with a signature must be sent back exactly as it arrived.
    """
    if "text" not in raw_part or "thoughtSignature" in raw_part:
        return None
    return Reasoning if raw_part.get("thought") else Text


def _convert_part(raw_part: Json) -> Part:
    if "text" in raw_part:
        part_type = Reasoning if raw_part.get("thought") else Text
        return part_type(raw_part["text"], extract_provider_fields(raw_part, "text"))
    if function_call := raw_part.get("functionCall"):
        return ToolCall(
            id=function_call.get("id") or "",
            name=function_call["name"],
            arguments=dict(function_call.get("args") or {}),
            provider=extract_provider_fields(raw_part, "functionCall"),
        )
    if inline_data := raw_part.get("inlineData"):
        media_type = inline_data["mimeType"]
        return Media(
            kind=_MEDIA_KINDS_BY_MAIN_TYPE.get(media_type.partition("/")[0], "document"),
            media_type=media_type,
            blob=Blob(base64.b64decode(inline_data["data"], altchars=b"-_")),
            provider=extract_provider_fields(raw_part, "inlineData"),
        )
    return Opaque(raw_part)
