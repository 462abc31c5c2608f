"""Fetches a server's paginated lists of tools and resources."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import mcp
from mcp.types import METHOD_NOT_FOUND

_MAX_PAGES = 100
_DEFAULT_MAX_ITEMS = 5000


@dataclass(kw_only=True)
class Catalog:
    """A server's tools and instructions, and whether it has any resource."""

    tools: list[mcp.types.Tool] = field(default_factory=list)
    has_resources: bool = False
    instructions: str | None = None


async def fetch_catalog(client: mcp.Client) -> Catalog:
    """Request the lists that the server of `client` declares in its capabilities."""
    capabilities = client.server_capabilities
    tools = await fetch_pages(client.list_tools, "tools") if capabilities.tools else []
    has_resources = capabilities.resources is not None and bool(
        await fetch_pages(client.list_resources, "resources", max_items=1)
        or await fetch_pages(client.list_resource_templates, "resource_templates", max_items=1)
    )
    return Catalog(tools=tools, has_resources=has_resources, instructions=client.instructions)


async def fetch_pages(
    fetch_page: Callable[..., Awaitable[Any]],
    field_name: Literal["tools", "resources", "resource_templates"],
    *,
    max_items: int = _DEFAULT_MAX_ITEMS,
) -> list[Any]:
    """Collect `field_name` of each page, until the list ends or has at least `max_items`.

    A resource list that the server does not implement counts as empty.

    Raises:
        ValueError: The list has too many pages.
    """
    items: list[Any] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        try:
            page = await fetch_page(cursor=cursor)
        except mcp.MCPError as error:
            if error.code == METHOD_NOT_FOUND and field_name != "tools":
                return items
            raise
        items += getattr(page, field_name)
        cursor = page.next_cursor
        if not cursor or len(items) >= max_items:
            return items
    raise ValueError(f"its list of {field_name} has over {_MAX_PAGES} pages.")
