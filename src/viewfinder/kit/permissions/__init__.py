"""A permission policy made of a mode, roots and rules."""

from viewfinder.kit.permissions.policy import Mode, Permissions

__all__ = ["Mode", "Permissions"]
