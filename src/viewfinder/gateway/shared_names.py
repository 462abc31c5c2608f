"""Keeps the conversations that are stored under a shared name with the agent that had them.

Of several unnamed agents with one name, the default agent keeps it, and the others are renamed to
their keys. After a change of the default, the name would select another agent's conversations.
"""

import asyncio
from dataclasses import dataclass

from viewfinder import Agent, Conversation, ConversationInfo, StoreError, UsageError
from viewfinder.events import OfferedTool, Prompted, SystemText
from viewfinder.stores import Query, Store

_METADATA_AGENT_NAME = "viewfinder.gateway"
_KEY_RECORD = "agent_key"
_MAX_SAMPLED_LOGS = 10
_PREVIEW_TIMEOUT = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedName:
    """A name that several of a gateway's agents had, before all but one were renamed.

    Attributes:
        key: The key of the agent that kept the name.
        agent: That agent.
        renamed_agents: The other agents. It is empty if they have been removed or named since.
        is_first: Whether `agent` is listed before them, and so keeps the name without `default=`.
    """

    key: str
    agent: Agent
    renamed_agents: list[Agent]
    is_first: bool


async def claim_shared_name(shared: SharedName) -> None:
    """Record in the agents' stores which of them has the name.

    Raises:
        UsageError: Conversations were stored while another of the agents had it.
    """
    if not (shared.renamed_agents or await _was_name_shared(shared.agent)):
        return
    name = shared.agent.name
    stores = {agent.store for agent in (shared.agent, *shared.renamed_agents)}
    recorded_keys = {store: await _load_recorded_key(store, name) for store in stores}
    for store, recorded_key in recorded_keys.items():
        if await _moves_conversations(shared, store, recorded_key):
            raise UsageError(
                f"Several unnamed agents share the name {name!r}. It would now go to the agent "
                f"{shared.key!r}, but conversations were stored while another seems to have had "
                f"it. Pass name={name!r} to the agent that was the default then, and give each of "
                "the others its key as name=."
            )
    for store, recorded_key in recorded_keys.items():
        if recorded_key != shared.key:
            await _get_metadata_log(store, name).record(_KEY_RECORD, shared.key)


async def _was_name_shared(agent: Agent) -> bool:
    try:
        return await _load_recorded_key(agent.store, agent.name) is not None
    except StoreError:  # A gateway without shared names starts while its store is unavailable.
        return False


async def _moves_conversations(shared: SharedName, store: Store, recorded_key: str | None) -> bool:
    """Whether giving the name to `shared.agent` would move or hide conversations of `store`."""
    name = shared.agent.name
    if recorded_key == shared.key:
        return False
    if shared.key != name and await _has_conversations(store, shared.key):
        return True  # It was one of the renamed agents.
    if not await _has_conversations(store, name):
        return False
    if recorded_key is not None:
        return True
    # With no record, as in a store of format 1, an agent that was renamed did not have the name.
    were_renamed = [
        await _has_conversations(agent.store, agent.name) for agent in shared.renamed_agents
    ]
    if any(were_renamed):
        return False
    # An agent that was served alone left no record, and another may now be listed before it.
    return not shared.is_first or await _is_renamed_agent_closer(shared, store)


async def _is_renamed_agent_closer(shared: SharedName, store: Store) -> bool:
    """Whether a recent request under the name is more like a renamed agent's than its holder's."""
    for info in await store.find(Query([shared.agent.name], limit=_MAX_SAMPLED_LOGS)):
        log = await store.read(info.id, 0)
        if prompted := next((event for event in log if isinstance(event, Prompted)), None):
            break
    else:
        return False
    agents = [shared.agent, *shared.renamed_agents]
    try:
        async with asyncio.timeout(_PREVIEW_TIMEOUT):
            counts = [await _count_differences(agent, info, prompted) for agent in agents]
    except Exception:  # An agent's own code failed, so there is nothing to compare.
        return False
    return min(counts) < counts[0]


async def _count_differences(agent: Agent, info: ConversationInfo, first: Prompted) -> int:
    """Count the system lines and tool names that only one of `first` and `agent`'s request has."""
    chat = agent.conversation(owner=info.owner, tenant=info.tenant, props=info.props)
    request = (await chat.preview("Hello.")).request
    current = {*request.system.splitlines(), *(spec.name for spec in request.tools)}
    stored = {item.spec.name for item in first.tools or () if isinstance(item, OfferedTool)}
    for part in first.system or ():
        if isinstance(part, SystemText):
            stored.update(part.text.splitlines())
    return len((current ^ stored) - {""})


async def _load_recorded_key(store: Store, name: str) -> str | None:
    records = await _get_metadata_log(store, name).records(_KEY_RECORD)
    return str(records[-1].data) if records else None


def _get_metadata_log(store: Store, name: str) -> Conversation:
    return Agent(name=_METADATA_AGENT_NAME, store=store).conversation(f"gateway:{name}")


async def _has_conversations(store: Store, agent_name: str) -> bool:
    return bool(await store.find(Query([agent_name], limit=1)))
