"""Tools that read, search and edit the files of one directory, and run commands in it."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from viewfinder import Tool, UsageError
from viewfinder.kit.coding.edit import create_edit_tool, create_write_tool
from viewfinder.kit.coding.glob_errors import find_glob_error
from viewfinder.kit.coding.images import fit_image
from viewfinder.kit.coding.paths import GlobSet, anchor_glob, resolve_path
from viewfinder.kit.coding.read import create_ls_tool, create_read_tool
from viewfinder.kit.coding.search import create_glob_tool, create_grep_tool
from viewfinder.kit.coding.secrets import SECRET_FILES
from viewfinder.kit.coding.shell import create_bash_tool
from viewfinder.kit.coding.workspace import Workspace

__all__ = [
    "SECRET_FILES",
    "GlobSet",
    "anchor_glob",
    "coding_tools",
    "find_glob_error",
    "fit_image",
    "resolve_path",
]

_READ_ONLY_TOOL_NAMES = ("read", "glob", "grep", "ls")


def coding_tools(
    root: str | os.PathLike[str] = ".",
    *,
    read_only: bool = False,
    only: Sequence[str] | None = None,
    confine: bool = True,
    secrets: Sequence[str] = SECRET_FILES,
    env: Mapping[str, str] | None = None,
    max_seconds: float = 600,
) -> list[Tool[..., Any]]:
    """Create the tools `read`, `write`, `edit`, `bash`, `glob`, `grep` and `ls`, in that order.

    Args:
        root: The directory that the tools work in.
        read_only: Omit `write`, `edit` and `bash`.
        only: The names of the tools to return, in order.
        confine: Whether the tools reject paths outside `root` regardless of the policy. With
            False, the agent's policy alone decides.
        secrets: Files that the file tools never open, as .gitignore patterns.
        env: Environment variables for `bash`, which otherwise inherits only an allow-list.
        max_seconds: The maximum timeout that the model may give `bash`.

    Raises:
        UsageError: `root` is not a directory, a pattern in `secrets` is invalid, `only` names an
            unavailable tool, or `glob` or `grep` is requested without the `coding` extra.
    """
    workspace = Workspace(root, confine=confine, secrets=secrets)
    factories: dict[str, Callable[[Workspace], Tool[..., Any]]] = {
        "read": create_read_tool,
        "write": create_write_tool,
        "edit": create_edit_tool,
        "bash": functools.partial(create_bash_tool, env=env or {}, max_timeout=max_seconds),
        "glob": create_glob_tool,
        "grep": create_grep_tool,
        "ls": create_ls_tool,
    }
    available_names = _READ_ONLY_TOOL_NAMES if read_only else tuple(factories)
    if only is None:
        only = available_names
    elif isinstance(only, str):
        only = [only]
    for name in only:
        if name not in available_names:
            choices = ", ".join(available_names)
            raise UsageError(f"only= cannot name {name!r}. Choose from: {choices}.")
    return [factories[name](workspace) for name in only]
