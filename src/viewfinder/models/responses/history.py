"""Encoding of a history as the `input` array of the Responses API, a flat list of items."""

from collections.abc import Sequence

from viewfinder.models.encoding import encode_array_items, encode_json
from viewfinder.models.identifiers import sanitize_call_id, sanitize_tool_name
from viewfinder.models.media import (
    DEFAULT_PDF_FILENAME,
    IMAGE_TYPES,
    PDF_TYPE,
    SupportedMedia,
    build_media_url,
)
from viewfinder.models.messages import (
    PLACEHOLDER_USER_TEXT,
    InputPart,
    build_input_parts,
    get_call_arguments,
    is_blank,
    split_text_and_media,
)
from viewfinder.models.turns import build_separators, encode_turns
from viewfinder.records.content import Json, Message, Opaque, Reasoning, Text, ToolCall

SUPPORTED_MEDIA = SupportedMedia(
    inline_types=(*IMAGE_TYPES, PDF_TYPE), url_types=(*IMAGE_TYPES, PDF_TYPE)
)


def encode_history(messages: Sequence[Message], origin: str) -> list[bytes]:
    """Return the array's fragments. Only replies from `origin` keep their provider fields."""

    def encode_message(message: Message, _last_reply: Message) -> bytes:
        if message.role == "assistant":
            return encode_array_items(_build_reply_items(message, origin))
        if message.role == "tool":
            return encode_json(_build_function_output(message))
        return encode_array_items(map(_build_block, build_input_parts(message, SUPPORTED_MEDIA)))

    return encode_turns(messages, origin, encode_message, _SEPARATORS)


def _build_function_output(message: Message) -> Json:
    parts = build_input_parts(message, SUPPORTED_MEDIA)
    text, media = split_text_and_media(parts)
    return {
        "type": "function_call_output",
        "call_id": sanitize_call_id(message.call_id),
        "output": list(map(_build_block, parts)) if media else text,
    }


def _build_reply_items(message: Message, origin: str) -> list[Json]:
    is_own_reply = message.origin == origin
    # An item's id links it to the preceding reasoning, so both are sent or both are omitted.
    includes_reasoning = is_own_reply and all(
        _can_replay_reasoning(part.provider or {}, message.stale)
        for part in message.parts
        if type(part) is Reasoning
    )
    items: list[Json] = []
    for part in message.parts:
        provider_fields = dict(part.provider) if is_own_reply and part.provider else {}
        if not includes_reasoning:
            provider_fields.pop("id", None)
        if type(part) is Text and not is_blank(part.text):
            items.append(_build_message_item(part.text, provider_fields))
        elif type(part) is ToolCall:
            items.append(_build_function_call(part) | provider_fields)
        elif type(part) in (Reasoning, Opaque) and includes_reasoning:
            items.append(provider_fields)
    # The API rejects a reasoning item without the item that followed it.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _can_replay_reasoning(item: Json, is_stale: bool) -> bool:
    """Return whether `item` has valid reasoning content. The provider stores none."""
    if item.get("encrypted_content"):
        return not is_stale
    return bool(item.get("content"))


def _build_message_item(text: str, provider_fields: Json) -> Json:
    """Return an assistant message item, removing the annotations from `provider_fields`."""
    item: Json = {"type": "message", "role": "assistant"}
    if "id" not in provider_fields:
        item["content"] = text
        if "phase" in provider_fields:
            item["phase"] = provider_fields["phase"]
        return item
    annotations = provider_fields.pop("annotations", [])
    item["content"] = [{"type": "output_text", "text": text, "annotations": annotations}]
    item["status"] = "completed"
    return item | provider_fields


def _build_function_call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": sanitize_call_id(call.id),
        "name": sanitize_tool_name(call.name),
        "arguments": encode_json(get_call_arguments(call)).decode(),
    }


def _build_block(part: InputPart) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = build_media_url(part)
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if part.blob:
        filename = part.name or DEFAULT_PDF_FILENAME
        return {"type": "input_file", "filename": filename, "file_data": url}
    return {"type": "input_file", "file_url": url}


def _get_turn_prefix(role: str) -> bytes:
    if role in ("assistant", "tool"):  # These are encoded as top-level items.
        return b""
    return b'{"role":"user","content":['


_SEPARATORS = build_separators(_get_turn_prefix, encode_json(_build_block(PLACEHOLDER_USER_TEXT)))
