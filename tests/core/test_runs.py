"""Sending, streaming and resuming runs; imports, deps, settings and errors."""

import asyncio
import contextvars
import gc
import threading
import uuid
import weakref
from contextlib import asynccontextmanager

import pytest

from tests.support import (
    assert_valid_request,
    create_root,
    create_scripted_chat,
    get_tool_results,
    get_transcript,
)
from tests.waiting import simulate_latency, wait_until, yield_to_event_loop
from viewfinder import (
    Agent,
    Image,
    Model,
    ModelError,
    RenderError,
    RunError,
    System,
    ToolContext,
    Usage,
    UsageError,
    component,
    on_run_end,
    tool,
    use_conversation,
    use_deps,
    use_ref,
    use_state,
    use_tick,
)
from viewfinder.stores import MemoryStore
from viewfinder.testing import Say, ScriptedModel, call


async def send_ping() -> str:
    return "pong"


async def test_a_run_can_be_iterated_and_awaited(store):
    first = Say("Checking.", calls=[call("send_ping")], usage=Usage(10, 2))
    second = Say(["It ", "works."], usage=Usage(20, 3))
    chat, model = create_scripted_chat(
        None, first, second, tools=[send_ping], instructions="Be brief.", store=store
    )
    run = chat.send("Ping?")
    events = [event async for event in run]
    result = await run
    deltas = [event.text for event in events if event.type == "text_delta"]
    assert deltas == ["Checking.", "It ", "works."]
    assert events[-1].type == "run_finished"
    assert [event async for event in run] == events
    assert (result.status, result.text, result.usage) == ("done", "It works.", Usage(30, 5))
    assert model.requests[0].system == "Be brief."
    assert await get_transcript(chat) == [
        ("user", "Ping?"),
        ("assistant", "Checking."),
        ("tool", "pong"),
        ("assistant", "It works."),
    ]
    log = await chat.log()
    assert [event.seq for event in log] == list(range(1, len(log) + 1))


async def test_a_conversation_continues_in_another_agent(store):
    await Agent(model=ScriptedModel("One."), store=store).conversation("a").send("First")
    model = ScriptedModel("Two.")
    await Agent(model=model, store=store).task("Second", conversation="a")
    assert [message.text for message in model.requests[0].messages] == ["First", "One.", "Second"]


async def test_a_failed_model_call_loses_no_input(store):
    interrupted_reply = Say(["Half an ans"], error=ModelError("cut", kind="stream"))
    chat, model = create_scripted_chat(None, interrupted_reply, "Whole.", store=store)
    with pytest.raises(ModelError, match="cut"):
        await chat.send("Question")
    assert await get_transcript(chat) == [("user", "Question")]
    assert (await chat.resume()).text == "Whole."
    assert (await chat.resume()).text == "Whole."
    assert len(model.requests) == 2
    assert [run.status for run in await chat.runs()] == ["failed", "done"]


async def test_iterating_a_failed_run_raises():
    chat, _ = create_scripted_chat(None, ModelError("down"))
    with pytest.raises(ModelError):
        async for _ in chat.send("Hi"):
            pass


async def test_the_tick_limit_applies_to_each_run_separately():
    chat, model = create_scripted_chat(
        None, *[call("send_ping")] * 5, tools=[send_ping], max_ticks=2
    )
    for _ in range(2):
        result = await chat.send("Go.")
        assert (result.status, result.reason, result.ticks) == ("stopped", "max_ticks", 2)
    with pytest.raises(RunError, match="Raise max_ticks"):
        await chat.agent.task("Go.", max_ticks=1)
    model.assert_done()


@pytest.mark.parametrize("stop", ["length", "refusal"])
async def test_a_truncated_or_refused_reply_executes_no_tool_call(stop):
    chat, model = create_scripted_chat(
        None, Say("I will", calls=[call("send_ping")], stop=stop), "OK.", tools=[send_ping]
    )
    result = await chat.send("Go.")
    assert (result.status, result.reason, result.text) == ("stopped", stop, "I will")
    await chat.send("Again.")
    assert await get_tool_results(chat) == []
    assert_valid_request(model.requests[1])


async def test_concurrent_sends_never_interleave(store):
    second_accepted = asyncio.Event()

    async def call_tool_once_second_is_queued(request):
        await second_accepted.wait()
        return call("send_ping")

    model = ScriptedModel(call_tool_once_second_is_queued, "For a.", call("send_ping"), "For b.")
    chat = Agent(model=model, tools=[send_ping], store=store).conversation("c")
    other = Agent(model=model, tools=[send_ping], store=store).conversation("c")
    first = chat.send("a")
    await first.accepted()
    second = other.send("b")
    await second.accepted()
    second_accepted.set()
    assert [event.type async for event in second].count("replied") == 2
    assert [(await first).text, (await second).text] == ["For a.", "For b."]
    roles = [role for role, _ in await get_transcript(chat)]
    assert roles == ["user", "assistant", "tool", "assistant"] * 2


async def test_a_duplicate_input_id_is_processed_once(store):
    chat, _ = create_scripted_chat(None, "Once.", store=store)
    runs = [chat.send("Hi", id="m1") for _ in range(3)]
    assert [(await run).text for run in runs] == ["Once."] * 3
    assert (await chat.send("Hi", id="m1")).text == "Once."
    assert len(await chat.messages()) == 2


async def test_a_run_completes_only_after_its_last_event_is_stored():
    class SlowStore(MemoryStore):
        async def append(self, info, events):
            await simulate_latency(0.01)
            await super().append(info, events)

    chat, _ = create_scripted_chat(None, "Done.", store=SlowStore())
    async for _ in chat.send("Hi"):
        pass
    assert (await chat.agent.store.read(chat.id))[-1].type == "run_finished"


async def test_a_run_continues_after_its_reader_stops():
    chat, release = create_chat_that_blocks_after_hello(store=None)
    async for event in chat.send("Hi"):
        if event.type == "text_delta":
            break
    release.set()
    assert (await chat.wait_for_idle()).status == "idle"
    assert (await get_transcript(chat))[-1] == ("assistant", "Hello!")


async def test_a_late_reader_receives_the_log_and_then_the_partial_text(store):
    chat, release = create_chat_that_blocks_after_hello(store)
    run = chat.send("Hi")
    await wait_until(lambda: has_partial_text(chat, "Hello"))
    seqs = []
    texts = []
    async for event in chat.events(after=1):
        release.set()
        if event.type == "text_delta":
            texts.append(event.text)
        if event.seq:
            seqs.append(event.seq)
        if event.type == "run_finished":
            break
    await run
    assert texts == ["Hello", "!"]
    assert seqs == list(range(2, (await chat.info()).seq + 1))


async def test_a_duplicate_input_id_streams_the_partial_text_and_then_the_remainder(store):
    chat, release = create_chat_that_blocks_after_hello(store)
    chat.send("Hi", id="m1")
    await wait_until(lambda: has_partial_text(chat, "Hello"))
    duplicate = chat.send("Hi", id="m1")
    queued = chat.send("Next")
    await duplicate.accepted()
    await queued.accepted()
    release.set()
    texts = [event.text async for event in duplicate if event.type == "text_delta"]
    assert texts == ["Hello", "!"]
    texts = [event.text async for event in queued if event.type == "text_delta"]
    assert texts == ["Hel", "lo", "!"]


def create_chat_that_blocks_after_hello(store):
    release = asyncio.Event()

    async def stream_reply(request):
        yield "Hel"
        yield "lo"
        await release.wait()
        yield "!"

    return Agent(model=stream_reply, store=store).conversation(), release


async def has_partial_text(chat, text):
    return (await chat.snapshot()).text == text


async def test_subscribers_receive_events_and_their_errors_do_not_fail_a_run():
    chat, _ = create_scripted_chat(None, "One.", "Two.")
    received = []
    chat.agent.subscribe(lambda id, event: 1 / 0)
    unsubscribe = chat.agent.subscribe(lambda id, event: received.append((id, event.type)))
    await chat.send("Hi")
    unsubscribe()
    await chat.send("Again")
    assert {id for id, _ in received} == {chat.id}
    assert [event_type for _, event_type in received].count("text_delta") == 1


async def test_messages_are_imported_and_exported(store):
    function = {"name": "send_ping", "arguments": '{"a":1}'}
    image_part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "Look"}, image_part]},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "c", "type": "function", "function": function}],
        },
        {"role": "tool", "content": "pong", "tool_call_id": "c"},
        {"role": "assistant", "content": "Seen."},
    ]
    chat, model = create_scripted_chat(None, "OK.", store=store)
    await chat.import_messages(history)
    assert await Agent(store=store).conversation(chat.id).export_messages() == history
    await chat.send("Next")
    assert model.requests[0].messages[0].media == [Image(b"png", "image/png")]


async def test_an_import_with_unpaired_tool_messages_gives_a_valid_request():
    chat, model = create_scripted_chat(None, "OK.")
    unanswered_call = {"id": "lost", "function": {"name": "send_ping", "arguments": ""}}
    await chat.import_messages(
        [
            {"role": "tool", "content": "orphan", "tool_call_id": "x"},
            {"role": "assistant", "content": None, "tool_calls": [unanswered_call]},
        ]
    )
    await chat.send("Hi")
    assert_valid_request(model.requests[0])


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        ({"role": "system", "content": "x"}, "instructions="),
        ({"content": "x"}, "'role'"),
        (
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]},
            "URL",
        ),
    ],
)
async def test_an_invalid_imported_message_is_rejected(message, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        await Agent().conversation().import_messages([message])


async def test_deps_are_open_for_the_run_and_never_logged():
    lifecycle = []

    @asynccontextmanager
    async def open_database(info):
        lifecycle.append(f"open for {info.owner} in {info.props['tenant']}")
        yield {"password": "hunter2"}
        lifecycle.append("close")

    def DepsReader():
        lifecycle.append(f"render {len(use_deps())}")

        def get_password_length(context: ToolContext) -> int:
            return len(context.deps["password"])

        return get_password_length

    agent = Agent(
        create_root(DepsReader),
        model=ScriptedModel(call("get_password_length"), "OK."),
        deps=open_database,
    )
    chat = agent.conversation(owner="ada", props={"tenant": "acme"})
    await chat.send("Go.")
    assert lifecycle == ["open for ada in acme", "render 1", "render 1", "close"]
    assert await get_tool_results(chat) == ["7"]
    assert "hunter2" not in repr(await chat.log())


async def test_call_settings_override_the_tree_which_overrides_the_agent():
    agent_model = ScriptedModel("agent")
    tree_model = ScriptedModel("tree")
    call_model = ScriptedModel("call")

    def ModelSelector():
        return use_state("hard", False).value and Model(tree_model, temperature=0.5)

    agent = Agent(
        create_root(ModelSelector),
        model=agent_model,
        temperature=1,
        seed=7,
        headers={"a": "secret"},
    )
    chat = agent.conversation()
    assert (await chat.send("1")).text == "agent"
    await chat.set_state("hard", True)
    assert (await chat.send("2")).text == "tree"
    result = await chat.send("3", model=call_model, temperature=0, headers={"b": "secret"})
    assert result.text == "call"
    models = (agent_model, tree_model, call_model)
    assert [model.requests[0].settings["temperature"] for model in models] == [1, 0.5, 0]
    assert call_model.requests[0].settings["seed"] == 7
    assert call_model.requests[0].settings["headers"] == {"a": "secret", "b": "secret"}
    assert "secret" not in repr(await chat.log())
    with pytest.raises(UsageError, match="Unknown option 'temprature'"):
        chat.send("4", temprature=0)


async def test_a_forced_tool_choice_applies_only_to_the_first_tick():
    chat, model = create_scripted_chat(None, call("send_ping"), "OK.", tools=[send_ping])
    await chat.send("Go.", tool_choice="required")
    choices = [request.settings.get("tool_choice") for request in model.requests]
    assert choices == ["required", None]


async def test_a_task_without_a_conversation_retains_no_memory():
    class Marker:
        pass

    references = []

    def RefOwner():
        references.append(weakref.ref(use_ref("marker", Marker()).value))

    agent = Agent(create_root(RefOwner), model=lambda request: "OK.")
    assert await agent.task("Hi") == "OK."
    assert await agent.conversations() == []
    await yield_to_event_loop()
    gc.collect()
    assert references[0]() is None


def test_task_sync_works_with_and_without_a_running_loop(store):
    agent = Agent(model=lambda request: f"{len(request.messages)}", store=store)

    async def run_inside_event_loop():
        return agent.task_sync("b", conversation="c"), await agent.task("c", conversation="c")

    assert agent.task_sync("a", conversation="c") == "1"
    assert asyncio.run(run_inside_event_loop()) == ("3", "5")
    assert asyncio.run(agent.task("d", conversation="c")) == "7"


async def test_closing_an_agent_does_not_affect_others_on_its_store(store):
    closed_agent = Agent(model=ScriptedModel("OK."), store=store)
    chat, release = create_chat_that_blocks_after_hello(store)
    run = chat.send("Hi")
    await run.accepted()
    await closed_agent.aclose()
    release.set()
    assert (await run).text == "Hello!"
    assert await closed_agent.task("Hi") == "OK."


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Agent(name=" "), "cannot be empty"),
        (lambda: Agent(lambda: "x"), "@component"),
        (lambda: Agent(instruction="x"), "Unknown option 'instruction'"),
        (lambda: Agent().task_sync("Hi"), "has no model"),
        (lambda: Agent().conversation(""), "printable text"),
    ],
)
def test_an_invalid_agent_argument_raises_an_error_that_names_the_fix(invalid_call, message):
    with pytest.raises(UsageError, match=message):
        invalid_call()


async def test_numeric_ids_become_strings_and_invalid_values_are_rejected(store):
    guarded_tool = tool(lambda: "OK", name="act", requires_approval=True)
    agent = Agent(model=ScriptedModel(call("act"), "Done."), tools=[guarded_tool], store=store)
    chat = agent.conversation(7, owner=42)
    (wait,) = (await chat.send("Go.", id=uuid.uuid4())).pending
    await chat.record("seen", id=1)
    await chat.answer(wait.id, approve=True, by=42)
    assert (await Agent(store=store).conversation("7").info()).owner == "42"
    for invalid_call in (lambda: agent.conversation(props=[1]), lambda: chat.send("Hi", id=1.5)):
        with pytest.raises(UsageError):
            invalid_call()


async def test_named_agents_never_share_a_conversation(store):
    await Agent(name="hr", model=ScriptedModel("OK."), store=store).task("Pay?", conversation="u1")
    with pytest.raises(UsageError, match="belongs to the agent 'hr'"):
        await Agent(name="public", store=store).task("Hi", conversation="u1")


async def test_the_log_omits_user_exception_text_and_sensitive_props():
    @component
    def Database(dsn, label):
        return System(label) if use_tick().number == 1 else int(dsn)

    chat, _ = create_scripted_chat(
        create_root(lambda: [Database("hunter2", "Orders"), send_ping]), call("send_ping")
    )
    with pytest.raises(RenderError, match="hunter2"):
        await chat.send("Go.")
    log = repr(await chat.log())
    assert "hunter2" not in log
    assert "{'dsn': '<str>', 'label': 'Orders'}" in log


async def test_each_run_has_its_senders_context_variables():
    user = contextvars.ContextVar("user")
    chat, _ = create_scripted_chat(
        None, *[call("get_user"), "OK."] * 2, tools=[tool(lambda: user.get(), name="get_user")]
    )
    runs = []
    for name in ("ada", "bo"):
        user.set(name)
        runs.append(chat.send("Who?"))
    await asyncio.gather(*runs)
    assert await get_tool_results(chat) == ["ada", "bo"]


async def test_resume_continues_a_truncated_reply():
    chat, model = create_scripted_chat(None, Say("One, two", stop="length"), "three.")
    await chat.send("Count.")
    assert (await chat.resume()).text == "three."
    assert_valid_request(model.requests[1])


async def test_a_run_cannot_wait_for_itself():
    def ReentrantCompaction():
        chat = use_conversation()
        on_run_end(lambda result: chat.compact())

    chat, _ = create_scripted_chat(create_root(ReentrantCompaction), "OK.")
    with pytest.raises(UsageError, match="cannot wait for its own conversation"):
        await chat.send("Go.")


async def test_awaiting_a_cancelled_future_fails_the_run():
    async def CancelledRender():
        future = asyncio.Future()
        future.cancel()
        await future

    chat, _ = create_scripted_chat(create_root(CancelledRender))
    with pytest.raises(UsageError, match="had been cancelled"):
        await chat.send("Go.")


async def test_runs_work_on_a_loop_with_eager_tasks(store):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    tools = [tool(send_ping, concurrent=True)]
    chat, _ = create_scripted_chat(
        None, [call("send_ping")] * 2, "One.", "Two.", tools=tools, store=store
    )
    runs = [chat.send(text) for text in ("First", "Second")]
    assert [(await run).text for run in runs] == ["One.", "Two."]


async def test_iteration_of_a_typed_run_continues_after_a_read_timeout():
    release = asyncio.Event()

    async def stream_reply(request):
        await release.wait()
        yield '{"value": [1]}'

    run = Agent(model=stream_reply).conversation().send("Go.", schema=list[int])
    events = aiter(run)
    while (await anext(events)).type != "tick_started":
        pass
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(events), 0.01)
    release.set()
    remaining_types = [event.type async for event in events]
    assert remaining_types[:2] == ["text_delta", "partial_output"]
    assert remaining_types[-1] == "run_finished"


async def test_a_custom_store_error_is_not_recorded_as_a_tool_error():
    class LostAcknowledgementStore(MemoryStore):
        async def append(self, info, events):
            await super().append(info, events)
            if events[-1].type == "tool_finished":
                raise OSError("The acknowledgement was lost.")

    chat, _ = create_scripted_chat(
        None, call("send_ping"), "Done.", tools=[send_ping], store=LostAcknowledgementStore()
    )
    with pytest.raises(OSError, match="acknowledgement"):
        await chat.send("Ping?")
    assert (await chat.resume()).text == "Done."
    assert await get_tool_results(chat) == ["pong"]


async def test_progress_from_a_thread_precedes_the_result_of_a_tool_that_never_yields():
    async def export_rows(context: ToolContext) -> str:
        thread = threading.Thread(target=context.progress, args=["Half-way."])
        thread.start()
        thread.join()
        return "Exported."

    chat, _ = create_scripted_chat(None, call("export_rows"), "Done.", tools=[export_rows])
    types = [event.type async for event in chat.send("Go.") if event.type.startswith("tool_")]
    assert types == ["tool_started", "tool_progress", "tool_finished"]
