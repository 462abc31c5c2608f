"""Filters on the index. They normalize their values, so that every store gets the same ones."""

import heapq
import re
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec.structs import force_setattr

from viewfinder.records.content import Record
from viewfinder.records.errors import UsageError
from viewfinder.records.events import Pending
from viewfinder.records.ids import (
    ALL_TENANTS,
    TenantFilter,
    matches_tenant,
    normalize_count,
    normalize_id,
    normalize_tenant,
)
from viewfinder.records.info import ConversationInfo

_CURSOR_PATTERN = r"[0-9]{17}-[0-9a-f]{16}"


class Query(Record, frozen=True):
    """A filter and a page of the index. Results are ordered by `updated_at`, descending."""

    agents: Collection[str] | None = None
    owner: str | None = None
    status: Literal["idle", "running", "waiting"] | None = None
    parent: str | None = None
    """List this conversation's children. If None, list only top-level conversations."""
    pending: bool = False
    """List only conversations that have an open wait."""
    before: tuple[float, str] | None = None
    """The `updated_at` and `id` of the last conversation on the previous page."""
    limit: int = 50
    tenant: TenantFilter = ALL_TENANTS
    """If None, list only conversations without a tenant."""
    include_deleted: bool = False
    """Also list the conversations whose deletion has started, which have `is_deleted`."""

    def __post_init__(self) -> None:
        _normalize_shared_fields(self)
        force_setattr(self, "parent", normalize_id(self.parent, "parent=") or None)
        force_setattr(self, "status", self.status or None)
        if self.agents is not None:
            agents = [self.agents] if isinstance(self.agents, str) else self.agents
            force_setattr(self, "agents", [normalize_id(name, "agents=") for name in agents])
        if self.before is not None:
            updated_at, id = self.before
            force_setattr(self, "before", (float(updated_at), normalize_id(id, "before=")))


class WaitQuery(Record, frozen=True, kw_only=True):
    """A filter and a page of the waits of one agent's top-level conversations, oldest first."""

    agent: str
    role: str | None = None
    owner: str | None = None
    tenant: TenantFilter = ALL_TENANTS
    after: str | None = None
    """The `cursor` of the last wait on the previous page."""
    limit: int = 50

    def __post_init__(self) -> None:
        _normalize_shared_fields(self)
        force_setattr(self, "role", normalize_id(self.role, "role="))
        if self.after is not None and not re.fullmatch(_CURSOR_PATTERN, str(self.after)):
            raise UsageError(f"after= takes a Pending or its cursor, not {self.after!r:.80}.")

    def select_page(self, conversations: Iterable[ConversationInfo]) -> list[Pending]:
        """Return the page that this query selects from the waits of `conversations`."""
        waits_by_cursor = {
            wait.cursor: wait
            for info in conversations
            if info.agent == self.agent and info.parent is None
            if self.owner in (None, info.owner) and matches_tenant(self.tenant, info.tenant)
            for wait in info.pending
            if self.role in (None, wait.role)
        }
        cursors = [cursor for cursor in waits_by_cursor if cursor > (self.after or "")]
        return [waits_by_cursor[cursor] for cursor in heapq.nsmallest(self.limit, cursors)]


def _normalize_shared_fields(query: Query | WaitQuery) -> None:
    force_setattr(query, "owner", normalize_id(query.owner, "owner="))
    force_setattr(query, "tenant", normalize_tenant(query.tenant))
    force_setattr(query, "limit", normalize_count(query.limit, "limit="))
