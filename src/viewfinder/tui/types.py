"""Type aliases that cover both a local agent and a remote one behind a gateway."""

from typing import Any

from viewfinder import Agent, Conversation, Run
lazy from viewfinder.client import RemoteAgent, RemoteConversation, RemoteRun

type AnyAgent = Agent | RemoteAgent
type AnyConversation = Conversation | RemoteConversation
type AnyRun = Run[Any] | RemoteRun


async def get_status(conversation: AnyConversation) -> str:
    """Return the status of `conversation`: "idle", "running" or "waiting"."""
    # A new remote conversation has no id yet, and `info` would create it on the gateway.
    if not conversation.id:
        return "idle"
    info = await conversation.info()
    return info.status
