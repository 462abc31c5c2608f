"""Reads the conversations that an inspector may show, from one or more stores."""

import asyncio
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from viewfinder import Agent, ConversationInfo, UsageError
from viewfinder.events import Recorded
from viewfinder.inspector.access import TenantAccess
from viewfinder.inspector.trace import Trace
from viewfinder.stores import Query, SQLiteStore, Store, find_conversations, open_store

type InspectorSource = (
    Store | str | os.PathLike[str] | Agent | Iterable[Agent] | Mapping[str, Agent]
)
"""A store, a SQLite path or a `postgresql://` URL; or agents, to show only their conversations."""

_MAX_CACHED_TRACES = 8
_MAX_CACHED_FEEDBACK_SCANS = 10_000


class _CacheKey(NamedTuple):
    agent_name: str
    conversation_id: str
    created_at: float
    """Distinguishes a deleted conversation from a new one that reuses its id."""


@dataclass(frozen=True, slots=True)
class StoredConversation:
    """A conversation, and the store that contains it."""

    info: ConversationInfo
    store: Store

    @property
    def cache_key(self) -> _CacheKey:
        return _CacheKey(self.info.agent, self.info.id, self.info.created_at)


@dataclass(frozen=True, slots=True)
class _FeedbackScan:
    """The feedback reports in a log, up to the event at `seq`."""

    seq: int = 0
    reports: dict[str, Recorded] = field(default_factory=dict)


class _BoundedCache[T]:
    """A cache that evicts the least recently written value when it exceeds `max_size`."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._values: dict[_CacheKey, T] = {}

    def get_value(self, key: _CacheKey) -> T | None:
        return self._values.get(key)

    def set_value(self, key: _CacheKey, value: T) -> None:
        self._values.pop(key, None)
        self._values[key] = value
        if len(self._values) > self._max_size:
            del self._values[next(iter(self._values))]


class ConversationRepository:
    """Lists the conversations of `source`, and caches what is derived from their logs.

    Raises:
        UsageError: `source` is a SQLite path that does not exist.
    """

    def __init__(self, source: InspectorSource) -> None:
        self._agents: dict[str, Agent] = {}
        self._agent_names_by_store: Mapping[Store, list[str] | None]
        """The agents whose conversations are visible in each store. None means all."""
        self._owned_store: Store | None = None
        self._traces = _BoundedCache[Trace](_MAX_CACHED_TRACES)
        self._feedback_scans = _BoundedCache[_FeedbackScan](_MAX_CACHED_FEEDBACK_SCANS)
        if isinstance(source, Store):
            self._agent_names_by_store = {source: None}
        elif isinstance(source, str | os.PathLike):
            self._owned_store = _open_existing_store(source)
            self._agent_names_by_store = {self._owned_store: None}
        else:
            agents = _list_agents(source)
            self._agents = {agent.name: agent for agent in agents}
            self._agent_names_by_store = _group_names_by_store(agents)

    async def aclose(self) -> None:
        """Close the store, if this repository opened it."""
        if self._owned_store:
            await self._owned_store.aclose()

    def find_agent(self, name: str) -> Agent | None:
        """Return the agent called `name`, or None if `source` did not include it."""
        return self._agents.get(name)

    async def list_conversations(self, query: Query) -> list[StoredConversation]:
        """Return the conversations of all stores that match `query`, last updated first."""
        conversations = [
            StoredConversation(info, store)
            for store, agent_names in self._agent_names_by_store.items()
            for info in await find_conversations(store, copy.replace(query, agents=agent_names))
        ]
        conversations.sort(
            key=lambda stored: (stored.info.updated_at, stored.info.id), reverse=True
        )
        return conversations[: query.limit]

    async def find_conversation(
        self, conversation_id: str, agent_name: str | None, access: TenantAccess | None
    ) -> StoredConversation | None:
        """Return the visible conversation with `conversation_id`, or None.

        Different stores may use the same id. `agent_name`, if given, selects among them.
        `access`, if given, hides the conversations of other tenants.
        """
        for store, visible_names in self._agent_names_by_store.items():
            info = await store.info(conversation_id)
            if info is None or info.is_deleted or (access and info.tenant != access.tenant):
                continue
            is_visible = visible_names is None or info.agent in visible_names
            if is_visible and agent_name in (None, info.agent):
                return StoredConversation(info, store)
        return None

    async def read_trace[T](
        self, conversation: StoredConversation, reader: Callable[[Trace], T]
    ) -> T:
        """Update the trace of `conversation` with its new events, and return `reader(trace)`.

        Both steps hold the trace's lock and run in a thread, so that they do not block the event
        loop, which may be a gateway's.
        """
        info = conversation.info
        trace = self._traces.get_value(conversation.cache_key) or Trace(info.id)
        self._traces.set_value(conversation.cache_key, trace)
        new_events = []
        if len(trace.events) < info.seq:
            new_events = await conversation.store.read(info.id, len(trace.events))

        def update_and_read_trace() -> T:
            with trace.lock:
                trace.append_events(new_events)
                return reader(trace)

        return await asyncio.to_thread(update_and_read_trace)

    async def list_feedback(self, conversation: StoredConversation) -> list[Recorded]:
        """Return the feedback reports of `conversation`.

        No store indexes them, so this scans the log, but it reads each event only once.
        """
        scan = self._feedback_scans.get_value(conversation.cache_key) or _FeedbackScan()
        if scan.seq < conversation.info.seq:
            scan = await _continue_feedback_scan(conversation, scan)
        self._feedback_scans.set_value(conversation.cache_key, scan)
        return list(scan.reports.values())

    async def fork_conversation(self, conversation: StoredConversation, seq: int) -> str:
        """Copy the log up to `seq` into a new conversation with no owner, and return its id."""
        agent = Agent(name=conversation.info.agent, store=conversation.store)
        fork = await agent.conversation(conversation.info.id).fork(seq=seq, keep_owner=False)
        return fork.id


def _open_existing_store(location: str | os.PathLike[str]) -> Store:
    store = open_store(location)
    if isinstance(store, SQLiteStore) and not store.path.is_file():
        raise UsageError(f"There is no store at {store.path}. Pass the path of the agent's store.")
    return store


def _list_agents(source: Agent | Iterable[Agent] | Mapping[str, Agent]) -> list[Agent]:
    if isinstance(source, Agent):
        return [source]
    if isinstance(source, Mapping):
        return list(source.values())
    return list(source)


def _group_names_by_store(agents: Iterable[Agent]) -> dict[Store, list[str]]:
    names_by_store: dict[Store, list[str]] = {}
    for agent in agents:
        names_by_store.setdefault(agent.store, []).append(agent.name)
    return names_by_store


async def _continue_feedback_scan(
    conversation: StoredConversation, scan: _FeedbackScan
) -> _FeedbackScan:
    seq = scan.seq
    reports = dict(scan.reports)
    for event in await conversation.store.read(conversation.info.id, seq):
        seq = event.seq
        match event:
            case Recorded(name="fork"):
                reports.clear()  # The earlier reports belong to the original conversation.
            case Recorded(name="feedback"):
                reports[_get_report_key(event)] = event
    return _FeedbackScan(seq, reports)


def _get_report_key(report: Recorded) -> str:
    """Return a key under which a user's later rating of a message replaces their earlier one."""
    match report.data:
        case {"message": str(message_id)}:
            return f"{message_id} {report.data.get('by')}"
    return str(report.seq)
