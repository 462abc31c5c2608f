"""Decisions that answer, claim and expire waits."""

import time
from collections.abc import Collection

from viewfinder.records.errors import NotAllowedError, UsageError, WaitClosedError
from viewfinder.records.events import Answer, LogEvent, Pending, WaitAnswered, WaitClaimed
from viewfinder.runtime.decisions.detached import is_wait_kept
from viewfinder.runtime.state import ConversationState

_WITHDRAWAL_REASON = "The user withdrew the request."


def is_background_wait(wait: Pending) -> bool:
    """Whether `wait` is a background sub-agent's, which belongs to no call of its parent."""
    return wait.call == wait.child


def get_open_wait(state: ConversationState, wait_id: str) -> Pending:
    """Return the wait with `wait_id`.

    Raises:
        WaitClosedError: It is unknown, answered, cancelled or expired.
    """
    wait = next((wait for wait in state.info.pending if wait.id == wait_id), None)
    if wait is None or _is_cancelled(state, wait):
        raise WaitClosedError(
            f"There is no open wait {wait_id!r}: it is unknown, or was answered, cancelled or has "
            "expired. Read pending() for those that are open."
        )
    if _is_expired(wait):
        raise WaitClosedError(f"The wait {wait_id!r} has expired. Send a new message to try again.")
    return wait


def answer_wait(
    state: ConversationState,
    wait_id: str,
    answer: Answer,
    *,
    approve: object,
    roles: Collection[str],
) -> list[LogEvent]:
    """Answer an open wait. `approve` is the caller's argument, before any conversion.

    The conversation's owner may decline a detached wait without its role, which withdraws it.

    Raises:
        WaitClosedError: The wait is not open.
        NotAllowedError: `answer.by`, who has `roles`, may not answer it.
        UsageError: `approve` is not a boolean, and the wait needs one.
    """
    wait = get_open_wait(state, wait_id)
    if wait.detached and approve is False and _is_withdrawal(state, wait, answer.by, roles):
        return [
            WaitAnswered(wait_id, Answer(approve=False, reason=_WITHDRAWAL_REASON, by=answer.by))
        ]
    if answer.by is not None:  # Without `by`, the application itself answers, and it is trusted.
        _check_answerer(state, wait, answer.by, roles)
    if type(approve) is not bool and (wait.kind == "approval" or approve is not None):
        raise UsageError("Say whether it is approved, with approve=True or approve=False.")
    return [WaitAnswered(wait_id, answer)]


def claim_wait(
    state: ConversationState, wait_id: str, by: str, timeout: float | None
) -> list[LogEvent]:
    """Claim an open wait, unless it is claimed already. `timeout` replaces its deadline.

    Raises:
        WaitClosedError: The wait is not open.
    """
    wait = get_open_wait(state, wait_id)
    if wait.claimed_by:
        return []
    deadline = wait.deadline if timeout is None else time.time() + timeout
    return [WaitClaimed(wait_id, by, deadline)]


def expire_waits(state: ConversationState) -> list[LogEvent]:
    """Close each wait whose deadline has passed."""
    return [
        WaitAnswered(wait.id, Answer(approve=False, expired=True))
        for wait in state.info.pending
        if _is_expired(wait)
    ]


def _is_expired(wait: Pending) -> bool:
    return wait.deadline is not None and wait.deadline <= time.time()


def _is_cancelled(state: ConversationState, wait: Pending) -> bool:
    """Whether an abort or a new message is about to close `wait`."""
    if wait.detached:
        return False
    run = state.runs.current
    if run and run.is_interrupted and is_wait_kept(run, wait):
        return False
    if state.runs.abort_request:
        return True
    return run is not None and run.is_interrupted and not is_background_wait(wait)


def _is_withdrawal(
    state: ConversationState, wait: Pending, by: str | None, roles: Collection[str]
) -> bool:
    """Whether `by` is the conversation's owner, and could not answer `wait` otherwise."""
    return by is not None and by == state.info.owner and wait.role not in (None, *roles)


def _check_answerer(
    state: ConversationState, wait: Pending, by: str, roles: Collection[str]
) -> None:
    if wait.role is None:
        if state.info.owner not in (None, by):
            raise NotAllowedError("Only the conversation's owner may answer this.")
    elif wait.role not in roles:
        raise NotAllowedError(f"Only someone with the role {wait.role!r} may answer this.")
