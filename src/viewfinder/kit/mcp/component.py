"""The `MCP` component."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from viewfinder import Element, Node, Section, Tool, UsageError, component, use_resource
from viewfinder.kit.mcp.catalog import Catalog
from viewfinder.kit.mcp.config import read_config
from viewfinder.kit.mcp.connection import Connection, Timeouts
from viewfinder.kit.mcp.content import join_text_parts
from viewfinder.kit.mcp.errors import MCPError
from viewfinder.kit.mcp.server import NameValuePairs, ServerConfig
from viewfinder.kit.mcp.tools import ToolSelection, build_tools, fetch_resource

type _StrPath = str | os.PathLike[str]


def MCP(
    source: _StrPath | Sequence[_StrPath] | Mapping[str, Any],
    *,
    name: str = "",
    headers: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: _StrPath | None = None,
    only: Sequence[str] = ("*",),
    requires_approval: bool | Sequence[str] | None = None,
    trust_hints: bool = False,
    resources: Sequence[str] = (),
    instructions: bool = False,
    optional: bool = False,
    timeout: float = 120,
    connect_timeout: float = 30,
    idle_timeout: float = 3600,
) -> Element:
    """Return an element with the tools of MCP servers. Render it, or pass it in `tools=[...]`.

    Args:
        source: A URL, a command as a list of arguments, or an `mcpServers` configuration as a
            path or a dict.
        name: A prefix for one server's tools, which become `name__tool`.
        headers: The HTTP headers for a URL.
        env: Environment variables for a command, which otherwise inherits only an allow-list.
        cwd: The working directory for a command.
        only: The tools to offer, by the server's own names. `*` is a wildcard.
        requires_approval: Whether calls need approval, or the tools whose calls do. By default,
            those that the server marks as destructive.
        trust_hints: Accept the server's hints that a tool is read-only or idempotent.
        resources: URIs to read on every tick, and render as sections.
        instructions: Render the server's own instructions as a section.
        optional: Continue without a server that cannot be reached.
        timeout: Seconds for each request.
        connect_timeout: Seconds to start the server and complete the handshake.
        idle_timeout: Seconds without a request before a connection closes until it is needed.

    Raises:
        UsageError: `source` is invalid, or an option does not apply to it.
    """
    servers = _resolve_servers(source, name=name, headers=headers, env=env, cwd=cwd)
    if resources and len(servers) != 1:
        raise UsageError("resources= needs one server. Give that server an MCP(...) of its own.")
    if isinstance(requires_approval, bool):
        requires_approval = ["*"] if requires_approval else []
    options = _ServerOptions(
        selection=ToolSelection(
            only=_to_tuple(only),
            requires_approval=None if requires_approval is None else _to_tuple(requires_approval),
            trust_hints=trust_hints,
        ),
        timeouts=Timeouts(request=timeout, connect=connect_timeout, idle=idle_timeout),
        resource_uris=_to_tuple(resources),
        shows_instructions=instructions,
        is_optional=optional,
    )

    @component
    def MCP() -> Node:
        return [
            Element(MCPServer, args=(server, options), kwargs={}, key=server.name or None)
            for server in servers
        ]

    return MCP()


@dataclass(frozen=True, kw_only=True)
class _ServerOptions:
    selection: ToolSelection
    timeouts: Timeouts
    resource_uris: tuple[str, ...]
    shows_instructions: bool
    is_optional: bool


class _SharedServer:
    """A connection, and the tools built from its catalog, which all conversations reuse."""

    def __init__(self, server: ServerConfig, timeouts: Timeouts) -> None:
        self.connection = Connection(server, timeouts)
        self._catalog: Catalog | None = None
        self._tools_by_selection: dict[ToolSelection, list[Tool[..., Any]]] = {}

    def get_tools(self, catalog: Catalog, selection: ToolSelection) -> list[Tool[..., Any]]:
        if catalog is not self._catalog:
            self._catalog = catalog
            self._tools_by_selection = {}
        if selection not in self._tools_by_selection:
            self._tools_by_selection[selection] = build_tools(self.connection, catalog, selection)
        return self._tools_by_selection[selection]

    async def aclose(self) -> None:
        await self.connection.aclose()


async def MCPServer(server: ServerConfig, options: _ServerOptions) -> Node:
    """Render the tools, instructions and resources of one server."""
    resource_key = (server, options.timeouts)
    shared = use_resource(resource_key, lambda: _SharedServer(server, options.timeouts))
    catalog = await shared.connection.get_catalog(optional=options.is_optional)
    nodes: list[Node] = [*shared.get_tools(catalog, options.selection)]
    id_prefix = server.name or "mcp"
    if options.shows_instructions and catalog.instructions:
        instructions = server.redact_secrets(catalog.instructions)
        nodes.append(Section(instructions, id=f"{id_prefix}:instructions"))
    for uri in options.resource_uris:
        try:
            parts = await fetch_resource(shared.connection, uri)
        except MCPError:
            if not options.is_optional:
                raise
        else:
            nodes.append(Section(join_text_parts(parts), id=f"{id_prefix}:{uri}"))
    return nodes


def _resolve_servers(
    source: _StrPath | Sequence[_StrPath] | Mapping[str, Any],
    *,
    name: str,
    headers: Mapping[str, str] | None,
    env: Mapping[str, str] | None,
    cwd: _StrPath | None,
) -> list[ServerConfig]:
    """Return the servers that the arguments of `MCP` describe."""
    if isinstance(source, str) and "://" in source:
        servers = [ServerConfig(name=name, url=source, headers=_to_pairs(headers))]
        has_inapplicable_option = bool(env or cwd)
    elif isinstance(source, str | os.PathLike | Mapping):
        servers = read_config(source)
        has_inapplicable_option = bool(name or headers or env or cwd)
    else:
        command = tuple(map(str, source))
        directory = str(cwd) if cwd else None
        servers = [ServerConfig(name=name, command=command, env=_to_pairs(env), cwd=directory)]
        has_inapplicable_option = bool(headers)
    if has_inapplicable_option:
        raise UsageError(
            "headers= goes with a URL, and env= and cwd= with a command. A configuration takes "
            "none of them, nor name=: set them in its entries."
        )
    return servers


def _to_pairs(values: Mapping[str, str] | None) -> NameValuePairs:
    """Return the items of `values`, or raise `UsageError` if a value is not a string."""
    pairs = tuple((values or {}).items())
    for name, value in pairs:
        if not isinstance(value, str):
            raise UsageError(f"{name} must be text, not {type(value).__name__}. Is it set?")
    return pairs


def _to_tuple(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
