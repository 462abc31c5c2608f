"""Matches a `deny` or `ask` rule that is a bare name against everything that it plainly names."""

from fnmatch import fnmatchcase

from viewfinder import Proposal
from viewfinder.kit.permissions.commands import runs_program

_NAMES_BY_ACCESS_KIND = frozendict(
    read=("read", "reads"),
    write=("write", "writes"),
    shell=("shell", "shells", "sh", "terminal", "command", "commands", "cmd", "exec"),
    network=("network", "networking", "net", "internet", "web"),
)
_PROGRAM_NAMED_TOOLS = ("bash", "grep", "ls")
"""Coding tools that share a name with a program. A rule with that name means only the tool."""


def find_access_kind(name: str) -> str | None:
    """Return the kind of access that the bare rule `name` stands for, if any."""
    name = name.lower()
    return next((kind for kind, names in _NAMES_BY_ACCESS_KIND.items() if name in names), None)


def names_call(name: str, proposal: Proposal) -> bool:
    """Whether `name` is the tool of `proposal`, its MCP server, or a program that it runs."""
    name = name.lower()
    tool_name = proposal.tool.name.lower()
    server_name, separator, _ = tool_name.partition("__")
    candidates = [tool_name]
    if separator and name.startswith("mcp"):  # Other products write `mcp__SERVER__TOOL`.
        candidates += [f"mcp__{tool_name}", f"mcp__{server_name}"]
    if separator:
        candidates.append(server_name)
    for candidate in candidates:
        is_respelled = _remove_separators(candidate) == _remove_separators(name)
        if is_respelled or fnmatchcase(candidate.replace("-", "_"), name.replace("-", "_")):
            return True
    access = proposal.access
    if access is None or access.kind != "shell" or name in _PROGRAM_NAMED_TOOLS:
        return False
    return runs_program(access.target, name)


def _remove_separators(name: str) -> str:
    return name.replace("_", "").replace("-", "")
