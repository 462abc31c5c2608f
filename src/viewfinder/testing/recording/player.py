"""Runs an agent on recorded replies and tool results."""

import asyncio
import copy
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn

from msgspec.structs import replace

from viewfinder import (
    Agent,
    Answer,
    Compaction,
    ConversationInfo,
    Frame,
    Middleware,
    ModelCall,
    ModelError,
    Overflow,
    Pending,
    Reply,
    ToolContext,
    ToolError,
    UsageError,
    Wait,
)
from viewfinder.events import (
    AbortRequested,
    Compacted,
    Created,
    Failure,
    LogEvent,
    StateChanged,
    ToolFinished,
    ToolStarted,
)
from viewfinder.inspector import Recording
from viewfinder.testing.recording.runs import RecordedCall, RecordedRun, RecordedTick
from viewfinder.testing.scripted import ScriptedModel

_UNLIMITED_CONTEXT_WINDOW = 2**31


class _RecordedCompaction(Compaction):
    """Applies the recorded compaction step of the next tick, so that no summary needs a model."""

    def __init__(self, remaining_ticks: deque[RecordedTick]) -> None:
        self._remaining_ticks = remaining_ticks

    def limit(self, window: int, max_tokens: int = 0) -> int:
        return 0  # Every request overflows, so `compact` is called before each one.

    async def compact(self, job: Overflow) -> Compacted | None:
        if not self._remaining_ticks:
            return None
        tick = self._remaining_ticks[0]
        step = tick.compacted
        tick.compacted = None
        if step and max(step.cut, step.cleared) <= len(job.history):
            return step
        return None


class Player(Middleware):
    """The outermost middleware of a copy of `agent`. It replaces the model and the tools."""

    def __init__(
        self, agent: Agent, recording: Recording, *, run_tools: Collection[str], deps: Any
    ) -> None:
        self._run_tools = run_tools
        self._created = recording.events[0]
        self._run = RecordedRun(initial_events=[])
        self._remaining_ticks: deque[RecordedTick] = deque()
        self._calls: list[RecordedCall] = []
        self._detached_call_ids: dict[str, str] = {}
        """The id of each detached call in the replay, by its id in the recording."""
        agent_copy = Agent(
            agent.root,
            name=agent.name,
            deps=agent.deps if deps is None else lambda _: deps,
            max_ticks=agent.max_ticks,
            policy=agent.policy,
            approver=self._answer_approval,
            middleware=[self, *agent.middleware],
            compaction=_RecordedCompaction(self._remaining_ticks),
            require_timeline=agent.require_timeline,
            **agent.settings,
        )
        self._chat = agent_copy.conversation(recording.conversation)

    async def replay_runs(self, runs: Sequence[RecordedRun]) -> list[LogEvent]:
        """Replay `runs` in order, and return the new log."""
        assert isinstance(self._created, Created)
        async with self._chat.agent as agent:
            await self._append_events(replace(self._created, agent=agent.name, parent=None))
            for run in runs:
                await self._replay_run(run)
            return await self._chat.log()

    async def frame(self, frame: Frame, conversation: ConversationInfo) -> None:
        if not self._remaining_ticks and self._run.was_interrupted:
            await self._abort_run()
        # This model is never called. Its context window enables compaction.
        frame.model = ScriptedModel(context_window=self._get_next_context_window())
        for name in frame.tools.keys() - self._run_tools:
            # A recorded result is already truncated, and must not be truncated again.
            tool = copy.copy(frame.tools[name])
            tool.options = {**tool.options, "max_result": sys.maxsize}
            frame.tools[name] = tool

    async def request(self, call: ModelCall, proceed: object) -> Reply:
        if call.conversation.parent:
            raise UsageError("A replay runs no sub-agent. Remove its tool from run_tools.")
        if not self._remaining_ticks:
            await self._abort_run()
        tick = self._remaining_ticks.popleft()
        self._calls = tick.calls
        for event in self._translate_call_ids(tick.external_events):
            if event.type == "input_queued" and event.mode == "steer" and tick.calls:
                # A steer would skip calls, but the recorded results already reflect that.
                event = replace(event, mode="note")
            await self._append_events(event)
        if tick.replied:
            return tick.replied.reply
        if self._remaining_ticks and self._remaining_ticks[0].compacted:
            raise ModelError("The recorded request did not fit.", kind="overflow")
        if self._recorded_failure:
            raise ModelError(self._recorded_failure.message)
        return await self._abort_run()

    async def tool(
        self, call: ToolContext, proceed: Callable[[ToolContext], Awaitable[Any]]
    ) -> Any:
        recorded_call = self._get_recorded_call(call.call_id)
        result = recorded_call.result
        if result is None:
            await self._abort_run()
        if recorded_call.is_detached:
            return Wait("replay")
        if self._should_execute(recorded_call):
            return await proceed(call)
        await self._append_events(*recorded_call.side_effects, StateChanged(result.changes))
        if result.message.is_error:
            raise ToolError(result.message.text)
        if result.stop:
            call.stop(result.stop)
        return list(result.message.parts) or None

    @property
    def _recorded_failure(self) -> Failure | None:
        return self._run.finished.failure if self._run.finished else None

    async def _replay_run(self, run: RecordedRun) -> None:
        self._run = run
        self._remaining_ticks.clear()
        self._remaining_ticks.extend(run.ticks)
        await self._append_events(*self._translate_call_ids(run.initial_events))
        try:
            await self._chat.resume()
        except Exception:
            if not self._recorded_failure:
                raise
        await self._detach_waiting_calls()
        await self._chat.abort(marker=False)  # Changed code may have opened a wait.

    async def _detach_waiting_calls(self) -> None:
        """If the run waits for a detached call, log the recorded results that its reply lacks."""
        waiting_ids = {wait.call for wait in await self._chat.pending() if not wait.detached}
        if not any(self._get_recorded_call(call_id).is_detached for call_id in waiting_ids):
            return
        reply_id = min(waiting_ids).rpartition("-")[0]
        log = await self._chat.log()
        finished_ids = {event.call for event in log if isinstance(event, ToolFinished)}
        for index, call in enumerate(self._calls):
            call_id = f"{reply_id}-{index}"
            if call.result is None or call_id in finished_ids:
                continue
            result = replace(call.result, call=call_id)
            if call.is_detached and call_id in waiting_ids:
                self._detached_call_ids[call.id] = call_id
            elif call.is_detached:  # Without a wait, the runtime would execute a detached call.
                result = replace(result, outcome="skipped")
            await self._append_events(result)

    def _translate_call_ids(self, events: Sequence[LogEvent]) -> Iterator[LogEvent]:
        """Give a detached call's events its id in the replay, or omit them if it has none."""
        for event in events:
            if not isinstance(event, ToolStarted | ToolFinished):
                yield event
            elif call_id := self._detached_call_ids.get(event.call):
                yield replace(event, call=call_id)

    async def _append_events(self, *events: LogEvent) -> None:
        """Append `events` directly to the store, as another process would."""
        if not events:
            return
        store = self._chat.agent.store
        info = await store.info(self._chat.id) or ConversationInfo(self._chat.id)
        batch = [
            replace(event, seq=seq, at=time.time())
            for seq, event in enumerate(events, start=info.seq + 1)
        ]
        await store.append(info.after(batch), batch)
        await self._chat.info()  # Makes the agent read the new events.

    async def _abort_run(self) -> NoReturn:
        """Abort the run at the point where its recording ends."""
        await self._append_events(AbortRequested(marker=False))
        await asyncio.Event().wait()
        raise AssertionError("Unreachable: the abort cancels this task.")

    def _get_next_context_window(self) -> int | None:
        if not self._remaining_ticks:
            return None
        tick = self._remaining_ticks[0]
        if tick.replied and tick.replied.window:
            return tick.replied.window
        return _UNLIMITED_CONTEXT_WINDOW if tick.compacted else None

    def _get_recorded_call(self, call_id: str) -> RecordedCall:
        """Return the call whose index in the current reply is the suffix of `call_id`."""
        return self._calls[int(call_id.rpartition("-")[2])]

    def _answer_approval(self, wait: Pending) -> Answer | None:
        """Return the last recorded answer. Without one, approve, to reach the recorded result."""
        call = self._get_recorded_call(wait.call)
        if call.is_detached and not call.started:
            return None
        answer = next(filter(None, reversed(call.approvals.values())), Answer())
        if self._should_execute(call):
            return answer
        return replace(answer, arguments=None)  # The recorded result already reports any edit.

    def _should_execute(self, call: RecordedCall) -> bool:
        return (
            call.tool_call.name in self._run_tools
            and call.started
            and not call.has_external_dependency
        )
