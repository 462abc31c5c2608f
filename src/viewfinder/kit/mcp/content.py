"""Converts a server's content blocks to the parts of a tool result."""

import asyncio
import base64
import io
import json
from collections.abc import Sequence

from mcp import types

from viewfinder import Media, Text, ToolError
from viewfinder.kit.coding import fit_image
from viewfinder.kit.mcp.server import ServerConfig

type _Block = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


async def convert_tool_result(
    result: types.CallToolResult, server: ServerConfig
) -> list[Text | Media]:
    """Return the redacted parts of `result`, or raise `ToolError` if it is an error."""
    parts = await convert_blocks(result.content, server)
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        structured_text = json.dumps(result.structured_content, ensure_ascii=False)
        parts.append(Text(server.redact_secrets(structured_text)))
    if result.is_error:
        raise ToolError(join_text_parts(parts) or "The tool failed.")
    return parts


async def convert_blocks(blocks: Sequence[_Block], server: ServerConfig) -> list[Text | Media]:
    """Return one part for each of `blocks`, with the secrets of `server` redacted."""
    parts = [await _convert_block(block) for block in blocks]
    return [Text(server.redact_secrets(part)) if isinstance(part, str) else part for part in parts]


def join_text_parts(parts: Sequence[Text | Media]) -> str:
    """Return the text of `parts`, one part on each line, without the media."""
    return "\n".join(part.text for part in parts if isinstance(part, Text))


async def _convert_block(block: _Block) -> str | Media:
    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.EmbeddedResource():
            return await _convert_block(block.resource)
        case types.ResourceLink():
            return f"[Resource {block.uri}: {block.description or block.name}]"
        case types.ImageContent() if _is_image_type(block.mime_type):
            return await _decode_image(block.data)
        case types.BlobResourceContents() if _is_image_type(block.mime_type):
            return await _decode_image(block.blob)
        case _:
            # Media that the provider rejects would stay in the history and fail every request.
            return f"[Content of type {block.mime_type or 'unknown'} was left out.]"


def _is_image_type(mime_type: str | None) -> bool:
    return mime_type is not None and mime_type.startswith("image/")


async def _decode_image(base64_data: str) -> str | Media:
    """Return the image, or a note for the model if it is unusable."""
    try:
        return await asyncio.to_thread(fit_image, io.BytesIO(base64.b64decode(base64_data)))
    except (ToolError, ValueError) as error:
        return f"[An image was left out. {error}]"
