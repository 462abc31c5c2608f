"""The transcript cache loads only new events, and is never stale."""

import asyncio

from tests.gateway.serving import (
    list_messages,
)
from viewfinder import Agent


def build_history(text):
    return [{"role": "user", "content": text}]


async def test_repeated_reads_load_only_new_events(start_gateway, model, monkeypatch):
    model.add(*["Fine."] * 12)
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    for index in range(10):
        cursor = (await ana.send_and_wait(chat_path, f"Message {index}"))["cursor"]
    read_cursors = []
    read_log = ana.agent.store.read

    async def record_read(conversation_id, after=0):
        read_cursors.append(after)
        return await read_log(conversation_id, after)

    monkeypatch.setattr(ana.agent.store, "read", record_read)
    await ana.send_and_wait(chat_path, "More", id="last")
    await ana.request_json("POST", f"{chat_path}/feedback", {"rating": "positive"})
    assert await ana.request_json("POST", f"{chat_path}/abort", {"message": "last"}) == {
        "aborted": False
    }
    views = await asyncio.gather(*(ana.request_json("GET", chat_path) for _ in range(5)))
    assert min(read_cursors) >= cursor - 1
    uncached_view = await (await start_gateway()).request_json("GET", chat_path)
    assert views == [uncached_view] * 5
    assert len(views[0]["messages"]) == 22
    assert views[0]["messages"][-1]["rating"] == "positive"


async def test_changes_by_another_process_are_visible_immediately(start_gateway, tmp_path):
    ana = await start_gateway()
    async with Agent(store=tmp_path / "chats.db") as other_agent:
        chat = other_agent.conversation("c", owner="ana")
        await chat.import_messages(build_history("Secret"))
        await ana.request_json("GET", "/conversations/c")
        await chat.import_messages(build_history("More"))
        assert len((await ana.request_json("GET", "/conversations/c"))["messages"]) == 2
        await chat.delete()
        await other_agent.conversation("c", owner="bob").import_messages(build_history("Hello"))
    assert (await ana.get("/conversations/c")).status_code == 404
    assert list_messages(
        await ana.create_client("bob").request_json("GET", "/conversations/c")
    ) == [("user", "Hello")]
