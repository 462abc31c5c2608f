"""A worker: it executes the runs that no process has a lease on."""

import asyncio
from collections.abc import Mapping

from viewfinder.records.errors import UsageError
from viewfinder.runtime.agent import Agent
from viewfinder.stores import Store


async def work(*agents: Agent, grace: float = 3.0) -> None:
    """Until cancelled, resume the interrupted runs of `agents` and expire their waits.

    On PostgreSQL, it also takes a share of new runs.

    Args:
        grace: On cancellation it hands its runs over, and gives a running tool this many seconds.

    Raises:
        UsageError: Two of `agents` have the same name.
    """
    agents_by_store: dict[Store, dict[str, Agent]] = {}
    for agent in agents:
        # Two store objects may be one database, so a different store does not make a name unique.
        if any(other is not agent and other.name == agent.name for other in agents):
            raise UsageError(
                f"Two agents are named {agent.name!r}, so each would resume the other's runs. Give "
                "each its own name=. If they use different databases, call work() once for each."
            )
        agents_by_store.setdefault(agent.store, {})[agent.name] = agent
    async with asyncio.TaskGroup() as group:
        for store, agents_by_name in agents_by_store.items():
            group.create_task(_serve_store(store, agents_by_name, grace))


async def _serve_store(store: Store, agents_by_name: Mapping[str, Agent], grace: float) -> None:
    async def advance_conversation(agent_name: str, conversation_id: str) -> None:
        manager = agents_by_name[agent_name]._get_session_manager()
        if await manager.delete_if_abandoned(conversation_id):
            return
        session = manager.get_session(conversation_id)
        if (await session.read_state()).info.is_foreground_child:
            return  # Its parent's call executes it.
        executor = session.ensure_executor(local_only=True)
        try:
            await executor.wait_for_exit()
        except asyncio.CancelledError:
            await executor.hand_over_run(grace)
            raise
        if executor.error:
            raise executor.error

    await store.work(list(agents_by_name), advance_conversation)
