"""Converts images to a size and format that every provider accepts."""

import io
from typing import BinaryIO

lazy from PIL import Image as PillowImage
lazy from PIL import ImageOps

from viewfinder import Image, Media, ToolError
from viewfinder.extras import describe_missing_extra

_READABLE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_PASSTHROUGH_FORMATS = ("PNG", "JPEG", "WEBP")
_MAX_SIDE_PIXELS = 2000
_MAX_DECODED_PIXELS = 80_000_000
_MAX_BYTES = 3_750_000  # 5 MB as base64.
_JPEG_QUALITY = 85


def fit_image(file: BinaryIO) -> Media:
    """Return the image in `file`, scaled down and converted to JPEG if necessary.

    The image is always decoded. If a provider rejected it, every later request of the
    conversation would fail too.

    Raises:
        ToolError: The image is corrupt, too large or in another format, or Pillow is missing.
    """
    try:
        open_image = PillowImage.open
    except ImportError:
        raise ToolError(describe_missing_extra("Reading an image", "coding", "Pillow")) from None
    byte_count = file.seek(0, io.SEEK_END)
    try:
        image = open_image(file, formats=_READABLE_FORMATS)
        if image.width * image.height > _MAX_DECODED_PIXELS:
            raise PillowImage.DecompressionBombError
        is_within_limits = max(image.size) <= _MAX_SIDE_PIXELS and byte_count <= _MAX_BYTES
        image.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
        image.load()
    except PillowImage.DecompressionBombError:
        raise ToolError(f"The image has over {_MAX_DECODED_PIXELS:,} pixels.") from None
    except OSError, SyntaxError, ValueError:
        raise ToolError("The image is not a readable PNG, JPEG, GIF or WebP.") from None
    if is_within_limits and image.format in _PASSTHROUGH_FORMATS:
        file.seek(0)
        return Image(file.read(), f"image/{image.format.lower()}")
    return Image(_encode_jpeg(image), "image/jpeg")


def _encode_jpeg(image: PillowImage.Image) -> bytes:
    """Encode `image` with its EXIF orientation applied, on a white background."""
    oriented = ImageOps.exif_transpose(image).convert("RGBA")
    opaque = PillowImage.new("RGB", oriented.size, "white")
    opaque.paste(oriented, mask=oriented)
    buffer = io.BytesIO()
    opaque.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
