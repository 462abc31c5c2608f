"""Accounting of model tokens against `Limits.tokens_per_hour`."""

import asyncio
from weakref import WeakValueDictionary

from viewfinder import Conversation, Snapshot
from viewfinder.gateway.auth import get_owner_key
from viewfinder.gateway.limits import TokenBucket
from viewfinder.gateway.tasks import BackgroundTasks

_FINAL_CHARGE_TIMEOUT = 1


class TokenUsageTracker:
    """Charges each conversation's token usage to its owner's `bucket`.

    Usage is read from the conversation's log, so it is counted whichever process executes the run.
    """

    def __init__(self, bucket: TokenBucket, tasks: BackgroundTasks) -> None:
        self._bucket = bucket
        self._tasks = tasks
        self._tracking_tasks = WeakValueDictionary[str, asyncio.Task[None]]()
        self._charged_totals: dict[str, int] = {}
        """For each tracked conversation, its total token count at the last charge."""

    def start_tracking(self, chat: Conversation, baseline: Snapshot) -> None:
        """Charge for the tokens that `chat` uses from `baseline` until it stops running."""
        task = self._tracking_tasks.get(chat.id)
        if task is None or task.done():
            self._charged_totals[chat.id] = baseline.context.usage.total_tokens
            self._tracking_tasks[chat.id] = self._tasks.start_task(self._charge_when_idle(chat))

    def charge_usage(self, snapshot: Snapshot) -> None:
        """Charge for the tokens used since the last charge, if the conversation is tracked."""
        total = snapshot.context.usage.total_tokens
        uncharged_count = total - self._charged_totals.get(snapshot.info.id, total)
        if uncharged_count > 0:
            self._bucket.consume_tokens(get_owner_key(snapshot.info), uncharged_count)
            self._charged_totals[snapshot.info.id] = total

    async def abort_and_charge(self, chat: Conversation) -> None:
        """If `chat` is tracked, abort its run and wait for the final charge."""
        if task := self._tracking_tasks.get(chat.id):
            await chat.abort()
            await asyncio.wait([task], timeout=_FINAL_CHARGE_TIMEOUT)

    async def _charge_when_idle(self, chat: Conversation) -> None:
        try:
            while True:
                await chat.wait_for_idle()
                snapshot = await chat.snapshot()
                self.charge_usage(snapshot)
                if snapshot.info.status != "running":
                    return
        finally:
            self._charged_totals.pop(chat.id, None)
