"""The exception for failures of an MCP server."""

from viewfinder import RenderError


class MCPError(RenderError):
    """An MCP server cannot be reached, or failed. The conversation stays usable."""
