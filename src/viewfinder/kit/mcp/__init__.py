"""The tools and resources of Model Context Protocol servers, as a component."""

from viewfinder.extras import require_extra
from viewfinder.kit.mcp.errors import MCPError

with require_extra("MCP", "mcp"):
    from viewfinder.kit.mcp.component import MCP

__all__ = ["MCP", "MCPError"]
