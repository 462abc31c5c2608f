"""Directory traversal that honours .gitignore files and never follows symlinks."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from viewfinder.kit.coding.files import create_text_reader, open_regular_file
from viewfinder.kit.coding.paths import replace_surrogates

_ALWAYS_IGNORED_NAMES = frozenset({".git", ".hg", ".svn", ".venv", "__pycache__", "node_modules"})
_MAX_GITIGNORE_LENGTH = 2**20


class _IgnoreFile(NamedTuple):
    directory_prefix: str
    """The path of the file's directory, with a trailing separator."""
    spec: GitIgnoreSpec


type _IgnoreFiles = tuple[_IgnoreFile, ...]
"""The .gitignore files that apply to a directory, innermost first."""


class _DirectoryScan(NamedTuple):
    remaining_entries: Iterator[os.DirEntry[str]]
    ignore_files: _IgnoreFiles


def walk_directory(
    directory: Path, root: Path, max_depth: int = 1000
) -> Iterator[os.DirEntry[str]]:
    """Yield the entries under `directory` that are not ignored, in pre-order and sorted by name.

    Args:
        directory: Where to start. If it is itself ignored, its ancestors' rules do not apply.
        root: The outermost ancestor whose .gitignore applies.
        max_depth: The number of levels to yield. With 1, only the entries of `directory`.
    """
    inherited_files: _IgnoreFiles = ()
    for ancestor in reversed(directory.parents):
        if ancestor.is_relative_to(root):
            inherited_files = _prepend_ignore_file(str(ancestor), inherited_files)
    if _is_ignored(f"{directory}/", inherited_files):
        inherited_files = ()

    stack = [_scan_directory(str(directory), inherited_files)]
    while stack:
        remaining_entries, ignore_files = stack[-1]
        entry = next(remaining_entries, None)
        if entry is None:
            stack.pop()
            continue
        is_directory = entry.is_dir(follow_symlinks=False)
        path = f"{entry.path}/" if is_directory else entry.path
        if entry.name in _ALWAYS_IGNORED_NAMES or _is_ignored(path, ignore_files):
            continue
        yield entry
        if is_directory and len(stack) < max_depth:
            with contextlib.suppress(OSError):
                stack.append(_scan_directory(entry.path, ignore_files))


def _scan_directory(directory: str, ignore_files: _IgnoreFiles) -> _DirectoryScan:
    entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    if any(entry.name == ".gitignore" for entry in entries):
        ignore_files = _prepend_ignore_file(directory, ignore_files)
    return _DirectoryScan(iter(entries), ignore_files)


def _prepend_ignore_file(directory: str, ignore_files: _IgnoreFiles) -> _IgnoreFiles:
    """Return `ignore_files` preceded by the .gitignore of `directory`, if it has a readable one."""
    path = os.path.join(directory, ".gitignore")
    if os.path.islink(path):
        return ignore_files
    try:
        with open_regular_file(path) as file, create_text_reader(file) as reader:
            lines = reader.read(_MAX_GITIGNORE_LENGTH).split("\n")
    except OSError:
        return ignore_files
    # Git skips an invalid line, whereas pathspec rejects the whole file.
    spec = _compile_spec(lines) or _compile_spec([line for line in lines if _compile_spec([line])])
    if not spec:
        return ignore_files
    return (_IgnoreFile(os.path.join(directory, ""), spec), *ignore_files)


def _compile_spec(lines: list[str]) -> GitIgnoreSpec | None:
    """Compile `lines`, or return None if one of them is invalid."""
    try:
        return GitIgnoreSpec.from_lines(lines)
    except Exception:  # Each of pathspec's regex backends raises its own error type.
        return None


def _is_ignored(path: str, ignore_files: _IgnoreFiles) -> bool:
    for directory_prefix, spec in ignore_files:
        relative_path = replace_surrogates(path.removeprefix(directory_prefix))
        is_ignored = spec.check_file(relative_path).include
        if is_ignored is not None:
            return is_ignored
    return False
