"""The part of a store that an inspector's operator may see."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TenantAccess:
    """A result of an inspector's `authorize` that gives access to one tenant's conversations.

    Attributes:
        tenant: The tenant. None means the conversations that have none.
    """

    tenant: str | None
