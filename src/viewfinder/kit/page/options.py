"""The options of a `Page`."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from viewfinder.kit.page.protocol import PageAction


@dataclass(frozen=True, slots=True, kw_only=True)
class PageOptions:
    """The props of `Page`, which documents them."""

    mode: Literal["tools", "discover"] = "tools"
    allow: bool | Collection[str] = True
    requires_approval: bool | Collection[str] = False
    timeout: float = 30

    def is_allowed(self, action: PageAction) -> bool:
        """Whether `action` is offered to the model."""
        return _is_selected(action.name, self.allow)

    def is_approval_required(self, action: PageAction) -> bool:
        """Whether these options, or `action` itself, require approval for it."""
        return action.requires_approval or _is_selected(action.name, self.requires_approval)


def _is_selected(name: str, selector: bool | Collection[str]) -> bool:
    """Whether `selector` is True, or has a glob pattern that matches `name`."""
    if isinstance(selector, bool):
        return selector
    patterns = [selector] if isinstance(selector, str) else selector
    return any(fnmatchcase(name, pattern) for pattern in patterns)
