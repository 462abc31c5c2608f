"""Resolves the options `--conversation`, `--continue` and `--tenant` to a conversation."""

from dataclasses import dataclass

from viewfinder import Agent, Conversation, ConversationInfo, UsageError
from viewfinder.tui import AnyAgent, AnyConversation


@dataclass(frozen=True)
class ConversationSelector:
    """Selects a conversation by id, or the latest one of `tenant`, or else a new one."""

    conversation_id: str | None
    use_latest: bool
    tenant: str | None

    @property
    def is_specified(self) -> bool:
        """Whether `--conversation` or `--continue` was given."""
        return self.use_latest or self.conversation_id is not None

    async def select_conversation(self, agent: AnyAgent) -> AnyConversation:
        """Return the selected conversation of `agent`, which may be remote.

        Raises:
            UsageError: The options conflict, or there is no conversation to continue.
        """
        if isinstance(agent, Agent):
            return await self.select_local_conversation(agent)
        if self.tenant is not None:
            raise UsageError("A gateway takes the tenant from the token. Omit --tenant.")
        latest = await agent.conversations(limit=1) if self.use_latest else []
        return agent.conversation(self._resolve_id(latest))

    async def select_local_conversation(self, agent: Agent) -> Conversation:
        """Return the selected conversation of `agent`.

        Raises:
            UsageError: The options conflict, or `tenant` has no such conversation to continue.
        """
        latest = await agent.conversations(tenant=self.tenant, limit=1) if self.use_latest else []
        if self.tenant is None:
            return agent.conversation(self._resolve_id(latest))
        conversation = agent.conversation(self._resolve_id(latest), tenant=self.tenant)
        await conversation.info()  # Raises if the conversation is another tenant's.
        return conversation

    def _resolve_id(self, latest: list[ConversationInfo]) -> str | None:
        if not self.use_latest:
            return self.conversation_id
        if self.conversation_id is not None:
            raise UsageError("Pass --continue or --conversation, not both.")
        if not latest:
            raise UsageError(
                "This agent has no conversation yet. Omit --continue, or name a tenant that has "
                "one with --tenant."
            )
        return latest[0].id
