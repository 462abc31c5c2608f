"""An agent's loaded conversations on one event loop."""

import asyncio
from collections.abc import Callable

from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.background_tasks import BackgroundTasks
from viewfinder.runtime.config import ConfigReference
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.deletion import begin_deletion
from viewfinder.runtime.middleware import ConversationHandle
from viewfinder.runtime.resources import HookServices, ResourceCache
from viewfinder.runtime.run_context import AgentServices
from viewfinder.runtime.session import Session
from viewfinder.runtime.subagents import Subagents
from viewfinder.runtime.timers import DeadlineTimers

_MAX_SESSIONS = 2000
_MAX_CACHE_BYTES = 256 * 2**20
_MAX_EVICTION_ATTEMPTS = 8
"""For each lookup, so that a cache of sessions that are all in use is not scanned in full."""
_MIN_TASK_CLOSE_TIMEOUT = 1.0


class SessionManager:
    """A least-recently-used cache of sessions, and the services that they share.

    Two managers, even of one agent, communicate only through the store.
    """

    def __init__(
        self,
        config: ConfigReference,
        loop: asyncio.AbstractEventLoop,
        create_handle: Callable[[ConversationInfo], ConversationHandle],
    ) -> None:
        self.subagents = Subagents(config, self.get_session)
        self._services = AgentServices(
            config=config,
            tasks=BackgroundTasks(loop),
            timers=DeadlineTimers(loop, self._on_deadline),
            closing=asyncio.Event(),
            subagents=self.subagents,
            hooks=HookServices(create_handle, ResourceCache()),
        )
        self._sessions: dict[str, Session] = {}
        """Ordered from the least to the most recently used."""
        self._sizes: dict[str, int] = {}
        self._total_size = 0

    def get_session(self, id: str) -> Session:
        """Return the session of the conversation `id`. A new one has not read its log yet."""
        session = self._sessions.pop(id, None)
        if session is None:
            session = Session(id, self._services, self._update_cache_size)
        self._evict_oldest_sessions()
        self._sessions[id] = session
        self._update_cache_size(session)
        return session

    async def delete_conversation(self, id: str, creation: CreationOptions) -> None:
        """Delete the log `id` and its descendants. A pinned handle deletes only its own log."""
        # The fence cancels a tool that deletes its own conversation, and the deletion must go on.
        deletion = self._services.tasks.spawn(self._execute_deletion(id, creation))
        for removed_id in await asyncio.shield(deletion):
            await self._discard_session(removed_id)

    async def delete_if_abandoned(self, id: str) -> bool:
        """Delete `id` if it is fenced or is an orphan, and return whether it was."""
        session = self.get_session(id)
        info = await session.log.store.info(id)
        if info is None or not (info.is_deleted or await self.subagents.is_orphan(session, info)):
            return False
        await self.delete_conversation(id, CreationOptions(created_at=info.created_at))
        return True

    async def aclose(self, grace: float) -> None:
        """Hand over every run, giving a running tool `grace` seconds, and release everything."""
        services = self._services
        services.closing.set()
        services.timers.close()
        await asyncio.gather(
            *(
                session.aclose(grace)
                for session in self._sessions.values()
                if session.is_in_use or session.renderer.is_mounted
            )
        )
        await services.tasks.aclose(timeout=max(grace, _MIN_TASK_CLOSE_TIMEOUT))
        self._sessions.clear()
        await services.hooks.resources.aclose()

    async def _execute_deletion(self, id: str, creation: CreationOptions) -> list[str]:
        """Return the ids of the removed logs."""
        session = self.get_session(id)
        store = session.log.store

        def is_target(info: ConversationInfo) -> bool:
            if creation.created_at not in (None, info.created_at):
                return False
            if info.created_at:  # A corrupt log without `created` has no agent or tenant.
                session.check_agent_name(info)
                creation.check_tenant(info)
            return True

        with begin_deletion(store) as deletion:
            async with session.log.lock_log():
                fenced = await deletion.fence_log(id, is_target)
                state = session.state
            if fenced is None:
                return []
            # In memory, where each `task()` ends in a deletion, a query scans every conversation.
            is_state_current = state.info.seq == fenced.seq - 1
            has_children = store.durable or not is_state_current or bool(state.subagents)
            await deletion.remove_log(fenced, has_children=has_children)
        return deletion.removed_ids

    async def _discard_session(self, id: str) -> None:
        if session := self._sessions.get(id):
            await session.wait_until_discarded()
            if not session.is_in_use and self._sessions.get(id) is session:
                self._evict_session(session)

    def _on_deadline(self, id: str) -> None:
        self.get_session(id).ensure_executor()

    def _update_cache_size(self, session: Session) -> None:
        if self._sessions.get(session.id) is not session:  # It has been evicted.
            return
        size = session.size_in_bytes
        self._total_size += size - self._sizes.get(session.id, 0)
        self._sizes[session.id] = size

    def _evict_oldest_sessions(self) -> None:
        for _ in range(min(len(self._sessions), _MAX_EVICTION_ATTEMPTS)):
            if len(self._sessions) < _MAX_SESSIONS and self._total_size <= _MAX_CACHE_BYTES:
                return
            oldest = next(iter(self._sessions.values()))
            if oldest.is_in_use:
                self._sessions[oldest.id] = self._sessions.pop(oldest.id)
            else:
                self._evict_session(oldest)

    def _evict_session(self, session: Session) -> None:
        self._sessions.pop(session.id, None)
        self._total_size -= self._sizes.pop(session.id, 0)
        if session.renderer.is_mounted:
            self._services.tasks.spawn(session.renderer.unmount_tree())
