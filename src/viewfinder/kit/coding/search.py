"""The `glob` and `grep` tools. Their docstrings are sent to the model."""

import contextlib
import heapq
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from annotated_types import Interval, MaxLen

from viewfinder import Tool, ToolError, tool
from viewfinder.kit.coding.files import (
    BINARY_PROBE_BYTES,
    create_text_reader,
    detect_bom,
    open_regular_file,
)
from viewfinder.kit.coding.limits import collect_lines, truncate_line
from viewfinder.kit.coding.paths import GlobSet, anchor_glob
from viewfinder.kit.coding.regex import LineRegex, require_re2
from viewfinder.kit.coding.walk import walk_directory
from viewfinder.kit.coding.workspace import Workspace

_MAX_FILES = 200
_MAX_MATCHES = 100
_MAX_SHOWN_LINE_LENGTH = 500
_MAX_SEARCHED_LINE_LENGTH = 2**20
_CHUNK_SIZE = 2**16
_SEARCH_TIMEOUT = 30


def create_glob_tool(workspace: Workspace) -> Tool[..., str]:
    """Create the `glob` tool for `workspace`. Raise `UsageError` if RE2 is not installed."""
    require_re2("glob")  # pathspec uses RE2 if it is installed, and otherwise can backtrack.

    @tool(name="glob", access=workspace.create_access_callback("read"), read_only=True)
    def find_files(pattern: str, path: str = ".") -> str:
        """Find files by name, newest first. What Git ignores is left out.

        Args:
            pattern: Such as `*.py`, which matches at any depth, or `src/**/*.{ts,tsx}`.
            path: The folder to search.
        """
        with workspace.guard_path(path) as directory:
            deadline = time.monotonic() + _SEARCH_TIMEOUT
            files = _walk_files(workspace, directory, pattern, deadline)
            newest_files = heapq.nlargest(_MAX_FILES + 1, files, key=_get_modification_time)
        lines, has_more = collect_lines(map(workspace.to_display_path, newest_files), _MAX_FILES)
        if has_more:
            lines.append("[There are more. Narrow the pattern or the path.]")
        return "\n".join(lines) or "No files match."

    return find_files


def create_grep_tool(workspace: Workspace) -> Tool[..., str]:
    """Create the `grep` tool for `workspace`. Raise `UsageError` if RE2 is not installed."""
    require_re2("grep")

    @tool(name="grep", access=workspace.create_access_callback("read"), read_only=True)
    def search_files(
        pattern: Annotated[str, MaxLen(4096)],
        path: str = ".",
        glob: str | None = None,
        exclude: Sequence[str] = (),
        literal: bool = False,
        ignore_case: bool = False,
        context: Annotated[int, Interval(ge=0, le=20)] = 0,
    ) -> str:
        """Find the lines that match a pattern. Binary files and what Git ignores are left out.

        Args:
            pattern: A regular expression, without look-around or back-references.
            path: The file or folder to search.
            glob: Search only such files, as in `*.py`.
            exclude: Globs of files to skip.
            literal: Take the pattern as plain text.
            context: How many lines to show around each match.
        """
        regex = LineRegex(pattern, literal=literal, ignore_case=ignore_case)
        search = _ContentSearch(workspace, regex, context_size=context)
        with workspace.guard_path(path) as target:
            if target.is_dir():
                found_lines = search.search_directory(target, glob, exclude)
            else:
                found_lines = search.search_file(str(target))
            lines, has_more = collect_lines(found_lines, _MAX_MATCHES * (1 + context))
        lines = lines or ["No matches."]
        if has_more:
            lines.append("[There are more. Narrow the pattern, the glob or the path.]")
        if search.undecodable_files and not pattern.isascii():
            example = min(search.undecodable_files)
            lines.append(f"[Only ASCII can match in a file that is not UTF-8, as {example}.]")
        return "\n".join(lines)

    return search_files


class _ContentSearch:
    """One `grep` call. Its timeout starts when it is created."""

    def __init__(self, workspace: Workspace, regex: LineRegex, context_size: int) -> None:
        self.undecodable_files: set[str] = set()
        self._workspace = workspace
        self._regex = regex
        self._context_size = context_size
        self._deadline = time.monotonic() + _SEARCH_TIMEOUT

    def search_directory(
        self, directory: Path, glob: str | None, exclude: Sequence[str]
    ) -> Iterator[str]:
        """Search the files under `directory` that match `glob`, except secrets and `exclude`."""
        excluded = GlobSet(
            [anchor_glob(pattern, directory) for pattern in exclude], ignore_case=True
        )
        for path in _walk_files(self._workspace, directory, glob, self._deadline):
            if self._workspace.is_secret(path) or (exclude and excluded.matches_path(path)):
                continue
            with contextlib.suppress(OSError):  # The file is binary, unreadable or deleted.
                if self._can_contain_match(path):
                    yield from self.search_file(path)

    def search_file(self, path: str) -> Iterator[str]:
        """Yield each match as `path:number:line`, and each context line as `path-number-line`."""
        display_path = self._workspace.to_display_path(path)
        for line in self._regex.find_lines(self._read_chunks(path), self._context_size):
            separator = ":" if line.is_match else "-"
            text = truncate_line(line.text, _MAX_SHOWN_LINE_LENGTH)
            yield f"{display_path}{separator}{line.number}{separator}{text}"

    def _read_chunks(self, path: str) -> Iterator[str]:
        """Yield the text of `path` in chunks that end at a newline, unless a line is too long."""
        with open_regular_file(path) as file, create_text_reader(file) as reader:
            while chunk := reader.read(_CHUNK_SIZE) + reader.readline(_MAX_SEARCHED_LINE_LENGTH):
                _check_deadline(self._deadline)
                if "\ufffd" in chunk:
                    self.undecodable_files.add(self._workspace.to_display_path(path))
                yield chunk

    def _can_contain_match(self, path: str) -> bool:
        """A fast check of the raw bytes, which rules out binary files and most UTF-8 files."""
        with open(path, "rb", buffering=0) as file:
            data = file.read(_CHUNK_SIZE)
            if detect_bom(data):
                return True
            if b"\0" in data[:BINARY_PROBE_BYTES]:
                return False
            while data:
                _check_deadline(self._deadline)
                next_chunk = file.read(_CHUNK_SIZE)
                end = data.rfind(b"\n") + 1 if next_chunk else len(data)
                whole_lines = data[:end]
                if not (whole_lines and _is_normalized_utf8(whole_lines)):
                    return True  # Only the decoded text can be searched.
                if self._regex.has_match(whole_lines):
                    return True
                data = data[end:] + next_chunk
        return False


def _walk_files(
    workspace: Workspace, directory: Path, glob: str | None, deadline: float
) -> Iterator[str]:
    """Yield the path of each regular file under `directory` that matches `glob`, if it is given."""
    included = GlobSet([anchor_glob(glob, directory)]) if glob else None
    for entry in walk_directory(directory, workspace.root):
        _check_deadline(deadline)
        if not entry.is_file(follow_symlinks=False):
            continue
        if included is None or included.matches_path(entry.path):
            yield entry.path


def _check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise ToolError(f"The search took over {_SEARCH_TIMEOUT} s. Give it a narrower path.")


def _get_modification_time(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:  # The file was deleted after it was listed.
        return 0


def _is_normalized_utf8(data: bytes) -> bool:
    """Whether `data` is valid UTF-8 with LF line endings, so that decoding it changes nothing."""
    return b"\r" not in data and (data.isascii() or "\ufffd" not in data.decode(errors="replace"))
