"""Deleting a log from a store: fence it, delete its children, and then remove it.

Every step can be repeated, so any process can finish a deletion that another has started.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from viewfinder.records.errors import ConflictError, ConversationDeletedError
from viewfinder.records.events import Deleted
from viewfinder.records.info import ConversationInfo
from viewfinder.stores import Query, Store

_PAGE_SIZE = 64
"""The children of one page are deleted concurrently."""


class Deletion:
    """One process's deletion of a conversation and its descendants.

    It reads only the index, so it also deletes a log whose events are corrupt.

    Attributes:
        removed_ids: The conversations that it has removed so far.
    """

    def __init__(self, store: Store, lease_id: str) -> None:
        self.removed_ids: list[str] = []
        self._store = store
        self._lease_id = lease_id

    async def fence_log(
        self, id: str, is_target: Callable[[ConversationInfo], bool]
    ) -> ConversationInfo | None:
        """Append `Deleted` to the log `id`, unless it ends in one, and return its index entry.

        Returns:
            An entry with `seq == 0` if there is no log, or None if `is_target` rejects the log.
        """
        while info := await self._store.info(id):
            if not is_target(info):
                return None
            if info.is_deleted:
                return info
            events = [Deleted(holder=self._lease_id, seq=info.seq + 1, at=time.time())]
            fenced = info.after(events)
            with contextlib.suppress(ConflictError):
                await self._store.append(fenced, events)
                return fenced
        return ConversationInfo(id)

    async def remove_log(self, fenced: ConversationInfo, *, has_children: bool = True) -> None:
        """Remove the log that `fence_log` returned `fenced` for, and its descendants."""
        # Children are removed first, so that a crash leaves a fence through which to find them.
        while has_children and (children := await self._find_children(fenced)):
            results = await asyncio.gather(*map(self.delete_log, children), return_exceptions=True)
            for error in results:
                if error:
                    raise error
        await self._store.delete_if_current(fenced)
        self.removed_ids.append(fenced.id)

    async def delete_log(self, info: ConversationInfo) -> None:
        """Fence and remove the log of `info`, but not a later log with the same id."""
        fenced = await self.fence_log(info.id, lambda stored: stored.created_at == info.created_at)
        if fenced:
            await self.remove_log(fenced)

    async def _find_children(self, fenced: ConversationInfo) -> list[ConversationInfo]:
        query = Query(parent=fenced.id, include_deleted=True, limit=_PAGE_SIZE)
        children = await self._store.find(query)
        if children and (stored := await self._store.info(fenced.id)):
            # If another process has finished the deletion, these may be a new log's children.
            return children if stored.created_at == fenced.created_at else []
        return children


@contextlib.contextmanager
def begin_deletion(store: Store) -> Iterator[Deletion]:
    """Hold a lease within the block, which shows others that the deletion is in progress."""
    lease_id = store.lease()
    try:
        yield Deletion(store, lease_id)
    finally:
        store.release(lease_id)


async def delete_log(store: Store, info: ConversationInfo) -> None:
    """Delete the log of `info` and its descendants, or finish their deletion."""
    with begin_deletion(store) as deletion:
        await deletion.delete_log(info)


async def find_abandoned_deletion(store: Store, id: str) -> ConversationInfo | None:
    """Return the index entry of `id` if its log is fenced, and no live process is deleting it."""
    if await store.is_held(id):
        return None
    info = await store.info(id)
    return info if info and info.is_deleted else None


async def find_current_log(store: Store, id: str) -> ConversationInfo | None:
    """Return the index entry of `id`, unless it has none or its deletion was abandoned."""
    info = await store.info(id)
    is_abandoned = info and info.is_deleted and await find_abandoned_deletion(store, id)
    return None if is_abandoned else info


def check_log_exists(info: ConversationInfo, created_at: float | None) -> None:
    """Raise `ConversationDeletedError` unless `created_at` is None or that of the log of `info`."""
    if created_at is not None and not is_same_log(info, created_at):
        raise build_deleted_error(info.id)


def is_same_log(info: ConversationInfo, created_at: float | None) -> bool:
    """Whether `info` describes the log that was created at `created_at`. Ids can be reused."""
    return info.seq > 0 and info.created_at == created_at


def build_deleted_error(id: str) -> ConversationDeletedError:
    return ConversationDeletedError(
        f"The conversation {id!r} was deleted. To start a new one with this id, call "
        "agent.conversation(id).send(...) after delete() has returned."
    )
