"""The `read` and `ls` tools. Their docstrings are sent to the model."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

from annotated_types import Ge, Interval

from viewfinder import Media, Tool, ToolError, tool
from viewfinder.kit.coding.files import create_text_reader, open_regular_file
from viewfinder.kit.coding.images import fit_image
from viewfinder.kit.coding.limits import collect_lines, truncate_line
from viewfinder.kit.coding.walk import walk_directory
from viewfinder.kit.coding.workspace import Workspace

_IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp"})
_MAX_LINES = 2000
_MAX_LINE_LENGTH = 2000
_MAX_DIRECTORY_ENTRIES = 500
_DISCARD_CHUNK_SIZE = 2**20


def create_read_tool(workspace: Workspace) -> Tool[..., Any]:
    """Create the `read` tool for `workspace`."""

    @tool(name="read", access=workspace.create_access_callback("read"), read_only=True)
    def read_file(
        path: str,
        offset: Annotated[int, Ge(1)] = 1,
        limit: Annotated[int, Ge(1)] = _MAX_LINES,
        encoding: str | None = None,
    ) -> str | Media:
        """Read a text file, with its lines numbered, or look at an image.

        Args:
            offset: The first line to show.
            limit: How many lines to show.
            encoding: Only for a file that is not UTF-8.
        """
        with workspace.guard_path(path) as target:
            if target.is_dir():
                return _format_directory(workspace, target, depth=1)
            with open_regular_file(target) as file:
                if target.suffix.lower() in _IMAGE_SUFFIXES:
                    return fit_image(file)
                with create_text_reader(file, encoding) as reader:
                    return _format_lines(reader, offset, min(limit, _MAX_LINES))

    return read_file


def create_ls_tool(workspace: Workspace) -> Tool[..., str]:
    """Create the `ls` tool for `workspace`."""

    @tool(name="ls", access=workspace.create_access_callback("read"), read_only=True)
    def list_directory(path: str = ".", depth: Annotated[int, Interval(ge=1, le=5)] = 1) -> str:
        """List a folder, with sizes in bytes. What Git ignores is left out."""
        with workspace.guard_path(path) as target:
            return _format_directory(workspace, target, depth)

    return list_directory


def _format_lines(reader: TextIO, offset: int, limit: int) -> str:
    """Return up to `limit` numbered lines, starting at line number `offset`."""
    numbered_lines = enumerate(_read_line_prefixes(reader), 1)
    skipped_count = sum(1 for _ in itertools.islice(numbered_lines, min(offset - 1, sys.maxsize)))
    formatted_lines = (
        f"{number}\t{truncate_line(line, _MAX_LINE_LENGTH)}" for number, line in numbered_lines
    )
    lines, has_more = collect_lines(formatted_lines, limit)
    if skipped_count and not lines:
        raise ToolError(f"The file ends at line {skipped_count}. Give a smaller offset.")
    notes = []
    if has_more:
        notes.append(f"[There is more. Go on with offset={offset + len(lines)}.]")
    if any("\ufffd" in line for line in lines):
        notes.append("[Each \ufffd may be a byte that is not UTF-8. Pass its encoding to see it.]")
    return "\n".join(lines + notes) or "[The file is empty.]"


def _read_line_prefixes(reader: TextIO) -> Iterator[str]:
    """Yield the start of each line, so that memory use does not depend on line length."""
    while prefix := reader.readline(_MAX_LINE_LENGTH + 1):
        chunk = prefix
        while chunk and chunk[-1] != "\n":
            chunk = reader.readline(_DISCARD_CHUNK_SIZE)
        yield prefix.removesuffix("\n")


def _format_directory(workspace: Workspace, directory: Path, depth: int) -> str:
    entries = walk_directory(directory, workspace.root, max_depth=depth)
    formatted_entries = (_format_entry(entry, directory) for entry in entries)
    lines, has_more = collect_lines(formatted_entries, _MAX_DIRECTORY_ENTRIES)
    if has_more:
        lines.append("[There is more. List a folder further down, or use glob.]")
    return "\n".join(lines) or "[Nothing to list.]"


def _format_entry(entry: os.DirEntry[str], directory: Path) -> str:
    """Return the line for `entry`, indented by its depth below `directory`."""
    depth = len(Path(entry).parts) - len(directory.parts) - 1
    label = "  " * depth + entry.name
    if entry.is_symlink():
        return f"{label} -> {os.readlink(entry)}"
    if entry.is_dir():
        return f"{label}/"
    return f"{label} ({entry.stat().st_size})"
