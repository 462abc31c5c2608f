"""The runtime's implementation of `ToolContext`."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from viewfinder.event_loops import call_on_loop
from viewfinder.records.content import Json, Message, Part, Source
from viewfinder.records.errors import ConversationDeletedError, UsageError
from viewfinder.records.events import Pending, ToolFinished
from viewfinder.records.interchange import Prompt
from viewfinder.records.live import ToolProgress
from viewfinder.records.result import RunResult
from viewfinder.records.text import TextLike
from viewfinder.runtime.cancellation import AgentClosedError, LeaseReleased
from viewfinder.runtime.deletion import is_same_log
from viewfinder.runtime.event_log import EventLog
from viewfinder.runtime.run_context import Spawner, SpawnRequest
from viewfinder.runtime.state import CallState
from viewfinder.tools.context import ToolContext
from viewfinder.tools.results import to_json, to_text


class CallContext(ToolContext):
    """Collects what one execution of a tool reports besides its return value.

    Args:
        create_spawner: None for a call outside a run, which cannot spawn.
    """

    def __init__(
        self,
        log: EventLog,
        call: CallState,
        *,
        arguments: Json,
        deps: object,
        create_spawner: Callable[[], Spawner] | None,
    ) -> None:
        self.call_id = call.id
        self.name = call.part.name
        self.arguments = arguments
        self.conversation = log.state.info
        self.deps = deps
        self.answer = None
        for wait, answer in call.answered_waits:
            if wait.rerun and not wait.child:
                self.answer = answer
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._call = call
        self._create_spawner = create_spawner
        self._spawner: Spawner | None = None
        self._queued_progress: deque[ToolProgress] = deque()
        self._sources: tuple[Source, ...] = ()
        self._shared_data: object = None
        self._stop_reason: str | None = None

    def progress(self, text: TextLike = "", data: Any = None) -> None:
        event = ToolProgress(self.call_id, self.name, text=to_json(text), data=to_json(data))
        self._queued_progress.append(event)
        call_on_loop(self._loop, self.flush_progress)

    def cite(self, *sources: Source) -> None:
        for source in sources:
            fields = {name: to_text(value) for name, value in to_json(source).items()}
            self._sources += (Source(**fields),)

    def share(self, data: Any) -> None:
        self._shared_data = to_json(data)

    def stop(self, reason: TextLike = "tool") -> None:
        self._stop_reason = to_text(reason)

    async def spawn(
        self, agent: Any, prompt: Prompt, *, key: str = "", model: Any = None
    ) -> RunResult[str]:
        request = SpawnRequest(agent=agent, prompt=prompt, key=key, model=model)
        async with self._unwind_if_stopped():
            return await self._get_spawner().run_in_foreground(request)

    async def spawn_background(
        self, agent: Any, prompt: Prompt, *, key: str = "", model: Any = None
    ) -> str:
        request = SpawnRequest(agent=agent, prompt=prompt, key=key, model=model)
        async with self._unwind_if_stopped():
            return await self._get_spawner().start_in_background(request)

    async def collect_subagent_waits(self) -> list[Pending]:
        async with self._unwind_if_stopped():
            return await self._get_spawner().collect_waits()

    def build_result(self, parts: tuple[Part, ...]) -> ToolFinished:
        """Return the event for a successful call whose result is `parts`."""
        part = self._call.part
        return ToolFinished(
            call=self._call.id,
            message=Message("tool", parts, call_id=part.id, name=part.name),
            sources=self._sources,
            shared=self._shared_data,
            stop=self._stop_reason,
        )

    def flush_progress(self) -> None:
        """Emit the progress that threads have queued, unless the call has finished."""
        while self._queued_progress:
            event = self._queued_progress.popleft()
            is_log_current = is_same_log(self._log.state.info, self.conversation.created_at)
            if is_log_current and not self._call.result:
                self._log.emit_event(event)

    def _get_spawner(self) -> Spawner:
        if self._create_spawner is None:
            raise UsageError("A dispatched tool has no run, and so cannot spawn. Use task().")
        if self._spawner is None:
            self._spawner = self._create_spawner()
        return self._spawner

    @asynccontextmanager
    async def _unwind_if_stopped(self) -> AsyncIterator[None]:
        """Unwind the tool, past its own `except Exception`, at a shutdown or its log's deletion."""
        try:
            yield
        except AgentClosedError as error:
            raise LeaseReleased from error
        except ConversationDeletedError as error:
            if is_same_log((await self._log.refresh()).info, self.conversation.created_at):
                raise  # Only the sub-agent was deleted.
            raise LeaseReleased from error
