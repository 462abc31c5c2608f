"""The resource that a tool call accesses."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Access:
    """The resource that one call accesses. A tool declares it with `@tool(access=...)`."""

    kind: Literal["read", "write", "shell", "network"]
    target: str
    """A resolved absolute path, a command line or a host."""
    root: str | None = None
    """The resolved directory that the tool is confined to."""
