"""Adapters for other protocols, built on the same service and projector as the native one."""
