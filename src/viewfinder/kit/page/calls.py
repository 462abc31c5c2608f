"""An agent's calls to a tab. Each is a wait, which the tab claims and then answers."""

import msgspec

from viewfinder import Conversation, Pending, Run, WaitClosedError
from viewfinder.kit.page.protocol import MAX_RESULT_BYTES, PageClaim, PageOutcome, PageReport
from viewfinder.kit.page.publishing import refresh_manifest

PAGE_WAIT_KIND = "page"


async def claim_page_call(conversation: Conversation, claim: PageClaim) -> bool:
    """Try to claim one of `conversation`'s calls, and return whether `claim.by` may run it.

    Only one attempt, from the tab that the call is for, is ever granted. It may repeat its claim.
    """
    wait = await _find_wait(conversation, claim)
    if wait is None:
        return False
    if await conversation.claim(wait.id, claim.by, timeout=wait.data["timeout"]):
        return True
    wait = await _find_wait(conversation, claim)
    return wait is not None and wait.claimed_by == claim.by


async def report_page_call(conversation: Conversation, report: PageReport) -> None:
    """Record the manifest in `report`, and answer the call's wait with its outcome.

    Raises:
        WaitClosedError: The call is not open, or `report.by` has not claimed it.
    """
    wait = await _find_wait(conversation, report)
    if wait is None or wait.claimed_by != report.by:
        raise WaitClosedError(
            f"The call {report.call!r} is closed or not claimed by {report.by!r}."
        )
    # The manifest is written first, so that the next tick renders the page after the call.
    has_succeeded = report.outcome.status == "success"
    await refresh_manifest(conversation, report.tab, report.page, by_call=has_succeeded)
    await _answer_wait(conversation, wait.id, limit_outcome_size(report.outcome)).accepted()


def limit_outcome_size(outcome: PageOutcome) -> PageOutcome:
    """Return `outcome`, or an error outcome if its result or message exceeds the size limit."""
    size = max(len(msgspec.json.encode(part)) for part in (outcome.result, outcome.message))
    if size <= MAX_RESULT_BYTES:
        return outcome
    message = f"The action ran, but its result of {size} bytes is over the limit. Ask for less."
    return PageOutcome("error", message=message)


async def _find_wait(conversation: Conversation, claim: PageClaim) -> Pending | None:
    for wait in await conversation.pending():
        if wait.id == claim.call and wait.kind == PAGE_WAIT_KIND and wait.data["tab"] == claim.tab:
            return wait
    return None


def _answer_wait(conversation: Conversation, wait_id: str, outcome: PageOutcome) -> Run[str]:
    match outcome.status:
        case "success":
            value = "Done." if outcome.result is None else outcome.result
            return conversation.answer(wait_id, value=value)
        case "rejected":
            return conversation.answer(wait_id, approve=False, reason="Not run: the user declined.")
        case "error" | "unknown":
            reason = outcome.message or "The action failed."
            return conversation.answer(wait_id, approve=False, reason=reason)
