"""The cache of loaded conversations is bounded in bytes, whatever makes a conversation large."""

import gc
import tracemalloc

import pytest

from viewfinder import Agent, Message, Reasoning, ToolCall
from viewfinder.runtime import sessions

VALUE_BYTES = 2**19
CACHE_BYTES = 4 * VALUE_BYTES
CONVERSATION_COUNT = 30


def import_part(chat, part):
    return chat.import_messages([Message("assistant", (part,))])


WRITES = {
    "state": lambda chat, text: chat.set_state("draft", text),
    "record": lambda chat, text: chat.record("note", text),
    "queued_input": lambda chat, text: chat.follow_up(text),
    "reasoning": lambda chat, text: import_part(chat, Reasoning(text)),
    "arguments": lambda chat, text: import_part(chat, ToolCall("1", "save", {"text": text})),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_large_conversations_are_evicted(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "_MAX_CACHE_BYTES", CACHE_BYTES)
    async with Agent(model=lambda request: "ok", store=tmp_path / "store.db") as agent:
        tracemalloc.start()
        try:
            for _ in range(CONVERSATION_COUNT):
                await write(agent.conversation(), "x" * VALUE_BYTES)
            gc.collect()
            retained_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert retained_bytes < 3 * CACHE_BYTES
