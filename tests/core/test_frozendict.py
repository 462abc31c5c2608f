"""A frozendict works wherever a dict does."""

import pytest

from tests.support import create_root, create_scripted_chat, get_tool_results
from viewfinder import (
    Agent,
    Bold,
    Json,
    List,
    Section,
    Table,
    Tool,
    tool,
    use_info,
    use_state,
)
from viewfinder.testing import ScriptedModel, call, render

ORDER = frozendict(id=7, customer=frozendict(name=Bold("Ada")))
ORDER_JSON = '{"id":7,"customer":{"name":"**Ada**"}}'


@pytest.mark.parametrize(
    "create_node", [lambda row: row, Json, lambda row: Table([row]), lambda row: List([row])]
)
async def test_a_frozendict_is_formatted_like_a_dict(create_node):
    actual = await render(create_root(lambda: create_node(ORDER)))
    expected = await render(
        create_root(lambda: create_node({"id": 7, "customer": {"name": "**Ada**"}}))
    )
    assert actual.system == expected.system


async def test_props_results_and_schemas_accept_a_frozendict(store):
    schema = frozendict(type="object", properties=frozendict())
    find = Tool.from_schema(schema, lambda arguments, context: ORDER, name="find")
    model = ScriptedModel(call("find"), "OK.")
    root = create_root(lambda: [Section(use_info().props, id="props"), find])
    chat = Agent(root, model=model, store=store).conversation(props=ORDER)
    await chat.send("Go.")
    assert ORDER_JSON in model.requests[0].text
    assert model.requests[0].tools[0].parameters == {"type": "object", "properties": {}}
    assert await get_tool_results(chat) == [ORDER_JSON]


@pytest.mark.parametrize(
    ("default", "value_type", "value", "expected_type"),
    [
        (frozendict(), None, frozendict(a=1), frozendict),
        (frozendict(), frozendict[int, str], frozendict({1: "a"}), frozendict),
        ({}, None, frozendict(a=1), dict),
        (None, None, frozendict(a=1), dict),
        ({}, dict[int, dict[int, str]], frozendict({1: frozendict({2: "a"})}), dict),
    ],
)
async def test_state_accepts_a_frozendict(default, value_type, value, expected_type):
    values = []

    def StatefulComponent():
        state = use_state("value", default, type=value_type)
        values.append(state.value)
        return tool(lambda: state.set(value), name="set_value")

    chat, _ = create_scripted_chat(create_root(StatefulComponent), call("set_value"), "OK.")
    await chat.send("Go.")
    assert values == [default, value]
    assert type(values[-1]) is expected_type
