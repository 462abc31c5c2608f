"""Matches one rule: a tool name, or a kind of access and a pattern for its target."""

import functools
import os
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path

from viewfinder import Access, Proposal
from viewfinder.kit.coding import GlobSet, anchor_glob, resolve_path
from viewfinder.kit.permissions.commands import contains_words, starts_with_words
from viewfinder.kit.permissions.hosts import is_same_host, is_within_host
from viewfinder.kit.permissions.syntax import parse_rule
from viewfinder.kit.permissions.tool_names import find_access_kind, names_call

_EXTENSION_PATTERN = re.compile(r"\.\w+")
_BRACKETED_NAME_PATTERN = re.compile(r"\[[\w. -]+\]")
_BRACKET_PATTERN = re.compile(r"(?<!\\)[][]")
_JOINED_DOUBLE_STAR_PATTERN = re.compile(r"(?<=/)\*\*(?=[^/])")
_LITERAL_PREFIX_PATTERN = re.compile(r"[^*?[{\\]*(?=/|$)")
"""Matches the leading path components of a glob that contain no metacharacter."""


class Rule:
    """A parsed rule.

    Args:
        text: A tool name, or `KIND:PATTERN`.
        is_restrictive: True for a `deny` or `ask` rule, which matches broadly. An `allow` rule
            matches narrowly.

    Raises:
        UsageError: `text` is malformed, or could never match.
    """

    def __init__(self, text: str, *, is_restrictive: bool) -> None:
        self.text = text
        self.kind, self._pattern = parse_rule(text, is_restrictive=is_restrictive)
        self._is_restrictive = is_restrictive

    def matches_proposal(self, proposal: Proposal) -> bool:
        """Whether this rule applies to the tool call `proposal`."""
        access = proposal.access
        if self.kind == "tool":
            if not self._is_restrictive:
                return fnmatchcase(proposal.tool.name, self._pattern)
            if access and self._covers_access(find_access_kind(self._pattern), access):
                return True
            return names_call(self._pattern, proposal)
        if access is None or not self._covers_access(self.kind, access):
            return False
        match self.kind:
            case "shell" if self._is_restrictive:
                return contains_words(access.target, self._pattern)
            case "shell":
                return starts_with_words(access.target, shlex.split(self._pattern))
            case "network" if self._is_restrictive:
                return is_within_host(access.target, self._pattern)
            case "network":
                return is_same_host(access.target, self._pattern)
            case _:
                globs = _compile_globs(self.resolve_globs(access), self._is_restrictive)
                return globs.matches_path(access.target)

    def resolve_globs(self, access: Access) -> tuple[str, ...]:
        """Return this path rule as absolute globs: as written, and with its symlinks resolved."""
        pattern = os.path.expanduser(self._pattern)
        patterns = _list_interpretations(pattern) if self._is_restrictive else [pattern]
        return tuple(glob for pattern in patterns for glob in self._resolve_glob(pattern, access))

    def _resolve_glob(self, pattern: str, access: Access) -> tuple[str, ...]:
        root = get_access_root(access)
        is_bare_name = "/" not in pattern.rstrip("/") or pattern.startswith("**/")
        # A restriction such as `*.pem` also applies to files outside the root.
        if self._is_restrictive and is_bare_name and not Path(access.target).is_relative_to(root):
            written_glob = anchor_glob(pattern, Path("/"))
        else:
            written_glob = anchor_glob(pattern, root)

        # A symlink inside the project must not extend a relative `allow` rule to another file.
        follows_symlinks = self._is_restrictive or os.path.isabs(pattern)
        literal_prefix = _LITERAL_PREFIX_PATTERN.match(pattern)
        if not (follows_symlinks and literal_prefix and literal_prefix[0].strip("/")):
            return (written_glob,)
        remainder = pattern[literal_prefix.end() :]
        resolved_glob = anchor_glob(f"./.{remainder}", resolve_path(literal_prefix[0], root))
        return (written_glob,) if resolved_glob == written_glob else (written_glob, resolved_glob)

    def _covers_access(self, kind: str | None, access: Access) -> bool:
        # An edit's result shows the file's contents, so a restriction on reading covers writing.
        if self._is_restrictive and kind == "read" and access.kind == "write":
            return True
        return kind == access.kind


def get_access_root(access: Access) -> Path:
    """Return the root that the tool declared in `access`, or else the current directory."""
    return Path(access.root) if access.root else resolve_path(".")


def _list_interpretations(glob: str) -> list[str]:
    """Return the globs that a restriction covers: `glob`, and what else its author may mean."""
    if _EXTENSION_PATTERN.fullmatch(glob):  # `.pem`
        return [glob, f"*{glob}"]
    glob = _JOINED_DOUBLE_STAR_PATTERN.sub("**/*", glob)  # `src/**.py`
    if glob.endswith("/*"):  # It covers subdirectories too.
        glob += "*"
    globs = [glob]
    if _BRACKETED_NAME_PATTERN.search(glob):  # `app/[id]/page.tsx`
        globs.append(_BRACKET_PATTERN.sub(r"\\\g<0>", glob))
    if glob.startswith("/") and not os.path.lexists("/" + glob.split("/")[1]):
        # In .gitignore, `/secrets` starts at the project's root.
        globs += [f".{absolute_glob}" for absolute_glob in globs]
    return globs


@functools.lru_cache(1024)
def _compile_globs(globs: tuple[str, ...], ignore_case: bool) -> GlobSet:
    return GlobSet(globs, ignore_case=ignore_case)
