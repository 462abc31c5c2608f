"""The directory that the tools work in, and the checks on every path that they use."""

import difflib
import errno
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from viewfinder import Access, ToolError, UsageError
from viewfinder.kit.coding.paths import resolve_path
from viewfinder.kit.coding.secrets import compile_secret_globs

_MAX_SUGGESTION_CANDIDATES = 5000


class Workspace:
    """A root directory, with the `confine` and `secrets` options of `coding_tools`."""

    def __init__(
        self, root: str | os.PathLike[str], *, confine: bool, secrets: Sequence[str]
    ) -> None:
        self.root = resolve_path(root)
        if not self.root.is_dir():
            raise UsageError(f"{self.root} is not a folder. Create it, or pass another root.")
        self._root_prefix = os.path.join(self.root, "")
        self._confine = confine
        secret_globs = (secrets,) if isinstance(secrets, str) else tuple(secrets)
        self._secret_matcher = compile_secret_globs(secret_globs, self._root_prefix)

    def create_access_callback(
        self, kind: Literal["read", "write"]
    ) -> Callable[[dict[str, Any]], Access]:
        """Return the `access=` option for a tool that reads or writes its `path` argument."""
        root = str(self.root)

        def get_access(arguments: dict[str, Any]) -> Access:
            return Access(kind, str(resolve_path(arguments.get("path", "."), root)), root)

        return get_access

    def to_display_path(self, path: str | Path) -> str:
        """Return the resolved `path` relative to the root, or unchanged if it is outside."""
        return str(path).removeprefix(self._root_prefix)

    def is_secret(self, path: str | Path) -> bool:
        """Whether the absolute `path` matches the `secrets` patterns."""
        return self._secret_matcher.matches_path(self.to_display_path(path))

    @contextmanager
    def guard_path(self, path: str) -> Iterator[Path]:
        """Resolve and check `path`, and convert an `OSError` in the block to a `ToolError`.

        Raises:
            ToolError: `path` is a secret file, or is outside the root of a confined workspace.
        """
        target = resolve_path(path, self.root)
        if self._confine and not target.is_relative_to(self.root):
            raise ToolError(f"{path} is outside {self.root}. Work inside that folder.")
        if self.is_secret(target) or self.is_secret(self.root / path):
            raise ToolError(f"{path} may hold secrets, so it is closed. Ask the user about it.")
        try:
            yield target
        except OSError as error:
            message = f"{path}: {error.strerror}."
            if error.errno == errno.ENOENT and (similar_paths := self._find_similar_paths(target)):
                message += f" Did you mean {' or '.join(similar_paths)}?"
            raise ToolError(message) from error

    def _find_similar_paths(self, missing_path: Path) -> list[str]:
        """Return the display paths of the siblings whose names resemble that of `missing_path`."""
        try:
            with os.scandir(missing_path.parent) as entries:
                candidates = itertools.islice(entries, _MAX_SUGGESTION_CANDIDATES)
                paths_by_name = {entry.name.casefold(): entry.path for entry in candidates}
        except OSError:
            return []
        similar_names = difflib.get_close_matches(missing_path.name.casefold(), paths_by_name)
        return [self.to_display_path(paths_by_name[name]) for name in similar_names]
