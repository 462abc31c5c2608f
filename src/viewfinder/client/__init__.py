"""A client for an agent behind a gateway, with the same interface as a local agent."""

from viewfinder.client.agent import RemoteAgent
from viewfinder.client.connection import GatewayError
from viewfinder.client.conversation import RemoteConversation
from viewfinder.client.run import RemoteRun

__all__ = ["GatewayError", "RemoteAgent", "RemoteConversation", "RemoteRun"]
