"""Hooks keep their own slots in conditions, loops, custom hooks and sibling elements."""

import asyncio
from datetime import date
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest

from tests.support import create_root, create_scripted_chat
from viewfinder import (
    RenderError,
    Section,
    component,
    on_mount,
    on_tick_start,
    on_unmount,
    use_computed,
    use_effect,
    use_memo,
    use_ref,
    use_signal,
    use_state,
)


async def render_turns(render_names, *turns):
    """Render `render_names(names)` for each string of names, and return each request's text."""

    def Page():
        return render_names(use_state("names", "").value)

    chat, model = create_scripted_chat(create_root(Page), *["OK."] * len(turns))
    for names in turns:
        await chat.set_state("names", names)
        await chat.send("Go.")
    return [request.system for request in model.requests]


def use_conditions(use_name, names):
    return ["a" in names and use_name("a"), "b" in names and use_name("b")]


def use_loop(use_name, names):
    values = []
    for name in names:
        value = use_name(name)
        values.append(value)
    return values


def use_enumeration(use_name, names):
    return [use_name(name) for _index, name in enumerate(names)]


def use_items(use_name, names):
    return [use_name(name) for name, _length in dict.fromkeys(names, len(names)).items()]


def render_nested_siblings(use_name, names):
    @component
    def Parent(name):
        return component(use_name)(name, key="child")

    return ["a" in names and Parent("a"), "b" in names and Parent("b")]


def render_sibling_loop(use_name, names):
    return [component(use_name)(name) for name in names]


@component
async def Tasks(use_name, names):
    async def use_in_task(name):
        return use_name(name)

    return await asyncio.gather(*[use_in_task(name) for name in names])


each_structure = pytest.mark.parametrize(
    "structure",
    [
        use_conditions,
        use_loop,
        use_enumeration,
        use_items,
        render_nested_siblings,
        render_sibling_loop,
    ],
)


@each_structure
@pytest.mark.parametrize(
    "use_name",
    [
        lambda name: use_signal(name).value,
        lambda name: use_memo(lambda: name),
        lambda name: use_memo(partial(str, name)),
        lambda name: use_computed(lambda: name).value,
    ],
)
async def test_each_call_keeps_its_value(structure, use_name):
    texts = await render_turns(partial(structure, use_name), "b", "ab", "b", "ab", "a")
    assert [text.replace("\n", "") for text in texts] == ["b", "ab", "b", "ab", "a"]


@each_structure
async def test_each_call_mounts_and_unmounts_once(structure):
    calls = []

    def use_name(name):
        on_mount(partial(calls.append, f"mount {name}"))
        on_unmount(partial(calls.append, f"unmount {name}"))
        use_effect(partial(calls.append, f"effect {name}"))

    await render_turns(partial(structure, use_name), "b", *["ab"] * 20, "b")
    assert calls == ["mount b", "effect b", "mount a", "effect a", "unmount a"]


@each_structure
async def test_each_tick_start_hook_runs_once_in_a_tick(structure):
    calls = []

    def Page():
        names = use_state("names", "b")

        def record_start(name, tick):
            calls.append(name)
            names.set("ab")

        return structure(lambda name: on_tick_start(partial(record_start, name)), names.value)

    chat, _ = create_scripted_chat(create_root(Page), "OK.")
    await chat.send("Go.")
    assert calls == ["b", "a"]


async def test_replacing_the_only_item_of_a_loop_replaces_its_slot():
    render_names = partial(use_loop, lambda name: use_signal(name).value)
    assert await render_turns(render_names, "a", "b") == ["a", "b"]


async def test_an_element_that_another_branch_renders_stays_mounted():
    calls = []

    @component
    def Child(names):
        on_mount(partial(calls.append, names))

    def render_names(names):
        if names == "a":
            return Child(names)
        return [Section("More.", id="more"), Child(names)]

    await render_turns(render_names, "a", "b")
    assert calls == ["a"]


@pytest.mark.parametrize("turns", [("b", "ab"), ("ab", "b"), ("ab", "ba"), ("a", "b")])
async def test_changed_items_that_do_not_identify_themselves_need_a_key(turns):
    def render_rows(use_row, names):
        return "".join([use_row(row) for row in [{"name": name} for name in names]])

    with pytest.raises(RenderError, match=r"Page: The hook at line \d+ .*key="):
        await render_turns(partial(render_rows, lambda row: use_signal(row["name"]).value), *turns)
    for use_row in [
        lambda row: use_signal(row["name"], key=row["name"]).value,
        lambda row: use_memo(lambda: row["name"], [row["name"]]),
    ]:
        assert await render_turns(partial(render_rows, use_row), *turns) == list(turns)


@pytest.mark.parametrize(
    "create_item",
    [
        lambda name, _version: UUID(int=ord(name)),
        lambda name, _version: Path(name),
        lambda name, _version: date.fromordinal(ord(name)),
        lambda name, version: {"id": name, "version": version},
        lambda name, version: SimpleNamespace(id=UUID(int=ord(name)), version=version),
    ],
    ids=["uuid", "path", "date", "id_key", "id_attribute"],
)
async def test_an_item_with_an_id_keeps_its_slot_when_it_moves_or_changes(create_item):
    def render_items(names):
        pairs = [(create_item(name, names), name) for name in names]
        return " ".join([use_signal(f"{name}:{names}").value for _item, name in pairs])

    texts = await render_turns(render_items, "b", "ab", "ba", "ca")
    assert texts == ["b:b", "a:ab b:b", "b:b a:ab", "c:ca a:ab"]


async def test_a_fixed_loop_over_objects_needs_no_key():
    def render_names(names):
        return [use_signal(names).value for _state in [use_state("x", 0), use_state("y", 0)]]

    assert await render_turns(render_names, "a", "b") == ["a\n\na"] * 2


async def test_a_changed_number_of_tasks_needs_a_key():
    render_names = partial(Tasks, lambda name: use_signal(name).value)
    assert await render_turns(render_names, "ab", "ab") == ["a\n\nb"] * 2
    with pytest.raises(RenderError, match="key="):
        await render_turns(render_names, "b", "ab")


async def test_a_repeated_key_is_an_error():
    with pytest.raises(RenderError, match="different key"):
        await render_turns(partial(use_loop, lambda name: use_signal(0, key=1).value), "ab")


async def test_two_calls_of_a_custom_hook_share_a_ref_by_name():
    def use_names(name):
        names = use_ref("names", []).value
        names.append(name)
        return "".join(names)

    assert await render_turns(partial(use_conditions, use_names), "ab") == ["a\n\nab"]


async def test_a_component_finds_its_ref_by_name():
    def Page():
        use_ref("count", 0).value += 1
        return use_ref("count", 0).value

    chat, model = create_scripted_chat(create_root(Page), "OK.")
    await chat.send("Go.")
    assert model.requests[0].system == "1"
