"""Message conversions that are the same for every provider API."""

from viewfinder.models.media import SupportedMedia, convert_media_to_text, is_text_file
from viewfinder.records.calls import Request
from viewfinder.records.content import Json, Media, Message, Text, ToolCall
from viewfinder.records.errors import ModelError

type InputPart = str | Media

PLACEHOLDER_USER_TEXT = "(continue)"
"""Sent where a provider requires a user turn and the history has none."""


def is_blank(text: str) -> bool:
    """Return whether `text` is empty or only whitespace, which providers reject."""
    return not text or text.isspace()


def build_input_parts(message: Message, supported_media: SupportedMedia) -> list[InputPart]:
    """Return the content of a user, event, context or tool `message`. It is never blank.

    Media outside `supported_media` becomes text, because an error would recur on every request.
    """
    parts: list[InputPart] = []
    for part in message.parts:
        if type(part) is Text and not is_blank(part.text):
            parts.append(part.text)
        elif type(part) is Media:
            parts.append(part if supported_media.can_send(part) else convert_media_to_text(part))
    if message.role == "event":
        if parts and isinstance(parts[0], str):
            parts[0] = f"[Event] {parts[0]}"
        else:
            parts.insert(0, f"[Event] {message.name or ''}")
    if parts:
        return parts
    return ["(no output)" if message.role == "tool" else "(empty)"]


def split_text_and_media(parts: list[InputPart]) -> tuple[str, list[Media]]:
    """Return the text of `parts` as one non-empty string, and their media."""
    text = "\n\n".join([part for part in parts if isinstance(part, str)])
    media = [part for part in parts if isinstance(part, Media)]
    return text or "(attached)", media


def label_result_media(call_id: str, media: list[Media]) -> list[InputPart]:
    """Return the `media` of a tool result as user input, for APIs whose results are text only."""
    return [f"[Attached to the result of tool call {call_id}]", *media]


def get_call_arguments(call: ToolCall) -> Json:
    """Return the arguments of `call`. Invalid JSON is wrapped, because servers parse a history."""
    return call.arguments if call.invalid is None else {"invalid_json": call.invalid}


def find_new_input_indexes(request: Request) -> set[int]:
    """Return the indexes of the user messages that no earlier call has answered or failed on."""
    indexes = []
    for index in range(len(request.messages) - 1, -1, -1):
        role = request.messages[index].role
        if role == "assistant":
            break
        if role == "user":
            indexes.append(index)
    return set(indexes[: request.new_input])


def check_new_media(request: Request, supported_media: SupportedMedia, model_name: str) -> None:
    """Raise `ModelError` if the new input of `request` has media that cannot reach the model."""
    for index in find_new_input_indexes(request):
        for media in request.messages[index].media:
            if supported_media.can_send(media) or is_text_file(media):
                continue
            description = media.media_type if media.blob else f"{media.media_type} by URL"
            raise ModelError(
                f"{model_name} cannot take {description}. Send it in another format, or use "
                "another model.",
                kind="invalid_request",
            )
