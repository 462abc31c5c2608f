"""Conversion between messages and strings, parts and OpenAI-style dicts."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from string.templatelib import Template
from typing import Any

import msgspec

from viewfinder.records.content import Json, Media, Message, Part, ToolCall
from viewfinder.records.errors import UsageError
from viewfinder.records.media import Audio, Document, Image, Video
from viewfinder.records.text import Formatted, TextLike, render_text, replace_surrogates

type Prompt = TextLike | Part | Formatted | Message | Mapping[str, Any] | Sequence[Any]
"""Text, a part, a formatting node, a message, an OpenAI-style dict, or a list of these."""

_MAX_QUOTED_LENGTH = 80
_MEDIA_FACTORIES = frozendict(image_url=Image, file=Document, video_url=Video, audio_url=Audio)
_decode_json_object = msgspec.json.Decoder(dict[str, Any]).decode


def to_messages(prompt: Prompt) -> list[Message]:
    """Convert `prompt` to messages. Adjacent text and parts form one user message.

    Raises:
        UsageError: An item is a system message, or is not in a supported format.
    """
    if isinstance(prompt, str):
        return [Message.of("user", prompt)]
    messages: list[Message] = []
    user_parts: list[TextLike | Part] = []
    for item in prompt if isinstance(prompt, list | tuple) else [prompt]:
        if isinstance(item, Formatted):
            # A message's text parts are concatenated without a separator.
            user_parts.append(f"\n{item.markdown()}\n")
        elif isinstance(item, (str, Template, Part)):
            user_parts.append(item)
        else:
            if user_parts:
                messages.append(Message.of("user", user_parts))
                user_parts = []
            messages.append(_parse_message(item))
    if user_parts:
        messages.append(Message.of("user", user_parts))
    return messages


def normalize_message(message: Message) -> Message:
    """Return `message` as a store would load it: of the base class, and without surrogates."""
    fields = {name: getattr(message, name) for name in Message.__struct_fields__}
    return Message.of(fields.pop("role"), fields.pop("parts"), **fields)


def parse_call(id: str, name: str, arguments: str | None, provider: Json | None = None) -> ToolCall:
    """Build a tool call from the JSON text `arguments`.

    Blank text means no arguments. Text that is not a JSON object is kept in `invalid`.
    """
    if not arguments or arguments.isspace():
        return ToolCall(id, name, provider=provider)
    try:
        return ToolCall(id, name, _decode_json_object(arguments), provider=provider)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return ToolCall(id, name, invalid=replace_surrogates(arguments), provider=provider)


def _parse_message(item: Any) -> Message:
    if isinstance(item, Message):
        return normalize_message(item)
    role = item.get("role") if isinstance(item, Mapping) else None
    if role in ("system", "developer"):
        raise UsageError(
            f"A {role} message cannot be part of a history. Remove it, and pass its text to "
            "Agent(instructions=...) or System(...)."
        )
    if role not in ("user", "assistant", "tool", "event"):
        raise UsageError(
            f"Cannot read {str(item)[:_MAX_QUOTED_LENGTH]!r} as a message. Pass text, a Message, "
            "or a dict whose 'role' is user, assistant or tool."
        )
    try:
        content = item.get("content") or ()
        if isinstance(content, str | Template):
            content = [content]
        parts = [_parse_part(part) for part in content]
        for call in item.get("tool_calls") or ():
            function = call["function"]
            parts.append(parse_call(call["id"], function["name"], function.get("arguments")))
        call_id = item["tool_call_id"] if role == "tool" else None
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"A {role} message is not in OpenAI's format: {error!r}.") from error
    name = None if role in ("user", "assistant") else item.get("name")
    return Message.of(role, parts, call_id=call_id, name=name, is_error=bool(item.get("is_error")))


def _parse_part(part: Any) -> TextLike | Part:
    if isinstance(part, (str, Template, Part)):
        return part
    part_type = part["type"]
    body = part[part_type]
    if part_type in ("text", "refusal"):
        return str(render_text(body))
    if part_type == "input_audio":
        return Audio(base64.b64decode(body["data"]), name=f"audio.{body['format']}")
    url = body["file_data"] if part_type == "file" else body["url"]
    # These dicts are often untrusted input, so they must not be able to name a local file.
    if not url.startswith(("data:", "https://", "http://")):
        raise ValueError(f"{url[:_MAX_QUOTED_LENGTH]!r} is not an http, https or data URL")
    return _MEDIA_FACTORIES[part_type](url, name=body.get("filename"))


def to_dicts(messages: Iterable[Message]) -> list[Json]:
    """Convert `messages` to OpenAI-style dicts, omitting reasoning and provider data."""
    return [_serialize_message(message) for message in messages]


def _serialize_message(message: Message) -> Json:
    item: Json = {"role": message.role, "content": message.text}
    if media := message.media:
        item["content"] = [{"type": "text", "text": message.text}, *map(_serialize_media, media)]
    if calls := message.tool_calls:
        item["tool_calls"] = [_serialize_call(call) for call in calls]
    if message.call_id:
        item["tool_call_id"] = message.call_id
    if message.name:
        item["name"] = message.name
    if message.is_error:
        item["is_error"] = message.is_error
    return item


def _serialize_call(call: ToolCall) -> Json:
    arguments = call.invalid or msgspec.json.encode(call.arguments).decode()
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _serialize_media(media: Media) -> Json:
    url = media.url
    if media.blob:
        url = f"data:{media.media_type};base64,{base64.b64encode(media.blob.data).decode()}"
    if media.kind == "document":
        return {"type": "file", "file": {"filename": media.name, "file_data": url}}
    return {"type": f"{media.kind}_url", f"{media.kind}_url": {"url": url}}
