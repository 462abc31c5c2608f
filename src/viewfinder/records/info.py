"""The summary of a conversation that stores derive from its log and keep as their index."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from viewfinder.records.content import Json, Message, Record
from viewfinder.records.events import LogEvent, Parent, Pending, ToolFinished, WaitClaimed

_MAX_TITLE_LENGTH = 60


class ConversationInfo(Record, frozen=True):
    """A conversation's identity, owner and status. `seq` is 0 until its log has an event."""

    id: str
    agent: str = ""
    owner: str | None = None
    props: Json = {}
    parent: Parent | None = None
    title: str = ""
    status: Literal["idle", "running", "waiting"] = "idle"
    """`running` means that there is work to do, even if no process has the lease yet."""
    pending: tuple[Pending, ...] = ()
    holder: str | None = None
    """The lease owner."""
    seq: int = 0
    created_at: float = 0.0
    updated_at: float = 0.0
    tenant: str | None = None
    is_deleted: bool = False
    """Whether the log is fenced and about to be removed. Only a store returns such an entry."""

    @property
    def is_foreground_child(self) -> bool:
        """Whether this is a sub-agent's conversation that its parent's tool call executes."""
        return self.parent is not None and not self.parent.background

    @property
    def deadline(self) -> float | None:
        """The Unix time at which the first open wait expires."""
        if not self.pending:
            return None
        return min((wait.deadline for wait in self.pending if wait.deadline), default=None)

    def after(self, events: Iterable[LogEvent]) -> ConversationInfo:
        """Return the info that results from appending `events`.

        Applied to `ConversationInfo(id)` and a whole log, this rebuilds the index entry.
        """
        # The changing fields are local variables, so that a batch of events costs one copy.
        base = self
        title = self.title
        status = self.status
        pending = self.pending
        lease_owner = self.holder
        event = None
        for event in events:
            match event.type:
                case "prompted" | "replied" | "tool_started":
                    pass  # The most frequent events skip the remaining comparisons.
                case "tool_finished" if pending:
                    pending = _apply_result(pending, event)
                case "created":
                    base = ConversationInfo(
                        id=self.id,
                        agent=event.agent,
                        owner=event.owner,
                        props=event.props,
                        parent=event.parent,
                        created_at=event.at,
                        tenant=event.tenant,
                    )
                case "tenant_assigned":
                    base = replace(base, tenant=event.tenant)
                    pending = tuple(replace(wait, tenant=event.tenant) for wait in pending)
                case "input_queued":
                    title = title or _derive_title(event.messages)
                    if event.interrupts or (event.wakes and status == "idle"):
                        status = "running"
                case "taken":
                    status = "running"
                    lease_owner = event.holder
                case "run_finished" if event.next is None:
                    status = "idle"
                    lease_owner = None
                case "run_paused":
                    status = "waiting"
                    lease_owner = None
                case "messages_added":
                    title = title or _derive_title(event.messages)
                case "renamed":
                    title = event.title
                case "deleted":
                    base = replace(base, is_deleted=True)
                    title = ""
                    status = "running"  # So that a worker finishes an abandoned deletion.
                    pending = ()
                    lease_owner = event.holder
                case "abort_requested":
                    status = "running"
                case "wait_opened":
                    pending += (complete_wait(event.wait, base, event.at),)
                case "wait_claimed":
                    pending = tuple(_apply_claim(wait, event) for wait in pending)
                case "wait_answered":
                    is_detached = any(wait.detached and wait.id == event.id for wait in pending)
                    pending = tuple(wait for wait in pending if wait.id != event.id)
                    if status == "waiting" or is_detached:
                        status = "running"
        if event is None:
            return self
        return replace(
            base,
            title=title,
            status=status,
            pending=pending,
            holder=lease_owner,
            seq=event.seq,
            updated_at=event.at,
        )


def complete_wait(wait: Pending, info: ConversationInfo, logged_at: float) -> Pending:
    """Return `wait` with the owner, tenant and opening time, which format 1 did not log."""
    opened_at = wait.opened_at or logged_at
    return replace(wait, owner=info.owner, tenant=info.tenant, opened_at=opened_at)


def _apply_result(pending: tuple[Pending, ...], result: ToolFinished) -> tuple[Pending, ...]:
    if result.outcome != "pending":
        return tuple(wait for wait in pending if wait.call != result.call)
    return tuple(
        replace(wait, detached=True) if wait.call == result.call else wait for wait in pending
    )


def _apply_claim(wait: Pending, claim: WaitClaimed) -> Pending:
    if wait.id != claim.id:
        return wait
    return replace(wait, claimed_by=claim.by, deadline=claim.deadline)


def _derive_title(messages: Iterable[Message]) -> str:
    """Return the start of the first user message, with its whitespace collapsed."""
    for message in messages:
        if message.role == "user":
            title = " ".join(message.text[: 4 * _MAX_TITLE_LENGTH].split())
            if len(title) > _MAX_TITLE_LENGTH:
                return title[: _MAX_TITLE_LENGTH - 1] + "…"
            return title
    return ""
