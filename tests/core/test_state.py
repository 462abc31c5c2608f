"""Durable state: its types, scopes, transactions and log entries."""

import asyncio
import datetime
import uuid
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from tests.support import create_root, create_scripted_chat, get_tool_results, get_transcript
from tests.waiting import yield_to_event_loop
from viewfinder import (
    Agent,
    RenderError,
    Section,
    StateError,
    ToolError,
    UsageError,
    component,
    on_tick_end,
    tool,
    use_effect,
    use_shared_state,
    use_state,
)
from viewfinder.testing import HookHarness, ScriptedModel, call, render


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)
    day: datetime.date | None = None


class Profile(BaseModel):
    tags: set[str] = set()


@dataclass(slots=True)
class Row:
    name: str
    _cost: float | None = None
    parts: list[Row] = field(default_factory=list)


@dataclass
class Order:
    count: int = Field(1, gt=0)


class Celsius(float):
    pass


async def get_state(chat):
    return (await chat.snapshot()).state


@pytest.mark.parametrize(
    ("default", "value_type", "value"),
    [
        (0, None, 3),
        (None, None, {"any": ["json"]}),
        (Cart(), None, Cart(["tea"], datetime.date(2030, 1, 2))),
        (Profile(), None, Profile(tags={"a", "b"})),
        ([], list[Cart], [Cart(["tea"])]),
        ([], list[Row], [Row("a", 0.1, [Row("b")])]),
        ({}, None, {"big": 2**70, "warm": Celsius(20.5)}),
        ({}, dict[str, int], {"hits": True}),
        ([], list[Row], [Row("a", Decimal("1.5"))]),
        ({}, dict[int, tuple[str, str]], {1: ("a", "b")}),
    ],
)
async def test_state_is_restored_with_its_type_after_a_restart(store, default, value_type, value):
    rendered_values = []

    def StateOwner():
        state = use_state("kept", default, type=value_type)
        rendered_values.append(state.value)
        return tool(lambda: state.set(value), name="keep")

    for steps in [(call("keep"), "OK."), ("OK.",)]:
        agent = Agent(create_root(StateOwner), model=ScriptedModel(*steps), store=store)
        await agent.conversation("c").send("Go.")
    assert rendered_values == [default, value, value]


async def test_state_is_scoped_by_keys_and_not_by_tree_position(store):
    @component
    def Counter(label):
        count = use_state("count", 0)
        return [Section(count.value, id=label), tool(lambda: count.set(5), name=f"set_{label}")]

    @component
    def Wrapper(*children):
        return children

    def Before():
        return [Counter("a", key="a"), Counter("b", key="b")]

    def After():
        return [Counter("b", key="b"), Wrapper(Wrapper(Counter("a", key="a")))]

    chat, _ = create_scripted_chat(create_root(Before), call("set_a"), "OK.", store=store)
    await chat.send("Go.")
    assert await get_state(chat) == {"a/count": 5}
    view = await Agent(create_root(After), store=store).conversation(chat.id).preview("Again.")
    newest = {message.name: message.text for message in view.request.messages}
    assert "\n5\n" in newest["a"]
    assert "\n0\n" in newest["b"]


async def test_a_duplicate_state_name_is_an_error_unless_shared():
    @component
    def Exclusive():
        use_state("count", 0)

    @component
    def Shared():
        return Section(use_shared_state("count", 0).value, id="count")

    pattern = r"Exclusive#2: .*already used by Root > <lambda> > Exclusive.*key="
    with pytest.raises(RenderError, match=pattern):
        await render(create_root(lambda: [Exclusive(), Exclusive()]))
    request = await render(create_root(lambda: [Shared(), Shared(key=1)]), state={"count": 4})
    assert "4\n4" in request.text


@pytest.mark.parametrize(
    ("default", "value"),
    [
        (0, "one"),
        (0, 0.5),
        ([], [Cart()]),
        ([], [(1, 2)]),
        ({}, {1: "a"}),
        (None, object()),
        (0.0, float("nan")),
        (Row("a"), Row(1)),
        (Row("a"), {"name": "a"}),
        (Order(1), Order(0)),
    ],
)
async def test_a_value_that_does_not_round_trip_is_rejected_when_set(default, value):
    async with HookHarness(lambda: use_state("thing", default)) as harness:
        await harness.run()
        with pytest.raises(StateError, match=r"Hook: the state 'thing'.*type="):
            harness.value.set(value)
        assert harness.value.value == default


async def test_stored_state_of_the_wrong_type_is_reported_and_can_be_migrated(store):
    def open_conversation(**options):
        root = create_root(lambda: Section(use_state("cart", Cart(), **options).value, id="cart"))
        return Agent(root, model=lambda request: request.text, store=store).conversation("c")

    await open_conversation().set_state("cart", ["tea"])
    with pytest.raises(StateError, match=r"Root > <lambda>: .*no longer fits Cart.*migrate="):
        await open_conversation().send("Hi")
    assert await get_transcript(open_conversation()) == [("user", "Hi")]
    assert '"items":["tea"]' in (await open_conversation(migrate=Cart).resume()).text


async def test_in_place_mutations_are_saved():
    shared_default = []

    def Lists():
        state = use_state("items", shared_default)
        captured = state.value
        on_tick_end(lambda tick: tick.calls or state.value.append("hook"))
        return [
            tool(lambda: state.value.append("read"), name="read"),
            tool(lambda: captured.append("captured"), name="captured"),
        ]

    steps = call("read"), [call("captured"), call("captured")], "OK."
    chat, _ = create_scripted_chat(create_root(Lists), *steps)
    await chat.send("Go.")
    assert await get_state(chat) == {"items": ["read", "captured", "captured", "hook"]}
    assert shared_default == []


async def test_a_mutation_of_a_stale_copy_is_rejected():
    def Lists():
        state = use_state("items", [])
        captured = state.value
        return [
            tool(lambda: state.set(["new"]), name="replace"),
            tool(lambda: captured.append("late"), name="append"),
        ]

    chat, _ = create_scripted_chat(create_root(Lists), [call("replace"), call("append")], "OK.")
    await chat.send("Go.")
    assert await get_state(chat) == {"items": ["new"]}
    assert "not saved" in (await get_tool_results(chat))[1]


@pytest.mark.parametrize("write_mode", ["set", "in place", "captured"])
async def test_a_failed_tools_changes_are_rolled_back(write_mode):
    def Lists():
        state = use_state("items", [])
        captured = state.value

        def write_and_fail() -> None:
            if write_mode == "set":
                state.set(["x"])
            else:
                (captured if write_mode == "captured" else state.value).append("x")
            raise ToolError("No.")

        return [write_and_fail, Section(len(state.value), id="count")]

    chat, model = create_scripted_chat(create_root(Lists), call("write_and_fail"), "OK.")
    await chat.send("Go.")
    assert await get_state(chat) == {}
    assert "\n1\n" not in model.requests[1].text


async def test_overlapping_updates_compose_and_overlapping_sets_conflict(store):
    updates_barrier = asyncio.Barrier(10)
    sets_barrier = asyncio.Barrier(2)

    def Counter():
        count = use_state("count", 0)

        @tool(concurrent=True)
        async def increment_count(compose: bool) -> str:
            # No call commits until every call of the tick has written.
            if compose:
                count.update(lambda n: n + 1)
                await updates_barrier.wait()
            else:
                count.set(count.value + 1)
                await sets_barrier.wait()
            return "OK"

        return increment_count

    steps = (
        [call("increment_count", compose=True)] * 10,
        [call("increment_count", compose=False)] * 2,
        "OK.",
    )
    chat, _ = create_scripted_chat(create_root(Counter), *steps, store=store)
    await chat.send("Go.")
    assert await get_state(chat) == {"count": 11}
    assert sum("Use update(fn)" in text for text in await get_tool_results(chat)) == 1


async def test_state_commits_with_the_result():
    def Counter():
        count = use_state("count", 0)
        return tool(lambda: count.set(1), name="increment_count")

    chat, _ = create_scripted_chat(create_root(Counter), call("increment_count"), "OK.")
    await chat.send("Go.")
    changed = [
        (event.type, event.changes) for event in await chat.log() if hasattr(event, "changes")
    ]
    assert changed == [("tool_finished", {"count": "1"})]


async def test_a_factory_default_is_stored_and_run_state_is_reset_after_the_run():
    def use_two_states():
        return use_state("id", uuid.uuid4), use_state("open", False, lifetime="run")

    async with HookHarness(use_two_states) as harness:
        await harness.run(lambda request: harness.value[1].set(True) or "OK.")
        first = harness.value[0].value
        await harness.run()
        assert (harness.value[0].value, harness.value[1].value) == (first, False)


async def test_state_set_between_runs_is_saved(store):
    async with HookHarness(lambda: use_state("count", 0), store=store) as harness:
        await harness.run()
        harness.value.set(7)
    assert await get_state(Agent(store=store).conversation(harness.chat.id)) == {"count": 7}


async def test_a_render_loop_error_names_the_state():
    def Unstable():
        count = use_state("count", 0)
        count.set(count.value + 1)

    chat, _ = create_scripted_chat(create_root(Unstable))
    with pytest.raises(RenderError, match=r"Root > Unstable: .*'count' changed in each"):
        await chat.send("Hi")
    assert await get_transcript(chat) == [("user", "Hi")]
    assert await get_state(chat) == {}


async def test_a_hook_outside_a_render_is_a_usage_error():
    with pytest.raises(UsageError, match=r"use_state\(\) was called outside a render"):
        use_state("count", 0)


async def test_dispatch_calls_a_user_only_tool_and_saves_its_state(store):
    def Counter():
        count = use_state("count", 0)

        @tool(audience="user", aliases=["b"], requires_approval=True)
        def increment_count(by: int) -> int:
            count.update(lambda n: n + by)
            return count.value

        return increment_count

    chat, _ = create_scripted_chat(create_root(Counter), store=store)
    assert [
        await chat.dispatch("increment_count", {"by": 2}),
        await chat.dispatch("b", {"by": "3"}),
    ] == [2, 5]
    with pytest.raises(ToolError, match="Invalid arguments"):
        await chat.dispatch("increment_count", {"by": "many"})
    assert await get_state(chat) == {"count": 5}
    assert await chat.messages() == []


async def test_the_log_size_is_linear_in_the_size_of_a_growing_value(store):
    def Notes():
        notes = use_state("notes", [])
        return tool(lambda: notes.value.append(f"note {len(notes.value)}"), name="note")

    chat, _ = create_scripted_chat(create_root(Notes), *[call("note")] * 99, "OK.", store=store)
    await chat.send("Go.")
    notes = [f"note {n}" for n in range(99)]
    assert await get_state(Agent(store=store).conversation(chat.id)) == {"notes": notes}
    logged = [event.changes for event in await chat.log() if event.type == "tool_finished"]
    assert len(repr(logged[50:])) < 3 * len(repr(notes))


@pytest.mark.parametrize(("default", "value"), [(0.0, 1), ([0.0], [1])])
async def test_a_value_whose_json_changes_in_a_round_trip_is_saved_once(default, value):
    def StateOwner():
        state = use_state("kept", default, type=float if value == 1 else list[float])
        use_effect(lambda: state.set(value))
        return Section(state.value, id="kept")

    chat, _ = create_scripted_chat(create_root(StateOwner), "OK.", "OK.")
    for _ in range(2):
        await chat.send("Go.")
    assert await get_state(chat) == {"kept": value}
    assert [event.type for event in await chat.log()].count("state_changed") == 1


async def test_overlapping_updates_of_a_set_compose_in_any_iteration_order():
    def Tags():
        tags = use_state("tags", set(), type=set[int])

        @tool(concurrent=True)
        async def add_tags(numbers: list[int]) -> None:
            tags.update(lambda old: old | {*numbers})
            await yield_to_event_loop()

        return add_tags

    batches = [[7 + 8 * n, 15 + 64 * n, 23 + 512 * n] for n in range(6)]
    chat, _ = create_scripted_chat(
        create_root(Tags), [call("add_tags", numbers=batch) for batch in batches], "OK."
    )
    await chat.send("Go.")
    assert {*(await get_state(chat))["tags"]} == {n for batch in batches for n in batch}


async def test_saved_state_is_not_aliased_by_a_tools_references():
    external_row = Row("outside")
    retained_values = []

    def Rows():
        rows = use_state("rows", [], type=list[Row])

        def add_row() -> None:
            rows.value.append(external_row)
            retained_values.append(rows.value)

        def mutate_references() -> None:
            external_row.name = "changed"
            retained_values[0].clear()

        return [add_row, mutate_references, Section(rows.value, id="rows", exact=True)]

    chat, model = create_scripted_chat(
        create_root(Rows), call("add_row"), call("mutate_references"), "OK."
    )
    await chat.send("Go.")
    assert [row["name"] for row in (await get_state(chat))["rows"]] == ["outside"]
    assert '"outside"' in model.requests[-1].text


@pytest.mark.parametrize("write_mode", ["in place", "update"])
async def test_a_change_copies_the_value_twice_and_a_typed_factory_runs_once(write_mode):
    instances = []
    factory_calls = []

    @dataclass
    class Counted:
        n: int = 0

        def __post_init__(self):
            instances.append(self)

    def Counter():
        state = use_state("n", lambda: factory_calls.append(1) or [Counted()], type=list[Counted])

        def increment_first(old):
            old[0].n += 1
            return old

        def change_state() -> None:
            if write_mode == "in place":
                increment_first(state.value)
            else:
                state.update(increment_first)

        return [change_state, Section(state.value[0].n, id="n")]

    chat, _ = create_scripted_chat(create_root(Counter), "OK.", *[call("change_state")] * 10, "OK.")
    await chat.send("Hi")
    instances.clear()
    await chat.send("Go.")
    assert await get_state(chat) == {"n": [{"n": 10}]}
    assert (len(instances), len(factory_calls)) == (20, 1)


@pytest.mark.parametrize("stored", [2.0, "2"])
async def test_a_field_whose_type_has_changed_is_converted_if_that_is_lossless(stored):
    @dataclass
    class Line:
        count: int

    def Before():
        use_state("line", lambda: {"count": stored})

    def After():
        return Section(repr(use_state("line", Line(0)).value.count), id="count")

    chat, model = create_scripted_chat(create_root(Before), "OK.", "OK.")
    await chat.send("Hi")
    upgraded_agent = Agent(create_root(After), model=model, store=chat.agent.store)
    await upgraded_agent.conversation(chat.id).send("Hi")
    assert ">\n2\n<" in model.requests[-1].text
