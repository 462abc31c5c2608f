"""Waits for background sub-agents, which would otherwise stop when the process exits."""

import asyncio
import copy
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from viewfinder import Conversation, ConversationInfo, Pending, RunResult, ViewfinderError
from viewfinder.events import AnyEvent


async def list_background_descendants(conversation: Conversation) -> list[ConversationInfo]:
    """Return the background sub-agents of `conversation`, at any depth."""
    descendants = []
    for child in await conversation.children():
        if child.parent and child.parent.background:
            descendants.append(child)
        descendants += await list_background_descendants(conversation.agent.conversation(child.id))
    return descendants


async def is_background_wait(conversation: Conversation, wait: Pending) -> bool:
    """Return whether a background sub-agent of `conversation` opened `wait`."""
    if not wait.child:
        return False
    descendants = await list_background_descendants(conversation)
    return any(descendant.id == wait.child for descendant in descendants)


async def stream_until_idle(
    conversation: Conversation, after_seq: int, on_event: Callable[[AnyEvent], None]
) -> int:
    """Stream events until neither `conversation` nor a background sub-agent is running.

    On cancellation, or if `on_event` raises `OSError`, the conversation is aborted.

    Args:
        conversation: The top-level conversation.
        after_seq: Events up to and including this sequence number are skipped.
        on_event: Called with each event.

    Returns:
        The sequence number of the last logged event that was streamed.
    """
    last_seq = after_seq

    async def forward_events() -> None:
        nonlocal last_seq
        async with aclosing(conversation.events(after_seq)) as events:
            async for event in events:
                last_seq = event.seq or last_seq
                on_event(event)

    tasks = [
        asyncio.create_task(forward_events()),
        asyncio.create_task(_wait_until_all_idle(conversation)),
    ]
    try:
        finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in finished_tasks:
            task.result()
    except asyncio.CancelledError, OSError:
        await conversation.abort()
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    # The stream may have been cancelled before it delivered the last events.
    for event in await conversation.log(last_seq):
        on_event(event)
        last_seq = event.seq
    return last_seq


async def _wait_until_all_idle(conversation: Conversation) -> None:
    """Wait until two consecutive snapshots of `conversation` and its descendants are equal.

    A sub-agent's report starts a run in its parent, which may spawn more sub-agents.
    """
    previous_snapshot = None
    while True:
        info = await conversation.wait_for_idle()
        descendants = await list_background_descendants(conversation)
        snapshot = [info, *descendants]
        if snapshot == previous_snapshot:
            return
        for descendant in descendants:
            if descendant.status == "running":
                await conversation.agent.conversation(descendant.id).wait_for_idle()
        previous_snapshot = snapshot


async def get_last_result(conversation: Conversation) -> RunResult[Any]:
    """Return the result of the last run of `conversation`, with the open waits of sub-agents.

    Raises:
        ViewfinderError: The last run failed.
    """
    results = await conversation.runs()
    result = results[-1]
    if result.status == "failed":
        failures = [
            event.failure
            for event in await conversation.log()
            if event.type == "run_finished" and event.failure
        ]
        raise ViewfinderError(failures[-1].message)
    pending = tuple(await conversation.pending())
    if any(not wait.detached for wait in pending):
        return copy.replace(result, status="waiting", reason="waiting", pending=pending)
    return result
