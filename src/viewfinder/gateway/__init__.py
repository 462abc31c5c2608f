"""Serve agents to many users: an ASGI app with authentication, limits and protocol adapters."""

# The imports are lazy because the client, and tools that run in a worker, use parts of this
# package without the `server` extra.
lazy from viewfinder.gateway.attach import cite, suggest
lazy from viewfinder.gateway.auth import JWT, StaticTokens, User
lazy from viewfinder.gateway.errors import Refusal
lazy from viewfinder.gateway.limits import Limits
lazy from viewfinder.gateway.server import serve
lazy from viewfinder.gateway.server_exports import (
    ChannelAdapter,
    Gateway,
    Incoming,
    Outcome,
    Webhook,
)

__all__ = [
    "JWT",
    "ChannelAdapter",
    "Gateway",
    "Incoming",
    "Limits",
    "Outcome",
    "Refusal",
    "StaticTokens",
    "User",
    "Webhook",
    "cite",
    "serve",
    "suggest",
]
