"""Encoding of a history as the `messages` array of Chat Completions.

Each message is encoded once, with a leading comma. Adjacent messages that must be merged are
spliced as bytes, which is possible because `content` is the last field of user and tool messages.
"""

import re
from collections.abc import Sequence
from typing import Any, cast

from viewfinder.models.encoding import encode_json
from viewfinder.models.identifiers import sanitize_call_id, sanitize_tool_name
from viewfinder.models.media import (
    DEFAULT_PDF_FILENAME,
    IMAGE_TYPES,
    PDF_TYPE,
    SupportedMedia,
    build_media_url,
    encode_media_base64,
)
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
from viewfinder.models.turns import EncodedMessage, ResultWithMedia
from viewfinder.records.content import Json, Media, Message, Reasoning, ToolCall

# The API has a block for each of these types. Only the server knows which ones a model supports.
SUPPORTED_MEDIA = SupportedMedia(
    inline_types=(*IMAGE_TYPES, PDF_TYPE, "audio/", "video/"),
    url_types=(*IMAGE_TYPES, PDF_TYPE, "video/"),
)
_CALL_ID_PATTERN = re.compile(r"[!-~]{1,40}")
_MISTRAL_CALL_ID_PATTERN = re.compile(r"[A-Za-z0-9]{9}")
_AUDIO_FORMATS_BY_SUBTYPE = frozendict({"mpeg": "mp3", "x-wav": "wav"})

_USER_PREFIX = b',{"role":"user","content":'
_USER_TEXT_PREFIX = _USER_PREFIX + b'"'
_TEXT_SUFFIX = b'"}'
_PARAGRAPH_BREAK = rb"\n\n"  # Escaped, as inside a JSON string.


def _encode_message(role: str, content: str | list[Json]) -> bytes:
    return b"," + encode_json({"role": role, "content": content})


# A small model mistakes a context section in the user's turn for the request: the local model got
# a quarter of its tool calls right. With the section labelled and acknowledged in a separate
# exchange, it got all of them right.
_CONTEXT_LABEL = _encode_message("user", "[Background from the application, not a request]")
_CONTEXT_ACKNOWLEDGEMENT = _encode_message("assistant", "Understood. How can I help?")
_LARGE_MODEL_DIALECTS = ("openai", "google", "deepseek")


class HistoryEncoder:
    """Encodes histories for one model.

    Args:
        origin: The `Message.origin` of the model's replies, and the key of cached encodings.
        dialect: The provider whose API variant the server implements, if it is known.
        is_mistral_model: Whether the model is Mistral's, whose rules apply on any server.
    """

    def __init__(self, origin: str, dialect: str | None, *, is_mistral_model: bool) -> None:
        self._origin = origin
        self._dialect = dialect
        self._is_mistral_model = is_mistral_model
        self._call_id_pattern = _MISTRAL_CALL_ID_PATTERN if is_mistral_model else _CALL_ID_PATTERN
        self._labels_context = dialect not in _LARGE_MODEL_DIALECTS

    def encode_history(self, system: str, messages: Sequence[Message]) -> list[bytes]:
        """Return the fragments of the array for `system` and `messages`, without its brackets."""
        fragments = [] if is_blank(system) else [_encode_message("system", system)]
        pending_inputs: list[bytes] = []  # The encoded inputs that form the next user message.
        has_pending_label = False  # Whether `pending_inputs` contains `_CONTEXT_LABEL`.
        last_role = ""  # The role of the last assistant or tool message in `fragments`.
        origin = self._origin
        # This loop visits every message on every request, so the most common roles come first.
        for message in messages:
            encoded = message.get_cached_encoding(origin)
            if encoded is None:
                encoded = self._encode_and_cache_message(message)
            role = message.role
            if role == "user":
                if has_pending_label:
                    self._flush_inputs(fragments, pending_inputs, last_role)
                    fragments.append(_CONTEXT_ACKNOWLEDGEMENT)
                    last_role = "assistant"
                    has_pending_label = False
                pending_inputs.append(encoded)
            elif role == "assistant":
                if not encoded:
                    continue
                if len(pending_inputs) == 1 and not self._is_mistral_model:
                    fragments.append(pending_inputs.pop())  # The common case of `_flush_inputs`.
                elif pending_inputs or last_role == "assistant":
                    self._flush_inputs(fragments, pending_inputs, last_role)
                fragments.append(encoded)
                last_role = role
                has_pending_label = False
            elif role == "tool":
                if type(encoded) is ResultWithMedia:  # Only a user message can contain media.
                    pending_inputs.append(encoded.media)
                    encoded = encoded.result
                fragments.append(encoded)
                last_role = role
            elif role == "event":
                pending_inputs.append(encoded)
            elif last_role == "tool" and not pending_inputs and _is_text_only(encoded):
                # A context section directly after a tool result is appended to that result.
                fragments[-1] = fragments[-1].removesuffix(_TEXT_SUFFIX)
                fragments.append(_PARAGRAPH_BREAK + encoded.removeprefix(_USER_TEXT_PREFIX))
            else:  # Any other context section.
                if self._labels_context and not has_pending_label:
                    pending_inputs.append(_CONTEXT_LABEL)
                    has_pending_label = True
                pending_inputs.append(encoded)
        if pending_inputs or not last_role:
            self._flush_inputs(fragments, pending_inputs, last_role)
        fragments[0] = fragments[0].removeprefix(b",")
        return fragments

    def _flush_inputs(
        self, fragments: list[bytes], pending_inputs: list[bytes], last_role: str
    ) -> None:
        """Move `pending_inputs` to `fragments` as one user message, a placeholder if empty."""
        if self._is_mistral_model and last_role == "tool":
            # Mistral rejects a user message directly after a tool result.
            fragments.append(_encode_message("assistant", "OK."))
        if not pending_inputs:
            fragments.append(_encode_message("user", PLACEHOLDER_USER_TEXT))
        elif len(pending_inputs) == 1:
            fragments.append(pending_inputs[0])
        elif all(map(_is_text_only, pending_inputs)):
            fragments += _merge_text_messages(pending_inputs)
        else:
            fragments += _merge_multimodal_messages(pending_inputs)
        pending_inputs.clear()

    def _encode_and_cache_message(self, message: Message) -> Any:
        """Encode and cache `message`. Returns bytes, or `ResultWithMedia` for a tool result."""
        encoded: EncodedMessage
        if message.role == "assistant":
            encoded = self._encode_reply(message)
        elif message.role == "tool":
            encoded = self._encode_tool_result(message)
        else:
            parts = build_input_parts(message, SUPPORTED_MEDIA)
            text, media = split_text_and_media(parts)
            encoded = _encode_message("user", self._build_blocks(parts) if media else text)
        message.cache_encoding(self._origin, encoded)
        return encoded

    def _encode_tool_result(self, message: Message) -> EncodedMessage:
        text, media = split_text_and_media(build_input_parts(message, SUPPORTED_MEDIA))
        call_id = sanitize_call_id(message.call_id, self._call_id_pattern)
        result = b"," + encode_json({"role": "tool", "tool_call_id": call_id, "content": text})
        if not media:
            return result
        media_blocks = self._build_blocks(label_result_media(call_id, media))
        return ResultWithMedia(result, _encode_message("user", media_blocks))

    def _build_blocks(self, parts: list[InputPart]) -> list[Json]:
        build_block = _build_mistral_block if self._dialect == "mistral" else _build_block
        return list(map(build_block, parts))

    def _encode_reply(self, message: Message) -> bytes:
        """Return the encoded assistant `message`, or empty bytes if it has no text and no calls."""
        text = message.text
        calls = message.tool_calls
        if is_blank(text) and not calls:
            return b""
        is_own_reply = message.origin == self._origin
        fields: Json = {"role": "assistant", "content": None if is_blank(text) else text}
        if self._dialect == "deepseek":
            fields["reasoning_content"] = ""
        if is_own_reply:
            for part in message.parts:
                if type(part) is Reasoning and part.provider:
                    fields |= _build_reasoning_fields(part.text, part.provider, message)
        if calls:
            tool_calls = [self._build_tool_call(call, is_own_reply) for call in calls]
            if self._dialect == "google":
                signature = {"google": {"thought_signature": PLACEHOLDER_THOUGHT_SIGNATURE}}
                tool_calls[0].setdefault("extra_content", signature)
            fields["tool_calls"] = tool_calls
        return b"," + encode_json(fields)

    def _build_tool_call(self, call: ToolCall, is_own_reply: bool) -> Json:
        fields: Json = {
            "id": sanitize_call_id(call.id, self._call_id_pattern),
            "type": "function",
            "function": {
                "name": sanitize_tool_name(call.name),
                "arguments": encode_json(get_call_arguments(call)).decode(),
            },
        }
        if is_own_reply and call.provider:
            fields |= call.provider
        return fields


def _is_text_only(user_message: bytes) -> bool:
    """Return whether the content of the encoded `user_message` is a string, not an array."""
    return user_message.startswith(_USER_TEXT_PREFIX)


def _merge_text_messages(user_messages: list[bytes]) -> tuple[bytes, ...]:
    """Return the fragments of one user message with a paragraph for each of `user_messages`."""
    text_slice = slice(len(_USER_TEXT_PREFIX), -len(_TEXT_SUFFIX))
    text = _PARAGRAPH_BREAK.join([encoded[text_slice] for encoded in user_messages])
    return _USER_TEXT_PREFIX, text, _TEXT_SUFFIX


def _merge_multimodal_messages(user_messages: list[bytes]) -> list[bytes]:
    """Return the fragments of one user message with the content blocks of all `user_messages`."""
    fragments = [_USER_PREFIX + b"["]
    for encoded in user_messages:
        # Slicing the bytes would copy the media. Fragments are only joined, which accepts a view.
        content = cast(bytes, memoryview(encoded)[len(_USER_PREFIX) : -1])
        if _is_text_only(encoded):
            fragments += (b'{"type":"text","text":', content, b"}", b",")
        else:
            fragments += (content[1:-1], b",")  # The blocks, without the brackets of their array.
    fragments[-1] = b"]}"  # Replaces the trailing comma.
    return fragments


def _build_reasoning_fields(reasoning: str, provider_fields: Json, reply: Message) -> Json:
    """Return the fields that send the `reasoning` of `reply` in the format that it arrived in."""
    match provider_fields.get("field"):
        case "think":
            return {"content": f"<think>{reasoning}</think>{reply.text}"}
        case "thinking":
            blocks: list[Json] = [{"type": "thinking", "thinking": [_build_block(reasoning)]}]
            if not is_blank(reply.text):
                blocks.append(_build_block(reply.text))
            return {"content": blocks}
        case str(field_name):
            return {field_name: reasoning}
    # Claude's signatures are valid only after the prompt prefix that they were generated for.
    if reply.stale and _is_signed_by_claude(provider_fields):
        return {}
    return provider_fields


def _is_signed_by_claude(provider_fields: Json) -> bool:
    details = provider_fields.get("reasoning_details", ())
    has_claude_format = any("anthropic" in str(detail.get("format")) for detail in details)
    return has_claude_format or "thinking_blocks" in provider_fields


def _build_block(part: InputPart) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    main_type, _, subtype = part.media_type.partition("/")
    if main_type == "audio":
        audio_format = _AUDIO_FORMATS_BY_SUBTYPE.get(subtype, subtype)
        audio = {"data": encode_media_base64(part), "format": audio_format}
        return {"type": "input_audio", "input_audio": audio}
    if main_type in ("image", "video"):
        block_type = f"{main_type}_url"
        return {"type": block_type, block_type: {"url": build_media_url(part)}}
    file = {"filename": part.name or DEFAULT_PDF_FILENAME, "file_data": build_media_url(part)}
    return {"type": "file", "file": file}


def _build_mistral_block(part: InputPart) -> Json:
    if isinstance(part, Media):
        if part.media_type == PDF_TYPE:
            return {"type": "document_url", "document_url": build_media_url(part)}
        if part.media_type.startswith("audio/"):
            return {"type": "input_audio", "input_audio": encode_media_base64(part)}
    return _build_block(part)
