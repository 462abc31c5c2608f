"""Copying one store into another."""

import asyncio
import itertools
from dataclasses import dataclass

from viewfinder.records.errors import StoreError
from viewfinder.records.info import ConversationInfo
from viewfinder.stores.base import Store, check_store_exists, scan_conversations
from viewfinder.stores.queries import Query

_MAX_CONCURRENT_COPIES = 32


@dataclass
class Copied:
    """The totals of a `copy_store` call.

    Attributes:
        conversations: The number of conversations that were created or extended.
        events: The number of events that were appended.
        skipped: The number of conversations that were already complete in the target.
    """

    conversations: int = 0
    events: int = 0
    skipped: int = 0


async def copy_store(source: Store, target: Store) -> Copied:
    """Copy every conversation, with its files and sub-agents, from `source` to `target`.

    A repeated call appends only the missing events. Nothing is overwritten.

    Returns:
        The numbers of conversations and events that were copied.

    Raises:
        StoreError: The file of `source` does not exist, or `target` has a different log under
            the same id.
    """
    check_store_exists(source)
    totals = Copied()

    async def copy_children(parent_id: str | None) -> None:
        infos = [info async for info in scan_conversations(source, Query(parent=parent_id))]
        for batch in itertools.batched(infos, _MAX_CONCURRENT_COPIES, strict=False):
            errors = await asyncio.gather(*map(copy_conversation, batch), return_exceptions=True)
            for error in errors:
                if error:
                    raise error

    async def copy_conversation(info: ConversationInfo) -> None:
        # Children come first, because a worker may resume the parent as soon as it is copied.
        await copy_children(info.id)
        event_count = await _copy_missing_events(source, target, info)
        if event_count:
            totals.conversations += 1
            totals.events += event_count
        else:
            totals.skipped += 1

    await copy_children(None)
    return totals


async def _copy_missing_events(source: Store, target: Store, info: ConversationInfo) -> int:
    """Append the events of the conversation `info` that `target` lacks, and return their count."""
    target_info = await target.info(info.id) or ConversationInfo(info.id)
    if target_info == info:
        return 0
    last_common_seq = min(target_info.seq, info.seq)
    if last_common_seq:
        source_tail = await source.read(info.id, last_common_seq - 1)
        target_tail = await target.read(info.id, last_common_seq - 1)
        if target_info.created_at != info.created_at or source_tail[:1] != target_tail[:1]:
            raise StoreError(
                f"{target!r} has a different conversation with the id {info.id!r}. Delete one of "
                "the two, then copy again."
            )
    missing_events = await source.read(info.id, target_info.seq)
    if missing_events:
        await target.append(target_info.after(missing_events), missing_events)
    return len(missing_events)
