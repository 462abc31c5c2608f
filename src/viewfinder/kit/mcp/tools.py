"""Builds tools from a server's catalog."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import mcp

from viewfinder import Media, Text, Tool, ToolContext, ToolError, tool
from viewfinder.kit.mcp.catalog import Catalog, fetch_pages
from viewfinder.kit.mcp.connection import Connection
from viewfinder.kit.mcp.content import convert_blocks, convert_tool_result
from viewfinder.kit.mcp.errors import MCPError
from viewfinder.kit.mcp.schemas import create_validator

logger = logging.getLogger("viewfinder.mcp")

_VALID_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_DIGEST_LENGTH = 8
_MAX_STEM_LENGTH = 55  # With an underscore and the digest, 64 characters.
_MAX_LISTED_RESOURCES = 500


@dataclass(frozen=True, kw_only=True)
class ToolSelection:
    """Which of a server's tools to offer, and how far to trust them. `MCP` documents the fields."""

    only: tuple[str, ...]
    requires_approval: tuple[str, ...] | None
    trust_hints: bool

    def is_selected(self, name: str) -> bool:
        """Whether the server's tool `name` is offered to the model."""
        return _matches_any_pattern(name, self.only)

    def is_approval_required(
        self, server_name: str, name: str, *, is_destructive: bool = False
    ) -> bool:
        """Whether calls to the server's tool `name` need approval.

        Like a restrictive rule, this matches broadly: in any letter case, by the name that the
        model sees too, and by each item of a comma-separated entry.
        """
        if self.requires_approval is None:
            return is_destructive
        entries = [*self.requires_approval, *",".join(self.requires_approval).split(",")]
        patterns = [entry.strip().lower() for entry in entries]
        names = (name, _build_tool_name(server_name, name))
        return any(_matches_any_pattern(candidate.lower(), patterns) for candidate in names)


def build_tools(
    connection: Connection, catalog: Catalog, selection: ToolSelection
) -> list[Tool[..., Any]]:
    """Return the selected tools of `catalog`. One with an invalid schema is logged and omitted.

    They are sorted by name, so that a server that reorders its list keeps the prompt cache valid.
    """
    tools_by_name: dict[str, Tool[..., Any]] = {}
    if catalog.has_resources:
        for resource_tool in _build_resource_tools(connection, selection):
            tools_by_name[resource_tool.name] = resource_tool
    for definition in catalog.tools:
        if not selection.is_selected(definition.name):
            continue
        try:
            server_tool = _build_server_tool(connection, definition, selection)
        except ValueError as error:
            reason = str(error).partition("\n")[0]
            logger.warning("%s: %r is left out: %s", connection.server, definition.name, reason)
        else:
            tools_by_name[server_tool.name] = server_tool
    return [tools_by_name[name] for name in sorted(tools_by_name)]


async def fetch_resource(connection: Connection, uri: str) -> list[Text | Media]:
    """Return the redacted contents of the resource `uri`, or raise `MCPError`."""
    result = await connection.execute_request(lambda client: client.read_resource(uri))
    return await convert_blocks(result.contents, connection.server)


def _build_server_tool(
    connection: Connection, definition: mcp.types.Tool, selection: ToolSelection
) -> Tool[..., Any]:
    server = connection.server
    unredacted_schema = {"type": "object", "properties": {}, **definition.input_schema}
    schema = json.loads(server.redact_secrets(json.dumps(unredacted_schema)))

    async def call_tool(arguments: dict[str, Any], context: ToolContext) -> Any:
        async def report_progress(
            progress: float, total: float | None, message: str | None
        ) -> None:
            text = server.redact_secrets(message or "")
            context.progress(text, {"progress": progress, "total": total})

        with _convert_mcp_errors():
            result = await connection.call_tool(definition.name, arguments, report_progress)
        return await convert_tool_result(result, server) or None

    # Any server's hint can add a restriction, but only a trusted server's hint can remove one.
    hints = definition.annotations or mcp.types.ToolAnnotations()
    is_read_only = selection.trust_hints and bool(hints.read_only_hint)
    is_idempotent = is_read_only or (selection.trust_hints and bool(hints.idempotent_hint))
    is_destructive = hints.destructive_hint is True and not is_read_only
    return Tool.from_schema(
        schema,
        call_tool,
        create_validator(schema),
        name=_build_tool_name(server.name, definition.name),
        description=server.redact_secrets(definition.description or definition.title or ""),
        requires_approval=selection.is_approval_required(
            server.name, definition.name, is_destructive=is_destructive
        ),
        read_only=is_read_only,
        idempotent=is_idempotent,
    )


def _build_resource_tools(connection: Connection, selection: ToolSelection) -> list[Tool[..., Any]]:
    server = connection.server

    async def list_resources() -> str:
        """List the URIs and URI templates of the resources that can be read."""
        with _convert_mcp_errors():
            lines = await connection.execute_request(_fetch_resource_listing)
        if len(lines) > _MAX_LISTED_RESOURCES:
            lines = [*lines[:_MAX_LISTED_RESOURCES], "[There are more.]"]
        return server.redact_secrets("\n".join(lines))

    async def read_resource(uri: str) -> Any:
        """Read a resource by its URI."""
        with _convert_mcp_errors():
            return await fetch_resource(connection, uri) or None

    return [
        tool(
            function,
            name=_build_tool_name(server.name, function.__name__),
            read_only=True,
            requires_approval=selection.is_approval_required(server.name, function.__name__),
        )
        for function in (list_resources, read_resource)
        if selection.is_selected(function.__name__)
    ]


async def _fetch_resource_listing(client: mcp.Client) -> list[str]:
    """Return one line for each resource template, and then for each resource."""
    resources = await fetch_pages(
        client.list_resources, "resources", max_items=_MAX_LISTED_RESOURCES + 1
    )
    templates = await fetch_pages(client.list_resource_templates, "resource_templates")
    return [
        *(f"{item.uri_template}: {item.description or item.name}" for item in templates),
        *(f"{item.uri}: {item.description or item.name}" for item in resources),
    ]


def _build_tool_name(server_name: str, tool_name: str) -> str:
    """Return the name that the model sees. It depends on no other tool, so it is stable.

    An invalid or ambiguous name gets a digest, which keeps `docs.find` distinct from `docs_find`.
    """
    name = f"{server_name}__{tool_name}" if server_name else tool_name
    is_ambiguous = "__" in server_name or server_name.endswith("_")
    if _VALID_NAME_PATTERN.fullmatch(name) and not is_ambiguous:
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:_MAX_STEM_LENGTH]
    digest = hashlib.sha256(json.dumps([server_name, tool_name]).encode()).hexdigest()
    return f"{stem}_{digest[:_DIGEST_LENGTH]}"


def _matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@contextmanager
def _convert_mcp_errors() -> Iterator[None]:
    """Raise an `MCPError` in the block as a `ToolError`, so that the model reads its message."""
    try:
        yield
    except MCPError as error:
        raise ToolError(str(error)) from None
