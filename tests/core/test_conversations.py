"""Listing, forking, deleting and replaying conversations; records and middleware."""

import copy

import pytest

from tests.support import (
    assert_valid_request,
    create_root,
    create_scripted_chat,
    get_tool_results,
    get_transcript,
)
from tests.waiting import wait_forever, wait_until
from viewfinder import (
    Agent,
    Image,
    Middleware,
    Replay,
    Section,
    System,
    UsageError,
    tool,
    use_records,
    use_state,
    use_tick,
)
from viewfinder.testing import ScriptedModel, call


def Counter():
    count = use_state("count", 0)
    return [
        Section(count.value, id="count"),
        tool(lambda: count.update(lambda value: value + 1), name="increment"),
    ]


async def test_conversations_are_listed_by_page_and_owner(store):
    agent = Agent(model=lambda request: "OK.", store=store)
    for index, owner in enumerate("ababa"):
        await agent.conversation(f"c{index}", owner=owner).send(f"Question   {index}\n" * 20)
    await agent.conversation("c0").rename("Renamed")
    first_page = await agent.conversations(limit=3)
    second_page = await agent.conversations(before=first_page[-1])
    assert [info.id for info in first_page + second_page] == ["c0", "c4", "c3", "c2", "c1"]
    assert first_page[0].title == "Renamed"
    assert first_page[1].title.startswith("Question 4 Question 4")
    assert len(first_page[1].title) == 60
    assert [info.id for info in await agent.conversations(owner="b")] == ["c3", "c1"]
    assert await Agent(name="other", store=store).conversations() == []


@pytest.mark.parametrize(
    ("tick", "count", "message_count"), [(0, 0, 1), (1, 1, 3), (2, 2, 5), (3, 2, 6)]
)
async def test_a_fork_has_the_history_and_state_of_its_tick(store, tick, count, message_count):
    chat, model = create_scripted_chat(
        create_root(Counter), call("increment"), call("increment"), "Two.", "Forked.", store=store
    )
    await chat.send("Count.")
    original_log = await chat.log()
    fork = await chat.fork(tick=tick)
    assert (await fork.info()).status == "idle"
    assert (await fork.snapshot()).state.get("count", 0) == count
    assert await get_transcript(fork) == (await get_transcript(chat))[:message_count]
    assert (await fork.send("And?")).text == "Forked."
    assert_valid_request(model.requests[-1])
    assert await chat.log() == original_log


async def test_a_fork_at_any_event_accepts_a_new_message(store):
    guarded_tool = tool(lambda: "OK", name="act", requires_approval=True)
    chat, model = create_scripted_chat(None, [call("act")] * 2, tools=[guarded_tool], store=store)
    await chat.send(["Look.", Image(b"png", "image/png")])
    for seq in range(1, (await chat.info()).seq + 1):
        fork = await chat.fork(seq=seq)
        model.add("OK.")
        assert (await fork.send("Next.")).status == "done"
        assert_valid_request(model.requests[-1])
        assert await fork.pending() == []
    assert len(await chat.pending()) == 2
    with pytest.raises(UsageError, match="exists already"):
        await chat.fork(fork.id)


async def test_deleting_a_conversation_removes_it_for_every_agent(store):
    model = ScriptedModel("One.", lambda request: wait_forever(), "Fresh.")
    chat = Agent(model=model, store=store).conversation("c")
    other = Agent(model=model, store=store).conversation("c")
    await chat.send("Secret.")
    await chat.send("Again.").accepted()
    await wait_until(lambda: len(model.requests) == 2)
    await other.delete()
    assert await store.read("c") == []
    await chat.send("Hello.")
    assert [message.text for message in model.requests[-1].messages] == ["Hello."]


async def test_a_record_id_is_logged_once_and_components_read_the_record(store):
    root = create_root(lambda: Section([record.data for record in use_records("tag")], id="tags"))
    chat, _ = create_scripted_chat(root, store=store)
    assert [await chat.record("tag", "vip", id="t1") for _ in range(2)] == [True, False]
    assert "vip" in (await chat.preview("Hi")).request.text
    assert (await chat.info()).seq == 2


async def test_a_replay_rebuilds_each_request_and_names_the_source_of_a_cache_break(store):
    def Clock():
        return [System(f"Tick {use_tick().number}"), Counter()]

    chat, model = create_scripted_chat(
        create_root(Clock), call("increment"), call("increment"), "Done.", store=store
    )
    await chat.send("Count.")
    replay = Replay(chat.id)
    views = [replay.view() for event in replay.play(await chat.log()) if event.type == "prompted"]
    assert [view.request for view in views] == model.requests
    assert [view.cache_break and view.cache_break.source for view in views] == [
        None,
        *["Root > Clock"] * 2,
    ]
    assert [view.state for view in views] == [{}, {"count": 1}, {"count": 2}]
    assert views[0].tree[1].file == __file__


async def test_middleware_wraps_runs_frames_requests_and_tools_outermost_first():
    completion_order = []

    class TaggingMiddleware(Middleware):
        def __init__(self, name):
            self.name = name

        async def run(self, chat, proceed):
            result = await proceed(chat)
            completion_order.append(f"{self.name} {result.status}")
            return result

        async def frame(self, frame, conversation):
            frame.tools.pop("hidden", None)

        async def request(self, call, proceed):
            request = copy.replace(call.request, system=call.request.system + self.name)
            return await proceed(copy.replace(call, request=request))

        async def tool(self, call, proceed):
            call.arguments["text"] += self.name
            return f"{self.name}({await proceed(call)})"

    def echo_text(text: str) -> str:
        return text

    tools = [echo_text, tool(lambda: 1, name="hidden")]
    middleware = [TaggingMiddleware("a"), TaggingMiddleware("b")]
    chat, model = create_scripted_chat(
        None, call("echo_text", text="x"), "OK.", tools=tools, middleware=middleware
    )
    await chat.send("Go.")
    assert model.requests[0].system == "ab"
    assert [spec.name for spec in model.requests[0].tools] == ["echo_text"]
    assert await get_tool_results(chat) == ["a(b(xab))"]
    assert (await chat.messages())[1].tool_calls[0].arguments == {"text": "x"}
    assert completion_order == ["b done", "a done"]


async def test_a_render_reads_a_first_record_that_was_appended_during_it():
    async def Tags():
        await chat.record("tag", "late")
        return Section([record.data for record in use_records("tag")], id="tags")

    chat, model = create_scripted_chat(create_root(Tags), "OK.")
    await chat.send("Hi")
    assert "late" in model.requests[0].system + model.requests[0].messages[0].text
