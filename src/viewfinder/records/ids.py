"""The stored form of ids, owners, tenants and counts, so that all stores treat them alike."""

import operator
from typing import overload

from viewfinder.records.errors import UsageError
from viewfinder.records.text import replace_surrogates

ALL_TENANTS = sentinel("ALL_TENANTS")
"""The default of `tenant=`: no restriction. None selects only conversations without a tenant."""

type TenantFilter = str | ALL_TENANTS | None

MAX_COUNT = 2**62
"""Limits and read cursors are clamped to this, so that they fit a 64-bit column."""

# Compared by name, so that `uuid` is not imported at start-up.
_CONVERTIBLE_TYPE_NAMES = frozenset({"int", "UUID"})


@overload
def normalize_id(value: str, parameter: str) -> str: ...
@overload
def normalize_id(value: object, parameter: str) -> str | None: ...
def normalize_id(value: object, parameter: str) -> str | None:
    """Convert an id or a name to a plain string. None is returned unchanged.

    Raises:
        UsageError: `value` is not a string, an integer or a UUID. The message names `parameter`.
    """
    if value is None:
        return None
    if isinstance(value, str):
        return replace_surrogates(str.__str__(value))  # For a string enum, this is its value.
    type_name = type(value).__name__
    if type_name not in _CONVERTIBLE_TYPE_NAMES:
        raise UsageError(f"{parameter} is text, a whole number or a UUID, not a {type_name}.")
    return str(value)


def normalize_tenant(value: object) -> TenantFilter:
    """Apply `normalize_id` to a `tenant=` argument. `ALL_TENANTS` is returned unchanged."""
    return ALL_TENANTS if value is ALL_TENANTS else normalize_id(value, "tenant=")


def normalize_count(value: int, parameter: str) -> int:
    """Clamp a limit or a `seq` to the range from 0 to `MAX_COUNT`.

    Raises:
        UsageError: `value` is not an integer. The message names `parameter`.
    """
    try:
        return min(max(operator.index(value), 0), MAX_COUNT)
    except TypeError:
        raise UsageError(f"{parameter} takes an integer, not {value!r}.") from None


def matches_tenant(tenant_filter: TenantFilter, tenant: str | None) -> bool:
    """Return whether `tenant_filter` selects a conversation of `tenant`."""
    return tenant_filter is ALL_TENANTS or tenant_filter == tenant
