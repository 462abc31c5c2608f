"""Rendering a tree, and its hooks."""

import asyncio
import re

import pytest

from tests.support import assert_valid_request, create_root, create_scripted_chat, get_transcript
from tests.waiting import wait_forever, yield_to_event_loop
from viewfinder import (
    XML,
    Agent,
    Assistant,
    Context,
    Event,
    Image,
    ModelError,
    RenderError,
    Section,
    StateChange,
    System,
    SystemEvent,
    Timeline,
    ToolCall,
    ToolResult,
    User,
    component,
    on_frame,
    on_mount,
    on_run_end,
    on_tick_end,
    on_tick_start,
    on_unmount,
    tool,
    use_context,
    use_context_info,
    use_continuation,
    use_data,
    use_effect,
    use_format,
    use_history,
    use_invalidate,
    use_memo,
    use_ref,
    use_state,
    use_tick,
)
from viewfinder.testing import HookHarness, Say, ScriptedModel, call, render

ping = tool(lambda: "pong", name="ping")


async def test_system_text_comes_first_and_nothing_rendered_is_dropped():
    def Page():
        return [
            Section("Open orders: 2", id="orders", title="Orders"),
            None,
            False,
            "Loose text.",
            (User(f"Example {n}") for n in [1]),
            Assistant(calls=[ToolCall("c", "ping")]),
            ToolResult("pong", call_id="c"),
            Assistant("Answer 1"),
            System("Be brief.", Section("Never guess.", id="rules", title="Rules")),
            Section("More.", id="orders"),
        ]

    request = await render(create_root(Page), "Hi")
    assert request.system == "Loose text.\n\nBe brief.\n\n## Rules\n\nNever guess."
    assert [message.text for message in request.messages] == [
        '<context id="orders" title="Orders">\nOpen orders: 2\nMore.\n</context>',
        *["Example 1", "", "pong", "Answer 1", "Hi"],
    ]
    assert_valid_request(request)


async def test_async_siblings_run_concurrently_and_keep_their_order():
    both_started = asyncio.Barrier(2)
    second_finished = asyncio.Event()

    @component
    async def Loader(name):
        await both_started.wait()
        if name == "a":
            await second_finished.wait()
        second_finished.set()
        return System(f"{name} {use_state(name, 0).value}")

    request = await render(create_root(lambda: [Loader("a"), Loader("b")]))
    assert request.system == "a 0\n\nb 0"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_failed_render_names_the_path_and_loses_no_input(is_async):
    is_broken = True

    def Orders():
        return {}["missing"] if is_broken else None

    async def AsyncOrders():
        return Orders()

    AsyncOrders.__name__ = "Orders"
    Child = component(AsyncOrders if is_async else Orders)
    chat, model = create_scripted_chat(create_root(lambda: Child(key=7)), "Fixed.")
    with pytest.raises(
        RenderError, match=re.escape("Root > <lambda> > Orders[7]: KeyError")
    ) as info:
        await chat.send("Hi")
    assert isinstance(info.value.__cause__, KeyError)
    is_broken = False
    await chat.resume()
    assert model.requests[0].messages[-1].text == "Hi"


async def test_a_failed_async_component_does_not_start_its_children():
    started = []

    @component
    async def Child():
        started.append("child")

    @component
    async def Failing():
        return [Child(), object()]

    @component
    async def Sibling():
        return None

    with pytest.raises(RenderError, match="Failing: A object cannot be written as JSON"):
        await render(create_root(lambda: [Failing(), Sibling()]))
    assert started == []


@component
def Item():
    return None


@component
def Recursive():
    return Recursive()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: [Item(key=1), Item(key=1)], "Two Item elements have the key '1'"),
        (lambda: Item, r"Write Item\(\)"),
        (lambda: Section(use_state("a", 1), id="a"), "Write state.value"),
        (lambda: Section(object(), id="a"), "cannot be written as JSON"),
        (lambda: System(Image(b"x", "image/png")), "inside a Section"),
        (lambda: Recursive(), "nest more than 100 deep"),
        (lambda: use_context(Context("theme")), "Nothing above provides the context 'theme'"),
        (lambda: [Section(id="a"), Section(id="a", audience="user")], "another audience"),
    ],
)
async def test_an_error_in_a_tree_names_the_component_and_the_fix(body, message):
    with pytest.raises(RenderError, match=f"^Root > <lambda>.*{message}"):
        await render(create_root(body))


async def test_a_tree_that_ignores_the_input_is_an_error_unless_it_opts_out():
    with pytest.raises(RenderError, match=r"Add Timeline\(\)"):
        await render(Item)
    Fixed = component(lambda: User("Fixed."))
    request = await render(Agent(Fixed, require_timeline=False), "Unseen.")
    assert request.text == "Fixed."


async def test_a_context_value_applies_only_to_the_providers_descendants():
    tone = Context("tone", "plain")

    @component
    async def ToneReader():
        return System(use_context(tone))

    request = await render(
        create_root(lambda: [tone.provide("formal", ToneReader()), ToneReader()])
    )
    assert request.system == "formal\n\nplain"


async def test_a_user_section_is_in_the_snapshot_and_not_in_the_request():
    def Status():
        step = use_tick().number
        return [
            Section(f"Step {step}", id="a", audience="user"),
            Section("B", id="b", audience="all"),
        ]

    chat, model = create_scripted_chat(create_root(Status), "OK.")
    await chat.send("Hi")
    assert "Step" not in model.requests[0].text
    assert "B" in model.requests[0].text
    shown = (await chat.snapshot()).sections
    assert {id: section["text"] for id, section in shown.items()} == {"a": "Step 1", "b": "B"}


async def test_a_rendered_event_is_stored_once():
    def EventSource():
        return [ping, SystemEvent("deploy", {"v": 2}, source="ci"), Event("Same.", id="e1")]

    chat, model = create_scripted_chat(create_root(EventSource), call("ping"), "OK.", "OK.")
    await chat.send("Hi")
    await chat.add(Event("Same.", id="e1"))
    await chat.add(StateChange("order", "status", "open", "paid"))
    await chat.send("Again")
    events = [text for role, text in await get_transcript(chat) if role == "event"]
    assert events == [
        'deploy (from ci): {"v":2}',
        "Same.",
        "order.status changed from open to paid",
    ]
    assert [request.text.count("deploy") for request in model.requests] == [1, 1, 1]


async def test_lifecycle_hooks_run_in_order():
    calls = []

    @component
    def Child():
        on_mount(lambda: calls.append("mount"))
        on_unmount(lambda: calls.append("unmount"))

    def Parent():
        ticks = use_state("ticks", 0)

        @on_tick_start
        async def record_tick_start(tick):
            calls.append(f"start {tick.number}")
            ticks.set(tick.number)

        on_frame(lambda frame: calls.append(f"frame {[*frame.tools]}"))
        on_tick_end(lambda tick: calls.append(f"end {list(tick.tools)} {tick.continues}"))
        on_run_end(lambda result: calls.append(result.status))
        return [ping, Section(ticks.value, id="ticks"), use_tick().number == 1 and Child()]

    chat, model = create_scripted_chat(create_root(Parent), call("ping"), "OK.", ModelError("down"))
    await chat.send("Hi")
    assert calls == [
        *["mount", "start 1", "frame ['ping']", "end ['ping'] True"],
        *["unmount", "start 2", "frame ['ping']", "end [] False", "done"],
    ]
    assert "\n1\n" in model.requests[0].text
    with pytest.raises(ModelError):
        await chat.send("Again")
    assert calls[-1] == "failed"


async def test_effects_memos_and_refs_persist_until_their_deps_change():
    calls = []

    def use_topic():
        topic = use_state("topic", "a")

        async def subscribe_to_topic():
            opened = topic.value
            calls.append(f"open {opened}")
            yield
            calls.append(f"close {opened}")

        use_effect(subscribe_to_topic, [topic.value])
        use_memo(lambda: calls.append(f"memo {topic.value}"), [topic.value])
        renders = use_ref("renders", 0)
        renders.value += 1
        return renders.value

    async with HookHarness(use_topic) as harness:
        await harness.run()
        await harness.run()
        await harness.chat.set_state("topic", "b")
        await harness.run()
        assert harness.value == 3
    assert calls == ["memo a", "open a", "memo b", "close a", "open b", "close b"]


async def test_data_is_shared_cached_and_invalidated():
    fetches = []

    async def fetch_user():
        fetches.append(1)
        await yield_to_event_loop()
        if len(fetches) == 1:
            raise ConnectionError
        return len(fetches)

    @component
    async def Reader():
        return System(await use_data("user:1", fetch_user))

    def Page():
        invalidate = use_invalidate()
        return [
            Reader(),
            Reader(),
            ping,
            tool(lambda: invalidate(re.compile("^user:")), name="invalidate_users"),
        ]

    chat, model = create_scripted_chat(
        create_root(Page), call("ping"), call("invalidate_users"), "OK."
    )
    with pytest.raises(RenderError, match="ConnectionError"):
        await chat.send("Hi")
    await chat.resume()
    assert [request.system for request in model.requests] == ["2\n\n2", "2\n\n2", "3\n\n3"]


async def test_a_hook_can_request_another_tick():
    def Continuation():
        use_continuation(lambda tick: True if "DONE" not in tick.reply.text else None)

    chat, model = create_scripted_chat(create_root(Continuation), "Thinking.", "DONE")
    assert (await chat.send("Go.")).text == "DONE"
    assert_valid_request(model.requests[1])


async def test_a_stop_is_final():
    def Budget():
        on_tick_end(lambda tick: tick.stop("budget"))
        on_tick_end(lambda tick: tick.keep_going("More!"))
        return ping

    chat, _ = create_scripted_chat(create_root(Budget), call("ping"))
    result = await chat.send("Go.")
    assert (result.status, result.reason) == ("stopped", "budget")


@pytest.mark.parametrize(("step", "status"), [("Fine.", "done"), (call("ping"), "stopped")])
async def test_a_false_continuation_ends_the_run(step, status):
    chat, _ = create_scripted_chat(
        create_root(lambda: use_continuation(lambda tick: False) or ping), step
    )
    assert (await chat.send("Go.")).status == status


async def test_a_component_can_stop_the_run_before_the_model_is_called():
    @component
    def Capped():
        if use_context_info().usage.total_tokens > 0:
            use_tick().stop("spent")
        return Timeline()

    model = ScriptedModel(Say("OK."))
    chat = Agent(Capped, model=model).conversation()
    await chat.send("One")
    assert (await chat.send("Two")).reason == "spent"


async def test_an_abort_cancels_a_slow_render():
    loading = asyncio.Event()

    async def Slow():
        loading.set()
        await wait_forever()

    chat, _ = create_scripted_chat(create_root(Slow))
    run = chat.send("Hi")
    await loading.wait()
    await chat.abort()
    assert (await run).status == "aborted"


async def test_a_component_can_read_the_format_and_the_history():
    @component
    def HistoryReader():
        history = use_history(roles=["user"])
        return [System(f"{use_format()} {len(history.messages)}"), history.pending]

    history = [{"role": role, "content": "Old"} for role in ("user", "assistant")]
    request = await render(component(lambda: XML(HistoryReader())), "New", history=history)
    assert request.text == "xml 1\n\nNew"
