"""What a handle was given: the fields of a new log, and the logs that it is restricted to."""

from msgspec import Struct

from viewfinder.records.content import Json
from viewfinder.records.errors import TenantMismatchError
from viewfinder.records.events import FORMAT, Created, Parent
from viewfinder.records.ids import ALL_TENANTS, TenantFilter, matches_tenant
from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.deletion import check_log_exists


class CreationOptions(Struct, frozen=True, kw_only=True):
    """The fields of the `Created` event, should a write find that the log has not started."""

    owner: str | None = None
    tenant: TenantFilter = ALL_TENANTS
    """Unlike the other fields, this is also checked against a log that has started."""
    props: Json = {}
    parent: Parent | None = None
    created_at: float | None = None
    """For a pinned handle, the creation time of the only log that it may use. It starts none."""

    @property
    def is_restricted(self) -> bool:
        """Whether `check_access` can raise."""
        return self.tenant is not ALL_TENANTS or self.created_at is not None

    def build_event(self, agent_name: str) -> Created:
        return Created(
            format=FORMAT,
            agent=agent_name,
            owner=self.owner,
            props=self.props,
            parent=self.parent,
            tenant=self.tenant if isinstance(self.tenant, str) else None,
        )

    def check_access(self, info: ConversationInfo) -> None:
        """Raise unless the handle may use the log of `info`, given its pin and its tenant."""
        check_log_exists(info, self.created_at)
        self.check_tenant(info)

    def check_tenant(self, info: ConversationInfo) -> None:
        """Raise `TenantMismatchError` if the conversation `info` exists in another tenant."""
        if not info.seq or matches_tenant(self.tenant, info.tenant):
            return
        advice = "Use another id, or the conversation's own tenant."
        if info.tenant is None:
            advice = "It has no tenant: use another id, or assign one with assign_tenants()."
        raise TenantMismatchError(
            f"The conversation {info.id!r} does not belong to tenant={self.tenant!r}. {advice}"
        )


NO_CREATION_OPTIONS = CreationOptions()
