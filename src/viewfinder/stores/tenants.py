"""The upgrade step that gives stored conversations a tenant."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from viewfinder.records.errors import ConflictError
from viewfinder.records.events import TenantAssigned
from viewfinder.records.ids import normalize_id
from viewfinder.records.info import ConversationInfo
from viewfinder.stores.base import Store, check_store_exists, scan_conversations
from viewfinder.stores.queries import Query

_TABS_AGENT_NAME = "viewfinder.tabs"
"""The logs of `kit.page.Tabs` have an owner, but none of the application's props."""


@dataclass
class AssignedTenants:
    """The totals of an `assign_tenants` call. Sub-agents and tabs count as conversations.

    Attributes:
        assigned: The number of conversations that were given a tenant.
        skipped: The number that had one already.
        unassigned: The number that still have none.
    """

    assigned: int = 0
    skipped: int = 0
    unassigned: int = 0


async def assign_tenants(
    store: Store, prop: str | Callable[[ConversationInfo], object]
) -> AssignedTenants:
    """Give each conversation of `store` that has no tenant the one that its props name.

    A sub-agent gets its parent's tenant. A page tab's log gets the tenant of its owner's
    conversations, if they all have the same one. The tenant is appended to the log, and
    `updated_at` does not change. A tenant is never replaced, so the call can be repeated, and
    completes one that was interrupted.

    Args:
        store: The store, with the conversations of all its agents.
        prop: The key of the tenant in `props`, or a function that takes a `ConversationInfo` and
            returns the tenant. If the key is missing or the value is None, no tenant is assigned.

    Raises:
        StoreError: The file of `store` does not exist.
        UsageError: A tenant is not a string, an integer or a UUID.
    """
    check_store_exists(store)
    totals = AssignedTenants()
    tenants_by_owner: defaultdict[str | None, set[str | None]] = defaultdict(set)
    tab_logs = []
    async for info in scan_conversations(store, Query()):
        if info.agent == _TABS_AGENT_NAME:
            tab_logs.append(info)
            continue
        tenant = _resolve_tenant(info, prop)
        tenants_by_owner[info.owner].add(tenant)
        await _assign_with_children(store, info, tenant, totals)
    for info in tab_logs:
        owner_tenants = tenants_by_owner[info.owner]
        tenant = next(iter(owner_tenants)) if len(owner_tenants) == 1 else None
        await _assign_with_children(store, info, tenant, totals)
    return totals


def _resolve_tenant(
    info: ConversationInfo, prop: str | Callable[[ConversationInfo], object]
) -> str | None:
    if info.tenant is not None:
        return info.tenant
    value = info.props.get(prop) if isinstance(prop, str) else prop(info)
    return normalize_id(value, f"The tenant of the conversation {info.id!r}")


async def _assign_with_children(
    store: Store, info: ConversationInfo, tenant: str | None, totals: AssignedTenants
) -> None:
    if info.tenant is not None:
        totals.skipped += 1
    elif tenant is None:
        totals.unassigned += 1
    elif await _append_tenant(store, info, tenant):
        totals.assigned += 1
    else:
        return
    # The parent comes first, so that a sub-agent that starts meanwhile inherits the tenant.
    async for child in scan_conversations(store, Query(parent=info.id)):
        await _assign_with_children(store, child, tenant, totals)


async def _append_tenant(store: Store, info: ConversationInfo, tenant: str) -> bool:
    """Return False if another process has deleted the log or assigned it a tenant."""
    while not info.is_deleted:
        event = TenantAssigned(tenant, seq=info.seq + 1, at=info.updated_at)
        try:
            await store.append(info.after([event]), [event])
        except ConflictError:
            latest = await store.info(info.id)
            if latest is None or latest.created_at != info.created_at or latest.tenant is not None:
                return False
            if latest.is_deleted:  # No event may follow the fence.
                return False
            if latest.seq == info.seq:  # No other writer explains the conflict.
                raise
            info = latest
        else:
            return True
    return False
