"""Images, documents, audio and video, from a path, bytes or a URL."""

import base64
import mimetypes
import os
from pathlib import Path
from urllib.parse import urlsplit

from viewfinder.records.content import Blob, Media, MediaKind
from viewfinder.records.errors import UsageError

type MediaSource = str | bytes | os.PathLike[str]

# `mimetypes` depends on the operating system's tables, which may lack these suffixes or give them
# types that providers reject.
_MEDIA_TYPE_OVERRIDES = frozendict(
    {".webp": "image/webp", ".md": "text/markdown", ".wav": "audio/wav", ".m4a": "audio/mp4"}
)
_DEFAULT_MEDIA_TYPES = frozendict(
    image="image/jpeg", document="application/pdf", audio="audio/mpeg", video="video/mp4"
)


def Image(source: MediaSource, media_type: str | None = None, *, name: str | None = None) -> Media:
    """Create an image part.

    Args:
        source: Bytes, a `data:` URL, a path (read immediately) or a URL (fetched by the provider).
        media_type: The MIME type. By default it is inferred from `name` or `source`.
        name: The file name. For a path, it defaults to the last segment.

    Raises:
        UsageError: `media_type` is omitted and cannot be inferred.
        OSError: The path cannot be read.
    """
    return _load_media("image", source, media_type, name)


def Document(
    source: MediaSource, media_type: str | None = None, *, name: str | None = None
) -> Media:
    """Create a part for a PDF or a text file. The parameters and errors are those of `Image`."""
    return _load_media("document", source, media_type, name)


def Audio(source: MediaSource, media_type: str | None = None, *, name: str | None = None) -> Media:
    """Create an audio part. The parameters and errors are those of `Image`."""
    return _load_media("audio", source, media_type, name)


def Video(source: MediaSource, media_type: str | None = None, *, name: str | None = None) -> Media:
    """Create a video part. The parameters and errors are those of `Image`."""
    return _load_media("video", source, media_type, name)


def _load_media(
    kind: MediaKind, source: MediaSource, media_type: str | None, name: str | None
) -> Media:
    if isinstance(source, bytes):
        data = source
    elif isinstance(source, str) and source.startswith("data:"):
        header, _, body = source.partition(",")
        data = base64.b64decode(body)
        media_type = media_type or header.removeprefix("data:").partition(";")[0]
    elif isinstance(source, str) and "://" in source:
        media_type = media_type or _guess_media_type(kind, urlsplit(source).path)
        return Media(kind, media_type or _DEFAULT_MEDIA_TYPES[kind], url=source, name=name)
    else:
        path = Path(source)
        data = path.read_bytes()
        name = name or path.name
    media_type = media_type or _guess_media_type(kind, name or "")
    if not media_type:
        example = repr(_DEFAULT_MEDIA_TYPES[kind])
        if kind == "document":
            example += " or 'text/plain'"
        raise UsageError(
            f"The type of this {kind} is unknown. Pass it, as in media_type={example}."
        )
    return Media(kind, media_type, blob=Blob(data), name=name)


def _guess_media_type(kind: MediaKind, file_name: str) -> str | None:
    suffix = Path(file_name).suffix.lower()
    media_type = _MEDIA_TYPE_OVERRIDES.get(suffix) or mimetypes.guess_type(file_name)[0]
    top_level_type, _, subtype = (media_type or "").partition("/")
    # A container format such as WebM holds audio or video, and `kind` says which.
    if {kind, top_level_type} == {"audio", "video"}:
        return f"{kind}/{subtype}"
    return media_type
