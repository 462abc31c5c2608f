"""Parses the `mcpServers` JSON format that desktop apps and editors use."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from viewfinder import UsageError
from viewfinder.kit.mcp.server import NameValuePairs, ServerConfig

_VARIABLE_PATTERN = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")

type _Scalar = str | int | float | bool


class _ServerEntry(msgspec.Struct, rename="camel"):
    """One item of `mcpServers`. Other fields, which are specific to some app, are ignored."""

    command: str = ""
    args: list[str | int] = []
    env: dict[str, _Scalar] = {}
    cwd: str = ""
    url: str = ""
    server_url: str = ""
    http_url: str = ""
    headers: dict[str, _Scalar] = {}
    type: str = ""
    disabled: bool = False


class _VariableExpander:
    """Substitutes environment variables for `${NAME}` in one server's entry."""

    def __init__(self, server_name: str) -> None:
        self.used_variables: dict[str, str] = {}
        self._server_name = server_name

    def expand_value(self, value: _Scalar) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        return _VARIABLE_PATTERN.sub(self._resolve_variable, value)

    def expand_mapping(self, values: Mapping[str, _Scalar]) -> NameValuePairs:
        return tuple((name, self.expand_value(value)) for name, value in values.items())

    def _resolve_variable(self, reference: re.Match[str]) -> str:
        name = reference["name"]
        default = reference["default"]
        value = os.environ.get(name)
        if value is None and default is None:
            raise UsageError(
                f"The MCP server {self._server_name!r} needs the environment variable {name}. "
                f"Set it, or give a default, as in ${{{name}:-value}}."
            )
        if not value:
            return default or ""
        self.used_variables[name] = value
        return value


def read_config(source: Mapping[str, Any] | str | os.PathLike[str]) -> list[ServerConfig]:
    """Return the enabled servers of `source`, which is a configuration or the path of one.

    Raises:
        UsageError: The configuration is unreadable or malformed, or needs an unset variable.
    """
    config = source if isinstance(source, Mapping) else _load_json(Path(source).expanduser())
    entries = None
    if isinstance(config, Mapping):
        entries = config.get("mcpServers", config.get("servers"))
    if not isinstance(entries, Mapping):
        raise UsageError('An MCP configuration has the form {"mcpServers": {"name": {...}}}.')
    servers = []
    for name, fields in entries.items():
        try:
            entry = msgspec.convert(fields, _ServerEntry)
        except msgspec.ValidationError as error:
            raise UsageError(f"The MCP server {name!r} is misconfigured: {error}") from None
        if not entry.disabled:
            servers.append(_build_server_config(name, entry))
    return servers


def _load_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        # The path is omitted, because it may be a command line that contains a secret.
        raise UsageError(
            f"The MCP configuration cannot be read: {error.strerror}. Give the path of a JSON "
            'file, a URL, or a command as a list, as in MCP(["python", "server.py"]).'
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid JSON, which has no comments or trailing commas: {error}"
        ) from None


def _build_server_config(name: str, entry: _ServerEntry) -> ServerConfig:
    expander = _VariableExpander(name)
    command = [entry.command, *entry.args] if entry.command else []
    return ServerConfig(
        name=name,
        command=tuple(map(expander.expand_value, command)),
        env=expander.expand_mapping(entry.env),
        cwd=os.path.expanduser(expander.expand_value(entry.cwd)) or None,
        url=expander.expand_value(entry.url or entry.server_url or entry.http_url).strip(),
        headers=expander.expand_mapping(entry.headers),
        uses_sse=entry.type.lower() == "sse",
        variables=tuple(expander.used_variables.items()),  # Last: the lines above fill it.
    )
