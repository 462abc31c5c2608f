"""A worker's scheduling: the sweep that finds due conversations, and the tasks that run them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection

from viewfinder.records.errors import StoreError
from viewfinder.records.info import ConversationInfo

logger = logging.getLogger("viewfinder")

type Advance = Callable[[str, str], Awaitable[None]]
"""Takes an agent name and a conversation id, and runs that conversation until idle or waiting."""

_BACKOFF_SWEEP_COUNT = 5
_UNSTARTED_CHILD_SEQ = 2
"""A sub-agent with only `created` and its task may be an orphan, which a worker deletes."""


async def poll_due_conversations(
    list_due: Callable[[Collection[str]], Awaitable[list[ConversationInfo]]],
    agents: Collection[str],
    interval: float,
) -> AsyncIterator[list[ConversationInfo]]:
    """Yield the due conversations that no other task is about to run, until cancelled.

    Args:
        list_due: A store's `due` method. If it raises `StoreError`, that sweep yields [].
        agents: The names of the agents whose conversations to list.
        interval: Seconds between sweeps.
    """
    while True:
        try:
            due = await list_due(agents)
        except StoreError as error:
            due = []
            logger.warning("Failed to list the conversations to resume. %s", error)
        yield [info for info in due if not _is_reserved(info, interval)]
        await asyncio.sleep(interval)


def _is_reserved(info: ConversationInfo, reservation_time: float) -> bool:
    """Return whether the conversation's parent, or the sender of its new input, will run it."""
    if info.is_deleted:
        return False
    if info.is_foreground_child and info.seq > _UNSTARTED_CHILD_SEQ:
        return True
    # The process that logged new input has priority, because it may have an approver.
    age = abs(time.time() - info.updated_at)
    return info.status == "running" and not info.holder and age < reservation_time


class RunGroup(asyncio.TaskGroup):
    """The tasks in which a worker runs conversations.

    Args:
        advance: Runs one conversation. If it raises, the error is logged, and that conversation
            is skipped for `_BACKOFF_SWEEP_COUNT` sweeps.
        sweep_interval: Seconds between sweeps.
    """

    def __init__(self, advance: Advance, sweep_interval: float) -> None:
        super().__init__()
        self._advance = advance
        self._backoff_time = _BACKOFF_SWEEP_COUNT * sweep_interval
        self._ids_in_backoff: set[str] = set()
        self._active_runs: set[asyncio.Task[None]] = set()

    @property
    def active_count(self) -> int:
        """The number of runs in progress."""
        return len(self._active_runs)

    def start_run(self, agent_name: str, conversation_id: str) -> asyncio.Task[None]:
        """Start and return a task that runs the conversation `conversation_id` of `agent_name`."""
        task = self.create_task(self._advance_conversation(agent_name, conversation_id))
        self._active_runs.add(task)
        task.add_done_callback(self._active_runs.discard)
        return task

    async def _advance_conversation(self, agent_name: str, conversation_id: str) -> None:
        if conversation_id in self._ids_in_backoff:
            return
        try:
            await self._advance(agent_name, conversation_id)
        except Exception:
            logger.exception("Could not advance the conversation %s", conversation_id)
            self._ids_in_backoff.add(conversation_id)
            loop = asyncio.get_running_loop()
            loop.call_later(self._backoff_time, self._ids_in_backoff.discard, conversation_id)
