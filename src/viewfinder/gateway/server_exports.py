"""The public classes that need the `server` extra.

A lazy import cannot be inside a `with` block. The package therefore imports these names through
this module, which converts a missing dependency into an error that names the extra.
"""

from viewfinder.extras import require_extra

with require_extra("The gateway", "server"):
    from viewfinder.gateway.adapters.channel import ChannelAdapter, Incoming
    from viewfinder.gateway.adapters.outcome import Outcome
    from viewfinder.gateway.adapters.webhook import Webhook
    from viewfinder.gateway.app import Gateway

__all__ = ["ChannelAdapter", "Gateway", "Incoming", "Outcome", "Webhook"]
