"""Encoding of a history as the `messages` array of the Messages API."""

from collections.abc import Sequence

from viewfinder.models.encoding import encode_array_items, encode_json
from viewfinder.models.identifiers import sanitize_call_id, sanitize_tool_name
from viewfinder.models.media import IMAGE_TYPES, PDF_TYPE, SupportedMedia, encode_media_base64
from viewfinder.models.messages import (
    PLACEHOLDER_USER_TEXT,
    InputPart,
    build_input_parts,
    get_call_arguments,
    is_blank,
)
from viewfinder.models.turns import build_separators, encode_turns
from viewfinder.records.content import Json, Message, Opaque, Reasoning, Text, ToolCall

SUPPORTED_MEDIA = SupportedMedia(
    inline_types=(*IMAGE_TYPES, PDF_TYPE), url_types=(*IMAGE_TYPES, PDF_TYPE)
)
_THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")


def encode_history(messages: Sequence[Message], origin: str) -> list[bytes]:
    """Return the array's fragments. Only replies from `origin` keep their provider fields."""

    def encode_message(message: Message, _last_reply: Message) -> bytes:
        if message.role == "assistant":
            return encode_array_items(_build_reply_blocks(message, origin))
        blocks = list(map(_build_block, build_input_parts(message, SUPPORTED_MEDIA)))
        if message.role == "tool":
            return encode_json(_build_tool_result(message, blocks))
        return encode_array_items(blocks)

    return encode_turns(messages, origin, encode_message, _SEPARATORS)


def _build_tool_result(message: Message, blocks: list[Json]) -> Json:
    result: Json = {
        "type": "tool_result",
        "tool_use_id": sanitize_call_id(message.call_id),
        "content": blocks,
    }
    if message.is_error:
        result["is_error"] = True
    return result


def _build_reply_blocks(message: Message, origin: str) -> list[Json]:
    is_own_reply = message.origin == origin
    blocks: list[Json] = []
    for part in message.parts:
        provider_fields = part.provider if is_own_reply and part.provider else {}
        if type(part) is Text and not is_blank(part.text):
            blocks.append(_build_block(part.text) | provider_fields)
        elif type(part) is ToolCall:
            blocks.append(_build_tool_use(part) | provider_fields)
        elif type(part) is Reasoning and provider_fields and not message.stale:
            # A signature is valid only after the prompt prefix that it was generated for.
            if provider_fields["type"] == "thinking":
                blocks.append(provider_fields | {"thinking": part.text})
            else:
                blocks.append(provider_fields)
        elif type(part) is Opaque and provider_fields:
            blocks.append(provider_fields)
    # The API rejects a turn that ends with a thinking block.
    while blocks and blocks[-1]["type"] in _THINKING_BLOCK_TYPES:
        blocks.pop()
    return blocks


def _build_tool_use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": sanitize_call_id(call.id),
        "name": sanitize_tool_name(call.name),
        "input": get_call_arguments(call),
    }


def _build_block(part: InputPart) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source: Json
    if part.blob:
        data = encode_media_base64(part)
        source = {"type": "base64", "media_type": part.media_type, "data": data}
    else:
        source = {"type": "url", "url": part.url}
    if part.media_type.startswith("image/"):
        return {"type": "image", "source": source}
    document: Json = {"type": "document", "source": source}
    if part.name:
        document["title"] = part.name
    return document


def _get_turn_prefix(role: str) -> bytes:
    if role == "assistant":
        return b'{"role":"assistant","content":['
    return b'{"role":"user","content":['


_SEPARATORS = build_separators(_get_turn_prefix, encode_json(_build_block(PLACEHOLDER_USER_TEXT)))
