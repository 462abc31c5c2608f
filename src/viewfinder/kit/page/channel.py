"""The server's endpoint for one tab. Its presence, manifest and calls share one log."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncGenerator, Sequence

import msgspec

from viewfinder import Conversation, ConversationDeletedError, WaitClosedError
from viewfinder.events import AnyEvent, Recorded
from viewfinder.kit.page.calls import limit_outcome_size
from viewfinder.kit.page.manifest_log import ManifestLog
from viewfinder.kit.page.protocol import Manifest, PageCall, PageClaim, PageOutcome, PageReport
from viewfinder.kit.page.publishing import refresh_manifest

_PRESENCE_RECORD = "tab.presence"
"""Its data is the id of the tab's connection, or None after a disconnection."""
_FOCUS_RECORD = "tab.focus"
_CALL_RECORD = "tab.call"
_CLAIM_RECORD = "tab.claim"
"""Its data identifies the attempt that claimed the call, or is None if the call expired first."""
_RESULT_RECORD = "tab.result"

# The id of a claim or result record is the id of its call, followed by one of these.
_CLAIM_SUFFIX = ".claim"
_RESULT_SUFFIX = ".result"

_NOT_RUN_OUTCOME = PageOutcome("error", message="Not run: the page did not take the call in time.")
_UNKNOWN_OUTCOME = PageOutcome(
    "unknown", message="The page took the call and never reported back. It may have had its effect."
)


class TabChannel:
    """Reads and writes one tab's log. Get one from `Tabs.get_channel`.

    The log accepts each record id once, so a call has one claim and one result even when the tab
    races with the call's timeout.
    """

    def __init__(self, log: Conversation, tab: str) -> None:
        self._log = log
        self._tab = tab

    async def get_last_active_time(self) -> float | None:
        """Return the Unix time of the tab's last connection or focus, or None if disconnected."""
        presence_records = await self._log.records(_PRESENCE_RECORD)
        if not presence_records or presence_records[-1].data is None:
            return None
        focus_records = await self._log.records(_FOCUS_RECORD)
        return max(record.at for record in [presence_records[-1], *focus_records[-1:]])

    async def is_connected(self) -> bool:
        """Whether the tab is reading `stream_open_calls`."""
        return await self.get_last_active_time() is not None

    async def record_focus(self) -> None:
        """Make the tab its user's most recently active tab, if it is connected."""
        if await self.is_connected():
            await self._log.record(_FOCUS_RECORD)

    async def get_manifest(self) -> Manifest | None:
        """Return the tab's latest manifest, or None if it has published none."""
        manifest_log = await ManifestLog.from_conversation(self._log)
        return manifest_log.get_manifest(self._tab)

    async def update_manifest(self, payload: object) -> None:
        """Record `payload`, which is untrusted JSON, as the tab's manifest."""
        info = await self._log.info()
        if info.seq:  # Only a connection may create the log.
            await refresh_manifest(self._log, self._tab, payload)

    async def stream_open_calls(self) -> AsyncGenerator[dict[str, PageCall]]:
        """Yield the open calls by id, now and after each change.

        The tab counts as connected until the generator is closed.
        """
        connection_id = os.urandom(8).hex()
        await self._record_connection(connection_id)
        try:
            info = await self._log.info()
            open_calls = await self._read_open_calls()
            yield open_calls
            async with contextlib.aclosing(self._log.batches(info.seq)) as batches:
                async for batch in batches:
                    updated_calls = _apply_call_events(open_calls, batch)
                    if updated_calls != open_calls:
                        open_calls = updated_calls
                        yield open_calls
        finally:
            await asyncio.shield(self._close_connection(connection_id))

    async def claim_call(self, claim: PageClaim) -> bool:
        """Try to claim a call, and return whether `claim.by` may run it."""
        call = await self._find_record(_CALL_RECORD, claim.call)
        if call is None or time.time() > call.at + call.data["timeout"]:
            return False
        is_first = await self._log.record(_CLAIM_RECORD, claim.by, id=claim.call + _CLAIM_SUFFIX)
        return is_first or await self._is_granted(claim)

    async def report_call(self, report: PageReport) -> None:
        """Record the manifest in `report`, and close the call with its outcome.

        Raises:
            WaitClosedError: The call is already closed, or `report.by` has not claimed it.
        """
        if not await self._is_granted(report):
            raise WaitClosedError(f"The call {report.call!r} is not claimed by {report.by!r}.")
        await self.update_manifest(report.page)
        if not await self._write_result(report.call, limit_outcome_size(report.outcome)):
            raise WaitClosedError(f"The call {report.call!r} is already closed.")

    async def execute_call(self, call: PageCall) -> PageOutcome:
        """Send `call` to the tab and return its outcome. A timeout or cancellation closes it."""
        call_id = os.urandom(16).hex()
        info = await self._log.info()
        await self._log.record(_CALL_RECORD, call, id=call_id)
        try:
            outcome = await self._wait_for_outcome(call_id, call.timeout, after_seq=info.seq)
        except asyncio.CancelledError:
            await asyncio.shield(self._expire_call(call_id))
            raise
        return outcome or await self._expire_call(call_id)

    async def _wait_for_outcome(
        self, call_id: str, timeout: float, *, after_seq: int
    ) -> PageOutcome | None:
        """Return the reported outcome, or None if the timeout expires. A claim restarts it."""
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(timeout) as deadline,
                contextlib.aclosing(self._log.events(after_seq)) as events,
            ):
                async for event in events:
                    if event.type != "recorded":
                        continue
                    if event.id == call_id + _CLAIM_SUFFIX:
                        deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                    elif event.id == call_id + _RESULT_SUFFIX:
                        return msgspec.convert(event.data, PageOutcome)
        return None

    async def _expire_call(self, call_id: str) -> PageOutcome:
        """Close a call on the tab's behalf, and return whichever outcome was logged first."""
        if await self._find_record(_CALL_RECORD, call_id) is None:
            return _UNKNOWN_OUTCOME  # The log was deleted, and a write would recreate it.
        was_unclaimed = await self._log.record(_CLAIM_RECORD, id=call_id + _CLAIM_SUFFIX)
        outcome = _NOT_RUN_OUTCOME if was_unclaimed else _UNKNOWN_OUTCOME
        if await self._write_result(call_id, outcome):
            return outcome
        result = await self._find_record(_RESULT_RECORD, call_id + _RESULT_SUFFIX)
        return msgspec.convert(result.data, PageOutcome) if result else outcome

    async def _write_result(self, call_id: str, outcome: PageOutcome) -> bool:
        """Close a call with `outcome`. Return False if it was already closed."""
        return await self._log.record(_RESULT_RECORD, outcome, id=call_id + _RESULT_SUFFIX)

    async def _is_granted(self, claim: PageClaim) -> bool:
        record = await self._find_record(_CLAIM_RECORD, claim.call + _CLAIM_SUFFIX)
        return record is not None and record.data == claim.by

    async def _record_connection(self, connection_id: str) -> None:
        try:
            await self._log.record(_PRESENCE_RECORD, connection_id)
        except ConversationDeletedError:  # A reload: the previous connection is deleting the log.
            await self._log.delete()
            await self._log.record(_PRESENCE_RECORD, connection_id)

    async def _close_connection(self, connection_id: str) -> None:
        presence_records = await self._log.records(_PRESENCE_RECORD)
        if not presence_records or presence_records[-1].data != connection_id:
            return  # The tab has reconnected.
        if await self._read_open_calls():
            # A call may be loading a new document, which needs the log to report the result.
            await self._log.record(_PRESENCE_RECORD)
        else:
            await self._log.delete()

    async def _read_open_calls(self) -> dict[str, PageCall]:
        calls = await self._log.records(_CALL_RECORD)
        now = time.time()
        # A caller that crashed never closes its call. A call lasts for at most two timeouts: one
        # for the claim and one for the result.
        unexpired_calls = [call for call in calls if now < call.at + 2 * call.data["timeout"]]
        results = await self._log.records(_RESULT_RECORD)
        return _apply_call_events({}, [*unexpired_calls, *results])

    async def _find_record(self, name: str, record_id: str) -> Recorded | None:
        records = await self._log.records(name)
        return next((record for record in reversed(records) if record.id == record_id), None)


def _apply_call_events(
    open_calls: dict[str, PageCall], events: Sequence[AnyEvent]
) -> dict[str, PageCall]:
    """Return a copy of `open_calls`, updated with the calls that `events` open and close."""
    updated_calls = dict(open_calls)
    for event in events:
        if event.type != "recorded" or not event.id:
            continue
        if event.name == _CALL_RECORD:
            updated_calls[event.id] = msgspec.convert(event.data, PageCall)
        elif event.name == _RESULT_RECORD:
            updated_calls.pop(event.id.removesuffix(_RESULT_SUFFIX), None)
    return updated_calls
