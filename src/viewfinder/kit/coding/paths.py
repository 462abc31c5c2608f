"""Resolves paths and globs. The tools and the permission policy share this code."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePath

from pathspec import GitIgnoreSpec

from viewfinder import ToolError

_MAX_PATH_LENGTH = 4096
_MAX_GLOB_EXPANSIONS = 1000
_INVALID_GLOB_MESSAGE = "The glob is not valid. Write one such as src/**/*.py."
_BRACE_GROUP_PATTERN = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")
_GLOB_METACHARACTER_PATTERN = re.compile(r"[][*?{\\ ]")


class GlobSet:
    """Patterns in .gitignore syntax, plus `{a,b}`. A directory's pattern matches its contents.

    With `ignore_case`, the Unicode normalization form is ignored too.

    Raises:
        ToolError: One of `globs` is invalid or too large.
    """

    def __init__(self, globs: Iterable[str], *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        lines = [self._normalize_text(line) for glob in globs for line in _expand_braces(glob)]
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except Exception:  # Each of pathspec's regex backends raises its own error type.
            raise ToolError(_INVALID_GLOB_MESSAGE) from None
        if any(pattern.include is None for pattern in self._spec.patterns):
            raise ToolError(_INVALID_GLOB_MESSAGE)  # Such a pattern silently matches nothing.

    def matches_path(self, path: str | os.PathLike[str]) -> bool:
        """Whether the patterns match `path`."""
        return self._spec.match_file(self._normalize_text(os.fspath(path)))

    def _normalize_text(self, text: str) -> str:
        text = replace_surrogates(text)
        return unicodedata.normalize("NFC", text.casefold()) if self._ignore_case else text


def resolve_path(path: str | os.PathLike[str], base: str | os.PathLike[str] = ".") -> Path:
    """Return `path` with `~` expanded, joined to `base`, and with every symlink followed.

    The path need not exist.

    Raises:
        ToolError: `path` is too long, contains NUL, or passes through a symlink loop.
    """
    text = os.fspath(path)
    if "\0" in text or len(text) > _MAX_PATH_LENGTH:
        raise ToolError(f"A path has at most {_MAX_PATH_LENGTH} characters, and no NUL.")
    real_path = os.path.realpath(os.path.join(base, os.path.expanduser(text)))
    # `realpath` stops resolving at a symlink loop, so "loop/../link" still contains a symlink.
    if os.path.realpath(real_path) != real_path:
        raise ToolError(f"{text} passes through a loop of symbolic links.")
    return Path(real_path)


def anchor_glob(glob: str, base: PurePath) -> str:
    """Return `glob` as a pattern for absolute paths, relative to the directory `base`.

    As in .gitignore, a glob with no slash matches at any depth.

    Raises:
        ToolError: `glob` is a negation.
    """
    if glob.startswith("!"):
        raise ToolError(_INVALID_GLOB_MESSAGE)
    glob = os.path.expanduser(glob).rstrip("/") or "/**"
    if glob.startswith("/"):
        return glob
    if "/" not in glob:
        glob = f"**/{glob}"
    escaped_base = _GLOB_METACHARACTER_PATTERN.sub(r"\\\g<0>", base.as_posix().rstrip("/"))
    return os.path.normpath(f"{escaped_base}/{glob}")


def replace_surrogates(name: str) -> str:
    """Return the file name `name` with `?` for each surrogate, which encodes a non-UTF-8 byte."""
    return name if name.isascii() else name.encode(errors="replace").decode()


def _expand_braces(glob: str) -> list[str]:
    expanded: list[str] = []
    pending = [glob]
    while pending:
        if len(glob) > _MAX_PATH_LENGTH or len(expanded) + len(pending) > _MAX_GLOB_EXPANSIONS:
            raise ToolError("The glob is too long, or has too many alternatives. Simplify it.")
        pattern = pending.pop()
        group = _BRACE_GROUP_PATTERN.search(pattern)
        if group is None:
            expanded.append(pattern)
            continue
        prefix = pattern[: group.start()]
        suffix = pattern[group.end() :]
        pending += [prefix + alternative + suffix for alternative in group[1].split(",")]
    return expanded
