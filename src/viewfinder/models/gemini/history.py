"""Encoding of a history as the `contents` array of the Gemini API."""

from collections.abc import Sequence

from viewfinder.models.encoding import encode_array_items, encode_json
from viewfinder.models.identifiers import sanitize_call_id, sanitize_tool_name
from viewfinder.models.media import PDF_TYPE, SupportedMedia, encode_media_base64
from viewfinder.models.messages import (
    PLACEHOLDER_USER_TEXT,
    InputPart,
    build_input_parts,
    get_call_arguments,
    is_blank,
    label_result_media,
    split_text_and_media,
)
from viewfinder.models.reasoning import PLACEHOLDER_THOUGHT_SIGNATURE
from viewfinder.models.turns import EncodedMessage, ResultWithMedia, build_separators, encode_turns
from viewfinder.records.content import Json, Media, Message, Opaque, Reasoning, Text, ToolCall

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/hei")  # The last: HEIC and HEIF.
_INLINE_TYPES = (*_IMAGE_TYPES, PDF_TYPE, "audio/", "video/")
SUPPORTED_MEDIA = SupportedMedia(inline_types=_INLINE_TYPES, url_types=(*_INLINE_TYPES, "text/"))


def encode_history(messages: Sequence[Message], origin: str) -> list[bytes]:
    """Return the array's fragments. Only replies from `origin` keep their provider fields."""

    def encode_message(message: Message, last_reply: Message) -> EncodedMessage:
        if message.role == "assistant":
            return encode_array_items(_build_reply_parts(message, origin))
        if message.role == "tool":
            return _encode_tool_result(message, last_reply)
        return encode_array_items(map(_build_part, build_input_parts(message, SUPPORTED_MEDIA)))

    return encode_turns(messages, origin, encode_message, _SEPARATORS)


def _encode_tool_result(message: Message, reply: Message) -> EncodedMessage:
    """Encode the result `message` of one of the tool calls in `reply`."""
    text, media = split_text_and_media(build_input_parts(message, SUPPORTED_MEDIA))
    call_id = sanitize_call_id(message.call_id)
    function_response = {
        "id": call_id,
        "name": sanitize_tool_name(_find_tool_name(message, reply)),
        "response": {"error" if message.is_error else "output": text},
    }
    result = encode_json({"functionResponse": function_response})
    if not media:
        return result
    # Only some models accept media in a result, and only some types. All accept it from the user.
    media_parts = map(_build_part, label_result_media(call_id, media))
    return ResultWithMedia(result, encode_array_items(media_parts))


def _find_tool_name(result: Message, reply: Message) -> str:
    for part in reply.parts:
        if type(part) is ToolCall and part.id == result.call_id:
            return part.name
    return result.name or ""


def _build_reply_parts(message: Message, origin: str) -> list[Json]:
    """Return the parts of a reply, or no parts if it contains only thoughts and empty text.

    A stale reply keeps its signatures, because the API rejects a tool call without one.
    """
    is_own_reply = message.origin == origin
    needs_placeholder_signature = not is_own_reply
    parts: list[Json] = []
    for part in message.parts:
        provider_fields = part.provider if is_own_reply and part.provider else {}
        if type(part) is Text:
            if provider_fields or not is_blank(part.text):
                parts.append({"text": part.text, **provider_fields})
        elif type(part) is ToolCall:
            if needs_placeholder_signature:  # Only the first of several parallel calls is signed.
                provider_fields = {"thoughtSignature": PLACEHOLDER_THOUGHT_SIGNATURE}
                needs_placeholder_signature = False
            parts.append({"functionCall": _build_function_call(part), **provider_fields})
        elif type(part) is Reasoning and provider_fields:
            parts.append({"text": part.text, **provider_fields})
        elif type(part) is Media and is_own_reply:
            parts.append(_build_part(part) | provider_fields)
        elif type(part) is Opaque and provider_fields:
            parts.append(provider_fields)
    has_content = any(not part.get("thought") and part.get("text") != "" for part in parts)
    return parts if has_content else []


def _build_function_call(call: ToolCall) -> Json:
    return {
        "id": sanitize_call_id(call.id),
        "name": sanitize_tool_name(call.name),
        "args": get_call_arguments(call),
    }


def _build_part(part: InputPart) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if part.blob:
        return {"inlineData": {"mimeType": part.media_type, "data": encode_media_base64(part)}}
    return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}


def _get_turn_prefix(role: str) -> bytes:
    if role == "assistant":
        return b'{"role":"model","parts":['
    if role == "tool":
        # The space makes this prefix distinct, so that results get their own turn, as some
        # models require.
        return b'{"role":"user","parts": ['
    return b'{"role":"user","parts":['


_SEPARATORS = build_separators(_get_turn_prefix, encode_json(_build_part(PLACEHOLDER_USER_TEXT)))
