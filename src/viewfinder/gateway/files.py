"""Media type detection for uploads, and the responses that serve files."""

import mimetypes
import re
from urllib.parse import quote

from starlette.responses import Response

from viewfinder import Audio, Document, Image, Media, Video
from viewfinder.gateway.errors import Refusal
from viewfinder.gateway.protocol import Attachment

DEFAULT_FILE_NAME = "file"

_SIGNATURES = frozendict(
    {
        "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
        "image/jpeg": re.compile(rb"\xff\xd8\xff"),
        "image/gif": re.compile(rb"GIF8[79]a"),
        "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
        "application/pdf": re.compile(rb"%PDF-"),
    }
)
_AUDIO_OR_VIDEO_TYPE = re.compile(r"(audio|video)/[a-z0-9.+-]{1,60}")
_MAX_NAME_LENGTH = 200


def to_media(data: bytes, name: str, content_type: str) -> Media:
    """Convert an uploaded file to a message part.

    A provider rejects a file whose content does not match its media type, and then rejects every
    later request of the conversation. So the type comes from `data` wherever it can be detected.

    Args:
        data: The file's content.
        name: The client's file name. Directories and unprintable characters are removed.
        content_type: The type that the client declared. Trusted only for audio and video.

    Raises:
        Refusal: 415, if the file is empty or its type is not supported.
    """
    name = _sanitize_file_name(name)
    if detected_type := _detect_media_type(data):
        media_class = Image if detected_type.startswith("image/") else Document
        return media_class(data, detected_type, name=name)
    declared_type = content_type.partition(";")[0].strip().lower()
    if declared_type == "multipart/form-data":
        raise Refusal(415, "unsupported_file", "Send the file's bytes as the body, not in a form.")
    if _is_text(data):
        return Document(data, "text/plain", name=name)
    for media_type in (declared_type, mimetypes.guess_type(name)[0] or ""):
        if data and _AUDIO_OR_VIDEO_TYPE.fullmatch(media_type):
            recording_class = Audio if media_type.startswith("audio/") else Video
            return recording_class(data, media_type, name=name)
    raise Refusal(
        415,
        "unsupported_file",
        f"{name} is empty, or is not a PNG, JPEG, GIF, WebP, PDF, sound, video or UTF-8 text file. "
        "Save it as one of those.",
    )


def to_attachment(file: Media) -> Attachment:
    """Return the metadata that clients see of `file`, which must have a blob."""
    assert file.blob is not None
    return Attachment(
        id=file.blob.hash,
        name=file.name or DEFAULT_FILE_NAME,
        media_type=file.media_type,
        size=len(file.blob.data),
        is_image=_detect_image_type(file.blob.data) is not None,
    )


def create_download_response(file: Media) -> Response:
    """Return a response with the content of `file`.

    Only a raster image is served inline. The headers prevent a browser from rendering or
    executing any other content.
    """
    data = file.blob.data if file.blob else b""
    image_type = _detect_image_type(data)
    disposition = "inline" if image_type else "attachment"
    encoded_name = quote(file.name or DEFAULT_FILE_NAME, safe="")
    headers = {
        "content-disposition": f"{disposition}; filename*=UTF-8''{encoded_name}",
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "private, no-store",
    }
    return Response(data, media_type=image_type or "application/octet-stream", headers=headers)


def _sanitize_file_name(name: str) -> str:
    base_name = re.split(r"[/\\]", name)[-1]
    printable_name = "".join(filter(str.isprintable, base_name))
    return printable_name[-_MAX_NAME_LENGTH:] or DEFAULT_FILE_NAME  # The end has the extension.


def _detect_media_type(data: bytes) -> str | None:
    for media_type, signature in _SIGNATURES.items():
        if signature.match(data):
            return media_type
    return None


def _detect_image_type(data: bytes) -> str | None:
    media_type = _detect_media_type(data)
    return media_type if media_type and media_type.startswith("image/") else None


def _is_text(data: bytes) -> bool:
    try:
        return bool(data) and "\0" not in data.decode()
    except UnicodeDecodeError:
        return False
