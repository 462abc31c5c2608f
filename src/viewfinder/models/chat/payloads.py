"""The JSON objects of a Chat Completions response, with the fields that compatible servers add."""

from typing import Any

from viewfinder.models.reader import Payload
from viewfinder.records.content import Json


class FunctionDelta(Payload):
    name: str | None = None
    arguments: str | Json | None = None


class ToolCallDelta(Payload):
    index: int | None = None
    id: str | None = None
    function: FunctionDelta | None = None
    provider_specific_fields: Json | None = None
    extra_content: Json | None = None


class ContentBlock(Payload):
    text: str | None = None
    thinking: list[ContentBlock] | str | None = None


class Citation(Payload):
    title: str | None = None
    url: str | None = None


class Annotation(Payload):
    url_citation: Citation | None = None


class MessageDelta(Payload):
    """An increment of a streamed message, or a complete message."""

    content: str | list[ContentBlock] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    thinking_blocks: list[Json] | None = None
    extra_content: Json | None = None
    tool_calls: list[ToolCallDelta] | None = None
    annotations: list[Annotation] | None = None


class Choice(Payload):
    index: int | None = None
    delta: MessageDelta | None = None
    message: MessageDelta | None = None
    finish_reason: str | None = None
    error: Any = None


class TokenDetails(Payload):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class TokenCounts(Payload):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class GroqMetadata(Payload):
    usage: TokenCounts | None = None


class Chunk(Payload):
    """One event of a stream, or a complete response."""

    choices: list[Choice] | None = None
    usage: TokenCounts | None = None
    x_groq: GroqMetadata | None = None
    error: Any = None
