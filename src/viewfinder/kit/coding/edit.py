"""The tools that modify a file: `write` and `edit`. Their docstrings are sent to the model."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from viewfinder import Tool, ToolError, ToolOptions, tool
from viewfinder.kit.coding.diffs import format_unified_diff
from viewfinder.kit.coding.files import (
    NEWLINE_PATTERN,
    TextFile,
    normalize_newlines,
    resolve_encoding,
    write_atomically,
)
from viewfinder.kit.coding.replace import replace_text
from viewfinder.kit.coding.workspace import Workspace

_MAX_RESULT_DIFF_LENGTH = 4000
_FILE_LOCKS = tuple(threading.Lock() for _ in range(64))
"""Striped locks, which serialize the changes to each file within this process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _FileChange:
    """A planned change to one file."""

    old_text: str | None
    """None if the file does not exist."""
    new_text: str
    new_bytes: bytes
    replacement_count: int = 1

    def format_diff(self, name: str) -> str:
        old_text = None if self.old_text is None else normalize_newlines(self.old_text)
        return format_unified_diff(name, old_text, normalize_newlines(self.new_text))


def create_write_tool(workspace: Workspace) -> Tool[..., str]:
    """Create the `write` tool for `workspace`."""

    @tool(**_build_tool_options("write", workspace, _plan_write))
    def write_file(path: str, content: str, encoding: str | None = None) -> str:
        """Create a file and its folders, or replace all of a file. To change a part, use edit.

        Args:
            encoding: Only for a file that is not UTF-8.
        """
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Write a file in it, which creates it.")
        plan_change = functools.partial(_plan_write, content=content, encoding=encoding)
        change = _apply_change(workspace, path, plan_change)
        verb = "Created" if change.old_text is None else "Replaced"
        return f"{verb} {path} ({len(change.new_bytes)} bytes)."

    return write_file


def create_edit_tool(workspace: Workspace) -> Tool[..., str]:
    """Create the `edit` tool for `workspace`."""

    @tool(**_build_tool_options("edit", workspace, _plan_edit))
    def edit_file(
        path: str,
        old_text: str,
        new_text: str,
        replace_all: bool = False,
        encoding: str | None = None,
    ) -> str:
        """Replace text in a file.

        Args:
            old_text: Copied from the file, without line numbers. It must occur just once.
            replace_all: Replace every occurrence instead.
            encoding: Only for a file that is not UTF-8.
        """
        plan_change = functools.partial(
            _plan_edit,
            old_text=old_text,
            new_text=new_text,
            replace_all=replace_all,
            encoding=encoding,
        )
        change = _apply_change(workspace, path, plan_change)
        if change.replacement_count > 1:
            return f"Edited {path} in {change.replacement_count} places."
        diff = change.format_diff(path)
        if len(diff) > _MAX_RESULT_DIFF_LENGTH:
            return f"Edited {path}."
        return f"Edited {path}.\n{diff}"

    return edit_file


def _build_tool_options(
    name: str, workspace: Workspace, plan_change: Callable[..., _FileChange]
) -> ToolOptions:
    """Return the options of a tool whose parameters `plan_change` shares."""

    def preview_diff(arguments: dict[str, Any]) -> dict[str, str]:
        with workspace.guard_path(arguments["path"]) as target:
            change = plan_change(**{**arguments, "path": target})
        return {"diff": change.format_diff(workspace.to_display_path(target))}

    return ToolOptions(
        name=name, access=workspace.create_access_callback("write"), preview=preview_diff
    )


def _apply_change(
    workspace: Workspace, path: str, plan_change: Callable[[Path], _FileChange]
) -> _FileChange:
    """Plan and write a change to `path` while holding the file's lock."""
    with workspace.guard_path(path) as target, _get_file_lock(target):
        change = plan_change(target)
        write_atomically(target, change.new_bytes)
        return change


def _get_file_lock(path: Path) -> threading.Lock:
    # Casefolded, because the file system may be case-insensitive.
    return _FILE_LOCKS[hash(str(path).casefold()) % len(_FILE_LOCKS)]


def _plan_write(path: Path, content: str, encoding: str | None) -> _FileChange:
    if not path.exists():
        file = TextFile(encoding=resolve_encoding(encoding))
        return _FileChange(old_text=None, new_text=content, new_bytes=file.encode_text(content))
    file = TextFile.from_path(path, encoding)
    if not encoding:
        file.check_encoding_compatible(content)
    # `read` shows neither line endings nor the byte-order mark, so keep those of the file.
    first_newline = NEWLINE_PATTERN.search(file.text)
    if first_newline and "\r" not in content:
        content = content.replace("\n", first_newline[0])
    if file.bom:
        content = content.removeprefix("\ufeff")
    return _FileChange(old_text=file.text, new_text=content, new_bytes=file.encode_text(content))


def _plan_edit(
    path: Path, old_text: str, new_text: str, replace_all: bool, encoding: str | None
) -> _FileChange:
    file = TextFile.from_path(path, encoding)
    if not encoding:
        file.check_encoding_compatible(old_text + new_text)
    edited = replace_text(file.text, old_text, new_text, replace_all=replace_all)
    if edited.text == file.text:
        raise ToolError("The edit would change nothing. Make new_text differ from old_text.")
    return _FileChange(
        old_text=file.text,
        new_text=edited.text,
        new_bytes=file.encode_text(edited.text),
        replacement_count=edited.replacement_count,
    )
