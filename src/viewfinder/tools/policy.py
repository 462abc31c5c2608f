"""The policy interface, which decides whether a tool call may run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from viewfinder.records.content import Json
from viewfinder.records.info import ConversationInfo
from viewfinder.records.text import TextLike, render_text
from viewfinder.tools.access import Access
from viewfinder.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Proposal:
    """A validated tool call that has not run yet."""

    tool: Tool[..., object]
    arguments: Json
    conversation: ConversationInfo
    access: Access | None = None
    requires_approval: bool = False
    """The result of the tool's `requires_approval` option for these arguments."""


@dataclass(frozen=True, slots=True, init=False)
class Decision:
    """A policy's verdict. `reason` is logged, and for a denial it is also sent to the model."""

    verdict: Literal["allow", "ask", "deny"]
    reason: str | None = None
    arguments: Json | None = None
    """Arguments that replace the model's."""
    role: str | None = None
    """The role that may answer. It overrides the tool's `approval_role`."""
    timeout: float | None = None
    remember: str | None = None
    """A name for this category of call. After an approval with `remember=True`, the conversation
    does not ask about that name again. None means that it always asks."""

    # Explicit, because `reason` accepts a t-string but is always read as a string.
    def __init__(
        self,
        verdict: Literal["allow", "ask", "deny"],
        reason: TextLike | None = None,
        arguments: Json | None = None,
        role: str | None = None,
        timeout: float | None = None,
        remember: str | None = None,
    ) -> None:
        object.__setattr__(self, "verdict", verdict)
        object.__setattr__(self, "reason", None if reason is None else render_text(reason))
        object.__setattr__(self, "arguments", arguments)
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "timeout", timeout)
        object.__setattr__(self, "remember", remember)


type Policy = Callable[[Proposal], Decision | Awaitable[Decision]]
"""Decides each call. An exception, or a result that is not a `Decision`, denies the call."""

ALLOW = Decision("allow")


def default_policy(proposal: Proposal) -> Decision:
    """Deny paths outside the tool's root, allow reads, and ask about any other declared access."""
    access = proposal.access
    if access is None:
        return ALLOW
    is_path = access.kind in ("read", "write")
    if is_path and access.root and not PurePath(access.target).is_relative_to(access.root):
        return Decision("deny", f"The path is outside {access.root}. Work inside that folder.")
    if access.kind == "read":
        return ALLOW
    return Decision("ask", remember=f"{access.kind}:{access.target}")
