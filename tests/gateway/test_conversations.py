"""The native protocol: conversations, runs, waits and what clients see of them."""

import asyncio
import json
import logging

import pytest

from tests.gateway.fixtures import BlockingStep, create_stalled_reply, refund_order
from tests.gateway.serving import (
    join_text_deltas,
    list_messages,
)
from tests.waiting import wait_until
from viewfinder import (
    Agent,
    Event,
    ModelError,
    Section,
    Source,
    System,
    Timeline,
    ToolContext,
    UsageError,
    Wait,
    component,
    on_run_end,
    tool,
    use_conversation,
    use_info,
    use_state,
)
from viewfinder.gateway import Gateway, cite, suggest
from viewfinder.stores import MemoryStore
from viewfinder.testing import Say, ScriptedModel, call


async def test_run_with_a_tool_streams_events_and_updates_the_view(start_gateway, model):
    model.add(call("get_weather", city="Oslo"), Say(["Sun", "ny."]))
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    async with ana.open_events(chat_path) as reader:
        await ana.send_message(chat_path, "Weather?", id="m1")
        events = await reader.read_until("run_finished")
    assert [event["type"] for event in events] == [
        *("input_queued", "run_started", "input_taken", "replied", "tool_started"),
        *("tool_progress", "tool_finished", "text_delta", "text_delta", "replied", "run_finished"),
    ]
    assert join_text_deltas(events) == "Sunny."
    view = await ana.request_json("GET", chat_path)
    assert list_messages(view) == [("user", "Weather?"), ("assistant", ""), ("assistant", "Sunny.")]
    assert (view["status"], view["title"], view["agent"]) == ("idle", "Weather?", "support")
    assert view["cursor"] == reader.last_event_id
    user_message, tool_reply, _ = view["messages"]
    assert user_message["id"] == "m1"
    [activity] = tool_reply["tools"]
    assert (activity["name"], activity["status"]) == ("get_weather", "ok")
    assert activity["shared"] == {"icon": "sun"}
    assert [source["title"] for source in tool_reply["sources"]] == ["Met Office"]
    assert view["context"]["tokens"] > 0
    assert len(model.requests) == 2  # The title needs no model call.


async def test_prompts_state_results_and_reasoning_are_not_sent_to_clients(start_gateway, model):
    @component
    def Root():
        notes = use_state("notes", "SECRET state")

        @tool
        def look_up_key(key: str) -> str:
            """Look up a key."""
            notes.set("SECRET change")
            return "SECRET result"

        return [
            System("SECRET prompt"),
            Section(notes.value, id="hidden"),
            Section("Step 1 of 2", id="plan", title="Plan", audience="all"),
            look_up_key,
            Timeline(),
        ]

    model.add(
        Say(calls=[call("look_up_key", key="SECRET argument")], reasoning="SECRET thought"), "Hi."
    )
    ana = await start_gateway(Agent(Root, model=model, store=MemoryStore()))
    chat_path = await ana.create_conversation()
    local_chat = ana.get_local_conversation(chat_path)
    async with ana.open_events(chat_path) as reader:
        await local_chat.add(Event("SECRET event"))
        await local_chat.record("audit", "SECRET record")
        await local_chat.record("sources", "SECRET record of the same name")
        view = await ana.send_and_wait(chat_path, "Go")
        events = await reader.read_until("run_finished")
    assert "SECRET" not in json.dumps([view, events])
    assert view["sections"]["plan"]["title"] == "Plan"
    assert "Step 1 of 2" in view["sections"]["plan"]["text"]


async def test_share_options_expose_tools_and_reasoning(start_gateway, model):
    model.add(Say(calls=[call("get_weather", city="Oslo")], reasoning="Hm."), "Sunny.")
    ana = await start_gateway(share_tools={"get_weather"}, share_reasoning=True)
    tool_reply = (await ana.send_and_wait(await ana.create_conversation(), "Weather?"))["messages"][
        1
    ]
    assert tool_reply["reasoning"] == "Hm."
    assert tool_reply["tools"][0]["arguments"] == {"city": "Oslo"}
    assert tool_reply["tools"][0]["result"] == "RESULT: sunny in Oslo"


async def test_repeated_message_id_is_logged_once(start_gateway, model):
    model.add("Once.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    await asyncio.gather(*(ana.send_message(chat_path, "Hi", id="same") for _ in range(5)))
    await ana.wait_for_idle(chat_path)
    assert list_messages(await ana.send_and_wait(chat_path, "Hi", id="same")) == [
        ("user", "Hi"),
        ("assistant", "Once."),
    ]


async def test_message_id_cannot_collide_with_an_event_id(start_gateway, model):
    model.add("One.", "Two.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    await ana.send_and_wait(chat_path, "Hi", id="event:paid")
    await ana.get_local_conversation(chat_path).add(Event("Paid in full", id="paid"))
    await ana.send_and_wait(chat_path, "And?")
    assert "Paid in full" in [message.text for message in model.requests[-1].messages]


async def test_stream_resumes_from_any_cursor_without_gaps_or_duplicates(start_gateway, model):
    model.add(call("get_weather", city="Oslo"), "Sunny.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    last_cursor = (await ana.send_and_wait(chat_path, "Weather?"))["cursor"]
    async with ana.open_events(chat_path) as reader:
        all_events = await reader.read_until("run_finished")
    for cursor in range(last_cursor):
        async with ana.open_events(chat_path, 0, headers={"last-event-id": str(cursor)}) as reader:
            expected = [event for event in all_events if event["seq"] > cursor]
            assert await reader.read_until("run_finished") == expected
    assert (await ana.get(f"{chat_path}/events?after={last_cursor + 1}")).status_code == 400


async def test_run_survives_a_disconnect_and_abort_keeps_its_partial_text(start_gateway, model):
    model.add(create_stalled_reply("Half an"), "Fresh.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    async with ana.open_events(chat_path) as reader:
        await ana.send_message(chat_path, "Go")
        await reader.read_until("text_delta")
    view = await ana.request_json("GET", chat_path)
    assert view["status"] == "running"
    async with ana.open_events(chat_path, view["cursor"]) as reader:
        assert join_text_deltas(await reader.read_until("text_delta")) == "Half an"
        assert await ana.request_json("POST", f"{chat_path}/abort") == {"aborted": True}
        assert (await reader.read_until("run_finished"))[-1]["status"] == "aborted"
    last = (await ana.wait_for_idle(chat_path))["messages"][-1]
    assert (last["text"], last["state"]) == ("Half an", "aborted")
    assert await ana.request_json("POST", f"{chat_path}/abort") == {"aborted": False}
    assert list_messages(await ana.send_and_wait(chat_path, "Again"))[-1] == ("assistant", "Fresh.")


async def test_messages_queue_or_steer_during_a_run(start_gateway, model):
    blocking_step = BlockingStep("First.")
    model.add(blocking_step, "Steered.", "Second.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    await ana.send_message(chat_path, "One")
    await blocking_step.started.wait()
    await ana.send_message(chat_path, "Two")
    await ana.send_message(chat_path, "In French", steer=True)
    queued = (await ana.request_json("GET", chat_path))["queued"]
    assert [(message["text"], message["state"]) for message in queued] == [
        ("Two", "queued"),
        ("In French", "steering"),
    ]
    blocking_step.released.set()
    view = await ana.wait_for_idle(chat_path)
    expected_texts = ["One", "First.", "In French", "Steered.", "Two", "Second."]
    assert [text for _, text in list_messages(view)] == expected_texts
    assert view["queued"] == []


async def test_approval_exposes_its_arguments_and_accepts_one_answer(start_gateway, model):
    model.add(call("refund_order", order="A1"), "Done.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    view = await ana.send_and_wait(chat_path, "Refund")
    (wait,) = view["pending"]
    assert view["status"] == "waiting"
    assert (wait["name"], wait["arguments"]) == ("refund_order", {"order": "A1"})
    assert (await ana.request_json("GET", "/pending"))["pending"] == [wait]
    assert (await ana.post(f"{chat_path}/answers", json={"id": wait["id"]})).status_code == 400
    answer = {"id": wait["id"], "approve": True}
    responses = await asyncio.gather(
        *(ana.post(f"{chat_path}/answers", json=answer) for _ in range(2))
    )
    assert sorted(response.status_code for response in responses) == [200, 409]
    assert list_messages(await ana.wait_for_idle(chat_path))[-1] == ("assistant", "Done.")
    assert model.requests[-1].messages[-1].text == "Refunded A1."


async def test_user_with_the_role_answers_a_wait_without_read_access(start_gateway, model):
    model.add(call("cancel_debt", amount=90), "Done.")
    ana = await start_gateway()
    sam = ana.create_client("sam")
    bob = ana.create_client("bob")
    chat_path = await ana.create_conversation()
    (wait,) = (await ana.send_and_wait(chat_path, "Please"))["pending"]
    assert (wait["can_answer"], wait["arguments"], wait["data"]) == (False, None, None)
    answer = {"id": wait["id"], "approve": True}
    assert (await ana.post(f"{chat_path}/answers", json=answer)).status_code == 403
    assert (await bob.post(f"{chat_path}/answers", json=answer)).status_code == 404
    assert (
        await ana.request_json("GET", "/pending")
        == await bob.request_json("GET", "/pending")
        == {"pending": [], "next": None}
    )
    (staff_wait,) = (await sam.request_json("GET", "/pending"))["pending"]
    assert staff_wait["arguments"] == {"amount": 90}
    assert (await sam.get(chat_path)).status_code == 404
    await sam.request_json("POST", f"/conversations/{staff_wait['conversation']}/answers", answer)
    await ana.wait_for_idle(chat_path)
    log = await ana.agent.conversation(staff_wait["conversation"]).log()
    assert [event.answer.by for event in log if event.type == "wait_answered"] == ["sam"]


async def test_question_wait_accepts_a_value(start_gateway, model):
    def ask_question(note: str) -> Wait:
        """Ask the user a question."""
        return Wait(data="Which colour?")

    model.add(call("ask_question", note="private"), "Noted.")
    ana = await start_gateway(Agent(model=model, tools=[ask_question], store=MemoryStore()))
    chat_path = await ana.create_conversation()
    (wait,) = (await ana.send_and_wait(chat_path, "Go"))["pending"]
    assert (wait["kind"], wait["data"], wait["arguments"]) == ("question", "Which colour?", None)
    await ana.request_json("POST", f"{chat_path}/answers", {"id": wait["id"], "value": "blue"})
    await ana.wait_for_idle(chat_path)
    assert model.requests[-1].messages[-1].text == "blue"


async def test_failure_is_logged_redacted_and_resumable(start_gateway, model, caplog):
    model.add(ModelError("401 for key sk-SECRET", kind="auth"), "Back.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    with caplog.at_level(logging.ERROR, "viewfinder"):
        view = await ana.send_and_wait(chat_path, "Hi")
    async with ana.open_events(chat_path) as reader:
        events = await reader.read_until("run_finished")
    assert view["error"]["code"] == "model_unavailable"
    assert "SECRET" not in json.dumps([view, events])
    assert "401 for key" in caplog.text
    await ana.request_json("POST", f"{chat_path}/resume")
    view = await ana.wait_for_idle(chat_path)
    assert (list_messages(view)[-1], view["error"]) == (("assistant", "Back."), None)


async def test_run_paused_by_an_error_reports_it_and_is_resumable(start_gateway, model):
    is_unavailable = False

    def load_deps(info):
        if is_unavailable:
            raise OSError("SECRET")

    model.add(call("refund_order", order="A1"), "Done.")
    ana = await start_gateway(
        Agent(model=model, tools=[refund_order], deps=load_deps, store=MemoryStore())
    )
    chat_path = await ana.create_conversation()
    (wait,) = (await ana.send_and_wait(chat_path, "Refund"))["pending"]
    is_unavailable = True
    await ana.request_json("POST", f"{chat_path}/answers", {"id": wait["id"], "approve": True})
    view = await ana.wait_for_idle(chat_path)
    assert (view["status"], view["error"]["code"]) == ("waiting", "internal")
    is_unavailable = False
    await ana.request_json("POST", f"{chat_path}/resume")
    view = await ana.wait_for_idle(chat_path)
    assert (list_messages(view)[-1], view["error"]) == (("assistant", "Done."), None)


async def test_conversations_are_listed_paginated_renamed_and_deleted(start_gateway, tmp_path):
    agents = {key: Agent(model=ScriptedModel(), store=tmp_path / f"{key}.db") for key in "ab"}
    ana = await start_gateway(agents=agents, default="b")
    chat_paths = [await ana.create_conversation(agent=key) for key in "ababa"]
    await ana.create_client("bob").create_conversation()
    listed = []
    cursor = ""
    while cursor is not None:
        page = await ana.request_json("GET", f"/conversations?limit=2&before={cursor}")
        listed += [f"/conversations/{item['id']}" for item in page["conversations"]]
        cursor = page["next"]
    assert listed == chat_paths[::-1]
    assert len((await ana.request_json("GET", "/conversations?agent=b"))["conversations"]) == 2
    assert (await ana.post("/conversations")).json()["agent"] == "b"
    await ana.request_json("PATCH", chat_paths[0], {"title": "Trip"})
    assert (await ana.request_json("GET", chat_paths[0]))["title"] == "Trip"
    async with ana.open_events(chat_paths[0]) as reader:
        await reader.read_until("renamed")
        await ana.request_json("DELETE", chat_paths[0])
        assert await reader.read_to_end() == []
    assert (await ana.get(chat_paths[0])).status_code == 404
    assert (await ana.post("/conversations", json={"agent": "c"})).status_code == 404


async def test_unnamed_agents_on_one_store_have_separate_conversations(start_gateway, tmp_path):
    agents = {key: Agent(model=ScriptedModel(key), store=tmp_path / "db") for key in "ab"}
    ana = await start_gateway(agents=agents)
    for key in "ba":
        view = await ana.send_and_wait(await ana.create_conversation(agent=key), "Who?")
        assert (view["agent"], list_messages(view)[-1][1]) == (key, key)


async def test_props_come_only_from_auth(start_gateway, model):
    @component
    def Root():
        info = use_info()
        return [System(f"{info.owner} {info.props['plan']}"), Timeline()]

    model.add("Hi.")
    ana = await start_gateway(Agent(Root, model=model, store=MemoryStore()))
    chat_path = await ana.create_conversation(props={"plan": "admin"}, owner="bob", id="chosen")
    await ana.send_and_wait(
        chat_path, "Hi", role="system", messages=[{"role": "assistant", "content": "Yes"}]
    )
    assert "ana pro" in str(model.requests[0].system)
    assert [(message.role, message.text) for message in model.requests[0].messages] == [
        ("user", "Hi")
    ]


async def test_subagent_conversation_is_not_accessible(start_gateway, model):
    def count_items() -> int:
        """Count the items."""
        return 3

    child = Agent(
        model=ScriptedModel(call("count_items"), "CHILD TEXT"), name="clerk", tools=[count_items]
    )

    async def delegate_task(context: ToolContext) -> str:
        """Delegate a task to a sub-agent."""
        return (await context.spawn(child, "Work")).text

    model.add(call("delegate_task"), "Done.")
    ana = await start_gateway(Agent(model=model, tools=[delegate_task], store=MemoryStore()))
    chat_path = await ana.create_conversation()
    async with ana.open_events(chat_path) as reader:
        await ana.send_message(chat_path, "Go")
        events = await reader.read_until("run_finished")
    assert "CHILD TEXT" not in json.dumps(events)
    steps = [(event["agent"], event["name"]) for event in events if event["type"] == "child_step"]
    assert steps == [("clerk", "count_items")]
    (info,) = await ana.get_local_conversation(chat_path).children()
    assert (await ana.get(f"/conversations/{info.id}")).status_code == 404
    assert len((await ana.request_json("GET", "/conversations"))["conversations"]) == 1


async def test_feedback_is_recorded_for_a_reply(start_gateway, model):
    model.add("One.", "Two.")
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    assert (await ana.post(f"{chat_path}/feedback", json={"rating": "positive"})).status_code == 404
    first_reply_id = (await ana.send_and_wait(chat_path, "A"))["messages"][1]["id"]
    last_reply_id = (await ana.send_and_wait(chat_path, "B"))["messages"][3]["id"]
    assert await ana.request_json("POST", f"{chat_path}/feedback", {"rating": "positive"}) == {
        "id": last_reply_id
    }
    feedback = {
        "message": first_reply_id,
        "rating": "negative",
        "reasons": ["inaccurate"],
        "comment": "No",
    }
    await ana.request_json("POST", f"{chat_path}/feedback", feedback)
    ratings = [
        message["rating"] for message in (await ana.request_json("GET", chat_path))["messages"]
    ]
    assert ratings == [None, "negative", None, "positive"]
    records = await ana.get_local_conversation(chat_path).records("feedback")
    assert records[-1].data == {**feedback, "by": "ana"}


async def test_hooks_attach_suggestions_and_sources(start_gateway, model):
    @component
    def Root():
        chat = use_conversation()

        @on_run_end
        async def annotate_reply(result):
            await cite(chat, Source("Manual"))
            await suggest(chat, "Yes", "No")

        return Timeline()

    blocking_step = BlockingStep()
    model.add("Shall I?", blocking_step)
    ana = await start_gateway(Agent(Root, model=model, store=MemoryStore()))
    chat_path = await ana.create_conversation()
    view = await ana.send_and_wait(chat_path, "Hi")
    assert view["suggestions"] == ["Yes", "No"]
    assert view["messages"][1]["sources"] == [{"title": "Manual", "url": None, "id": None}]
    await ana.send_message(chat_path, "Yes")
    assert (await ana.request_json("GET", chat_path))["suggestions"] == []
    blocking_step.released.set()


async def test_channel_message_reaches_every_stream(start_gateway):
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    await ana.request_json("PATCH", chat_path, {"title": "Shared"})
    async with ana.open_events(chat_path) as first, ana.open_events(chat_path) as second:
        await first.read_until("renamed")
        await second.read_until("renamed")
        await ana.request_json("POST", f"{chat_path}/channels/cursor", {"data": {"x": 1}})
        expected = [{"type": "channel_message", "channel": "cursor", "data": {"x": 1}}]
        assert await first.read_until("channel_message") == expected
        assert await second.read_until("channel_message") == expected


async def test_only_tools_with_the_user_audience_are_commands(start_gateway, model):
    @tool(audience="user")
    def double_number(number: int) -> int:
        """Double a number."""
        return 2 * number

    def delete_data() -> None:
        """Delete all data."""

    ana = await start_gateway(
        Agent(model=model, tools=[double_number, delete_data], store=MemoryStore())
    )
    chat_path = await ana.create_conversation()
    commands = (await ana.request_json("GET", f"{chat_path}/commands"))["commands"]
    assert [command["name"] for command in commands] == ["double_number"]
    assert await ana.request_json(
        "POST", f"{chat_path}/commands/double_number", {"arguments": {"number": 2}}
    ) == {"result": 4}
    assert (await ana.post(f"{chat_path}/commands/double_number", json={})).status_code == 400
    assert (await ana.post(f"{chat_path}/commands/delete_data", json={})).status_code == 404


@pytest.mark.parametrize(
    "text", ["a\u2028b\x85c", "nul\x00", "\r\n\r\ndata: {}\n\n", "half \ud83d"]
)
async def test_special_characters_in_text_round_trip(start_gateway, model, text):
    model.add(lambda request: request.messages[-1].text)
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    body = b"\xef\xbb\xbf" + json.dumps({"text": text}).encode()
    assert (await ana.post(f"{chat_path}/messages", content=body)).status_code == 200
    expected_text = text.replace("\ud83d", "\ufffd")
    assert list_messages(await ana.wait_for_idle(chat_path)) == [
        ("user", expected_text),
        ("assistant", expected_text),
    ]


async def test_interrupted_run_resumes_on_startup(model, tmp_path):
    blocking_step = BlockingStep()
    model.add(blocking_step, "Resumed.")
    agent = Agent(model=model, store=tmp_path / "db")
    async with Gateway(agent, auth=None).lifespan():
        await agent.conversation("c").send("Hi").accepted()
        await blocking_step.started.wait()
    assert (await agent.store.info("c")).status == "running"
    async with Gateway(agent, auth=None).lifespan():

        async def has_replied():
            return [message.text for message in await agent.conversation("c").messages()] == [
                "Hi",
                "Resumed.",
            ]

        await wait_until(has_replied)


def test_invalid_configuration_raises_a_descriptive_error():
    agent = Agent(model=ScriptedModel())
    with pytest.raises(TypeError, match="auth"):
        Gateway({"a": agent})
    with pytest.raises(UsageError, match="StaticTokens"):
        Gateway({"a": agent}, auth="token")
    with pytest.raises(UsageError, match="not one of: a"):
        Gateway({"a": agent}, auth=None, default="b")
    with pytest.raises(UsageError, match="any site"):
        Gateway({"a": agent}, auth=None, origins=["*"])
