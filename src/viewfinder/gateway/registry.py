"""The gateway's agents, and the lookup of their conversations by owner."""

import hashlib
from collections.abc import Mapping
from functools import partial

import msgspec

from viewfinder import Agent, Conversation, ConversationInfo, Pending, UsageError
from viewfinder.gateway.auth import User
from viewfinder.gateway.errors import BadRequestError, NotFoundError
from viewfinder.gateway.pagination import PageCursor
from viewfinder.gateway.shared_names import SharedName
from viewfinder.stores import Query, Store, find_conversations

_MAX_ID_LENGTH = 512
_DERIVED_ID_LENGTH = 32


class AgentRegistry:
    """Maps between an agent's key, which clients use, and its `name`, which stores use.

    Args:
        agents: The agents by key. One agent may have several keys.
        default_key: The agent for requests that name none. By default the first.

    Raises:
        UsageError: A value is not an `Agent`, `default_key` is unknown, or two names collide.
    """

    def __init__(self, agents: Mapping[str, Agent], default_key: str | None) -> None:
        if not all(isinstance(agent, Agent) for agent in agents.values()):
            raise UsageError('A gateway takes agents by name: Gateway({"support": agent}, ...).')
        if default_key is not None and default_key not in agents:
            raise UsageError(f"The default {default_key!r} is not one of: {', '.join(agents)}.")
        self.agents = dict(agents)
        self.default_key = default_key or next(iter(agents), "")
        self.unique_agents: list[Agent] = []
        self._keys_by_name: dict[str, str] = {}
        self._names_by_store: dict[Store, list[str]] = {}
        self._renamed_keys_by_name: dict[str, list[str]] = {}
        # The default agent is registered first, so that it keeps its name in a collision.
        for key in sorted(agents, key=lambda key: key != self.default_key):
            if agents[key] not in self.unique_agents:
                self._register_agent(key, agents[key])

    def _register_agent(self, key: str, agent: Agent) -> None:
        # Two agents with the same name would resume each other's runs.
        if agent.name in self._keys_by_name:
            if agent.is_named or key in self._keys_by_name:
                raise UsageError(f"Two agents are named {agent.name!r}. Give each its own name=.")
            self._renamed_keys_by_name.setdefault(agent.name, []).append(key)
            agent.name = key
        self.unique_agents.append(agent)
        self._keys_by_name[agent.name] = key
        self._names_by_store.setdefault(agent.store, []).append(agent.name)

    def list_shared_names(self) -> list[SharedName]:
        """Return the names that an agent kept, or may have shared under an earlier gateway."""
        key_order = list(self.agents)
        shared_names = []
        for name, key in self._keys_by_name.items():
            renamed_keys = self._renamed_keys_by_name.get(name, [])
            agent = self.agents[key]
            if not renamed_keys and (agent.is_named or agent.has_default_store):
                continue
            shared_name = SharedName(
                key=key,
                agent=agent,
                renamed_agents=[self.agents[renamed_key] for renamed_key in renamed_keys],
                is_first=key == min([key, *renamed_keys], key=key_order.index),
            )
            shared_names.append(shared_name)
        return shared_names

    def get_agent_key(self, info: ConversationInfo) -> str:
        """Return the key of the agent that the conversation `info` belongs to."""
        return self._keys_by_name[info.agent]

    def get_agent(self, key: str | None) -> Agent:
        """Return the agent with `key`, or the default agent for None.

        Raises:
            NotFoundError: No agent has `key`.
        """
        agent = self.agents.get(self.default_key if key is None else key)
        if agent is None:
            raise NotFoundError("agent")
        return agent

    def get_conversation(self, info: ConversationInfo) -> Conversation:
        """Return a handle on the conversation that `info` describes.

        After a deletion, its methods raise `ConversationDeletedError`, even if the id is reused.
        """
        agent = self.agents[self.get_agent_key(info)]
        return agent.conversation(info.id).pin(info)

    async def find_info(self, conversation_id: str) -> ConversationInfo | None:
        """Return the info of any user's conversation.

        The result is None if the conversation does not exist, is being deleted, is a sub-agent's,
        or belongs to an agent that this gateway does not serve.
        """
        if len(conversation_id) > _MAX_ID_LENGTH or not conversation_id.isprintable():
            return None
        for store, agent_names in self._names_by_store.items():
            info = await store.info(conversation_id)
            if info and info.agent in agent_names and not (info.parent or info.is_deleted):
                return info
        return None

    async def load_owned_info(self, user: User, conversation_id: str) -> ConversationInfo:
        """Return the info of a conversation that `user` owns.

        Raises:
            NotFoundError: The conversation does not exist, or has another owner.
        """
        info = await self.find_info(conversation_id)
        if info is None or not user.is_owner(info):
            raise NotFoundError("conversation")
        return info

    async def resolve_thread(
        self, user: User, agent_key: str | None, thread_id: str
    ) -> Conversation:
        """Return the conversation for a `thread_id` that a client chose.

        If `user` has a conversation with that id and agent, it is the result. Otherwise the id is
        a hash that includes the user's tenant and id, so no other user's `thread_id` produces it.

        Raises:
            NotFoundError: No agent has `agent_key`, or the conversation has another tenant now.
        """
        agent = self.get_agent(agent_key)
        scoped_id = _derive_id(agent.name, user.id, thread_id, user.tenant)
        # A conversation that starts without a tenant has this id, and keeps it if it is given one.
        unscoped_id = _derive_id(agent.name, user.id, thread_id)
        used_ids = set()
        for conversation_id in (thread_id, scoped_id, unscoped_id):
            if info := await self.find_info(conversation_id):
                if user.is_owner(info) and info.agent == agent.name:
                    return self.get_conversation(info)
                used_ids.add(conversation_id)
        if user.tenant is None and unscoped_id not in used_ids:
            return get_new_conversation(agent, user, unscoped_id)
        if scoped_id in used_ids:
            raise NotFoundError("conversation")
        return get_new_conversation(agent, user, scoped_id)

    async def list_conversations(
        self, user: User, agent_key: str | None, before: PageCursor | None, limit: int
    ) -> list[ConversationInfo]:
        """Return up to `limit` of the user's conversations, most recently updated first.

        Args:
            user: The owner.
            agent_key: The agent whose conversations to list, or None for all agents.
            before: The position of the last conversation of the previous page.
            limit: The page size.
        """
        names_by_store = self._names_by_store
        if agent_key is not None:
            agent = self.get_agent(agent_key)
            names_by_store = {agent.store: [agent.name]}
        infos: list[ConversationInfo] = []
        for store, agent_names in names_by_store.items():
            query = Query(agent_names, user.id, tenant=user.tenant, before=before, limit=limit)
            infos += await find_conversations(store, query)
        infos.sort(key=lambda info: (info.updated_at, info.id), reverse=True)
        return infos[:limit]

    async def list_waits(self, user: User, after: str | None, limit: int) -> list[Pending]:
        """Return the `limit` oldest open waits after the cursor `after` that `user` may answer.

        Raises:
            BadRequestError: `after` is not a wait's cursor.
        """
        waits = []
        for agent in self.unique_agents:
            list_tenant_waits = partial(agent.pending, tenant=user.tenant, after=after)
            try:
                # These include waits for roles, so a limit could cut off all of the others.
                own_waits = await list_tenant_waits(owner=user.id)
            except UsageError:
                raise BadRequestError("`after` must be the `next` of the page before.") from None
            waits += [wait for wait in own_waits if wait.role is None]
            for role in user.roles:
                waits += await list_tenant_waits(role=role, limit=limit)
        return sorted(waits, key=lambda wait: wait.cursor)[:limit]


def get_new_conversation(agent: Agent, user: User, id: str | None = None) -> Conversation:
    """Return a handle whose first write creates a conversation of `agent` that `user` owns."""
    return agent.conversation(id, owner=user.id, tenant=user.tenant, props=user.props)


def _derive_id(*parts: str | None) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:_DERIVED_ID_LENGTH]
