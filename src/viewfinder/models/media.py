"""Media in requests: the types that a provider API supports, and their encodings."""

import base64
import logging
from typing import NamedTuple

from viewfinder.records.content import Media

logger = logging.getLogger("viewfinder.models")

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PDF_TYPE = "application/pdf"
DEFAULT_PDF_FILENAME = "document.pdf"
_TEXT_TYPE_PREFIXES = ("text/", "application/json", "application/xml", "application/yaml")


class SupportedMedia(NamedTuple):
    """The prefixes of the media types that a provider API accepts, inline and by URL."""

    inline_types: tuple[str, ...]
    url_types: tuple[str, ...]

    def can_send(self, media: Media) -> bool:
        """Return whether the API accepts `media` in its current form."""
        return media.media_type.startswith(self.inline_types if media.blob else self.url_types)


def is_text_file(media: Media) -> bool:
    """Return whether `media` is an inline file that can be sent as text."""
    return media.blob is not None and media.media_type.startswith(_TEXT_TYPE_PREFIXES)


def convert_media_to_text(media: Media) -> str:
    """Return the content of a text file. For other `media`, warn and return a placeholder."""
    name = media.name or media.url or "attachment"
    if media.blob and is_text_file(media):
        return f"[File: {name}]\n{media.blob.data.decode('utf-8-sig', 'replace')}"
    logger.warning("The model cannot take %s, so a placeholder replaces it.", media.media_type)
    return f"[The {media.kind} {name} ({media.media_type}) is left out: this model cannot take it.]"


def encode_media_base64(media: Media) -> str:
    """Return the bytes of `media` in Base64, or "" if it has only a URL."""
    return base64.b64encode(media.blob.data if media.blob else b"").decode()


def build_media_url(media: Media) -> str:
    """Return a data URL with the bytes of `media`, or its own URL if it has no bytes."""
    if media.blob:
        return f"data:{media.media_type};base64,{encode_media_base64(media)}"
    return media.url or ""
