"""Stored state whose type has changed: it loads whole, is migrated, or fails the render."""

import uuid
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import msgspec
import pytest
from pydantic import AliasChoices, BaseModel, Field, computed_field, model_validator

from tests.support import create_root, get_tool_results
from viewfinder import Agent, Section, StateError, use_shared_state, use_state
from viewfinder.testing import ScriptedModel, call


@dataclass
class Item:
    name: str = ""


@dataclass
class ItemWithId:
    name: str = ""
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class ItemModel(BaseModel):
    name: str = ""


class ItemWithInit(ItemModel):
    def __init__(self, **fields):
        super().__init__(**fields)


class ItemDict(TypedDict):
    name: str


class ItemTuple(NamedTuple):
    name: str


class ItemStruct(msgspec.Struct, omit_defaults=True):
    name: str = ""


class ItemArray(msgspec.Struct, array_like=True):
    name: str


class OpenItem(ItemModel, extra="allow"):
    pass


class AliasedItem(BaseModel):
    title: str = Field("", validation_alias=AliasChoices("title", "name"))


class ConvertedItem(BaseModel):
    title: str = ""

    @model_validator(mode="before")
    @classmethod
    def read_old_name(cls, fields):
        return {"title": fields.get("name", ""), **fields}


class ComputedItem(ItemModel):
    @computed_field
    def length(self) -> int:
        return len(self.name)


class Order(BaseModel, extra="allow"):
    items: dict[str, Item] = Field({}, validation_alias=AliasChoices("items", "lines"))


TEA = {"name": "tea"}
GREEN_TEA = {"name": "tea", "color": "green"}
MANY_TEAS = {str(index): TEA for index in range(2000)}


async def create_chat(stored, value_type, hook=use_state, **options):
    """Return a conversation that has the JSON `stored` as its state, and its model."""

    def Shop():
        state = hook("item", None, type=value_type | None, **options)
        return Section(repr(state.value), id="item")

    model = ScriptedModel("Done.")
    chat = Agent(create_root(Shop), model=model).conversation()
    await chat.set_state("item", stored)
    return chat, model


@pytest.mark.parametrize("hook", [use_state, use_shared_state])
@pytest.mark.parametrize(
    ("value_type", "stored", "problem"),
    [
        (Item, GREEN_TEA, "'color'"),
        (Item, {"name": "tea", "color": None}, "'color'"),
        (Item, {"parts": [TEA, TEA]}, "'parts'"),
        (ItemWithId, GREEN_TEA, "'color'"),
        (ItemModel, GREEN_TEA, "'color'"),
        (ItemWithInit, GREEN_TEA, "'color'"),
        (ItemDict, GREEN_TEA, "'color'"),
        (ItemTuple, GREEN_TEA, "color"),
        (ItemTuple, ["tea", "green"], "no longer fits"),
        (ItemStruct, GREEN_TEA, "'color'"),
        (ItemStruct, {"name": 1}, "no longer fits"),
        (ItemArray, ["tea", "green"], "'1'"),
        (AliasedItem, GREEN_TEA, "'color'"),
        (ComputedItem, GREEN_TEA, "'color'"),
        (list[Item], [TEA, GREEN_TEA], "'1.color'"),
        (dict[str, list[ItemModel | int]], {"a": [1, GREEN_TEA]}, "'a.1.color'"),
        (Order, {"items": {"a": GREEN_TEA}, "note": 1}, "'items.a.color'"),
        (Order, {"lines": {"a": GREEN_TEA}}, "'lines.a.color'"),
    ],
)
async def test_unknown_field_fails_the_render(value_type, stored, problem, hook):
    chat, model = await create_chat(stored, value_type, hook)
    with pytest.raises(StateError, match=f"{problem}.*migrate="):
        await chat.send("Go.")
    assert not model.requests
    assert (await chat.snapshot()).state == {"item": stored}


@pytest.mark.parametrize(
    ("value_type", "stored", "expected"),
    [
        (ItemWithId, TEA, "name='tea'"),
        (ItemTuple, TEA, "name='tea'"),
        (ItemStruct, {"name": ""}, "name=''"),
        (OpenItem, GREEN_TEA, "color='green'"),
        (AliasedItem, TEA, "title='tea'"),
        (AliasedItem, {"name": ""}, "title=''"),
        (ConvertedItem, TEA, "title='tea'"),
        (ComputedItem, {"name": "tea", "length": 3}, "name='tea'"),
        (set[int], [2, 1, 2], "{1, 2}"),
        (dict[float, Any], {"1": GREEN_TEA}, "green"),
        (list[ItemWithId], [TEA] * 2000, "name='tea'"),
        (Order, {"lines": MANY_TEAS}, "'1999': Item(name='tea')"),
    ],
)
async def test_state_that_loses_nothing_is_loaded(value_type, stored, expected):
    chat, model = await create_chat(stored, value_type)
    await chat.send("Go.")
    assert expected in model.requests[0].text


async def test_unknown_field_calls_migrate():
    chat, model = await create_chat(
        GREEN_TEA, Item, migrate=lambda old: Item(f"{old['color']} {old['name']}")
    )
    await chat.send("Go.")
    assert "Item(name='green tea')" in model.requests[0].text


async def test_update_keeps_a_field_that_a_newer_version_stored_during_the_call(tmp_path):
    def Shop():
        item = use_state("item", Item())

        async def rename_item() -> None:
            item.update(lambda old: Item(old.name.upper()))
            await newer_agent.conversation("c").set_state("item", GREEN_TEA)

        return rename_item

    options = {"model": ScriptedModel(call("rename_item"), "Done."), "store": tmp_path / "chats.db"}
    async with (
        Agent(create_root(Shop), **options) as agent,
        Agent(name="Root", **options) as newer_agent,
    ):
        chat = agent.conversation("c")
        with pytest.raises(StateError, match="'color'"):
            await chat.send("Go.")
        assert "'color'" in (await get_tool_results(chat))[0]
        assert (await chat.snapshot()).state == {"item": GREEN_TEA}
