"""Typed output: parsing, streaming, repair and idempotent tasks."""

from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.support import create_scripted_chat
from viewfinder import Agent, ModelError, OutputError, RunError, Usage, UsageError, tool
from viewfinder.testing import Say, ScriptedModel, call


@dataclass
class Person:
    name: str
    age: int


class TreeNode(BaseModel):
    children: list[TreeNode] = []


ADA_JSON = '{"name": "Ada", "age": 36}'


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (Person, ADA_JSON, Person("Ada", 36)),
        (Person, f"```json\n{ADA_JSON}\n```", Person("Ada", 36)),
        (list[Person], f'{{"value": [{ADA_JSON}]}}', [Person("Ada", 36)]),
        (list[int], "[1, 2]", [1, 2]),
        (dict[str, int], '{"value": {"a": 1}}', {"a": 1}),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (Person | None, '{"value": null}', None),
        (TreeNode, '{"children": [{}]}', TreeNode(children=[TreeNode()])),
    ],
)
async def test_output_is_parsed_into_any_schema_type(schema, text, expected):
    model = ScriptedModel(text)
    assert await Agent(model=model).task("Who?", schema=schema) == expected
    assert model.requests[0].output["type"] == "object"


async def test_typed_output_streams_and_works_with_tools():
    chunks = ['{"name": "A', 'da", "a', 'ge": 36}']
    chat, model = create_scripted_chat(
        None, call("find"), Say(chunks), "Plain.", tools=[tool(lambda: "Ada", name="find")]
    )
    run = chat.send("Who?", schema=Person)
    partial_values = [event.value async for event in run if event.type == "partial_output"]
    assert partial_values == [{"name": "A"}, {"name": "Ada"}, {"name": "Ada", "age": 36}]
    assert (await run).output == Person("Ada", 36)
    assert (await chat.send("Thanks.")).output == "Plain."
    assert [request.output is not None for request in model.requests] == [True, True, False]


async def test_invalid_output_is_repaired_twice():
    steps = [Say(text, usage=Usage(1, 1)) for text in ["Ada, 36", '{"name": "Ada"}', ADA_JSON]]
    chat, model = create_scripted_chat(None, *steps)
    result = await chat.send("Who?", schema=Person)
    assert (result.output, result.usage) == (Person("Ada", 36), Usage(3, 3))
    assert "age: Field required" in model.requests[2].messages[-1].text
    assert model.requests[2].output == model.requests[0].output


async def test_output_that_stays_invalid_raises_with_the_raw_text():
    with pytest.raises(OutputError, match="after 2 repairs") as error_info:
        await Agent(model=ScriptedModel("a", "b", "c")).task("Who?", schema=Person)
    assert error_info.value.text == "c"


async def test_a_typed_run_can_wait_for_an_approval():
    guarded_tool = tool(lambda: "OK", name="act", requires_approval=True)
    chat, _ = create_scripted_chat(None, call("act"), ADA_JSON, tools=[guarded_tool])
    paused_result = await chat.send("Who?", schema=Person)
    with pytest.raises(RunError):
        _ = paused_result.output
    result = await chat.answer(paused_result.pending[0].id, approve=True, schema=Person)
    assert result.output == Person("Ada", 36)


async def test_a_completed_task_id_returns_its_result_without_a_model_call(store):
    model = ScriptedModel(ModelError("down"), "nonsense", ModelError("down"), ADA_JSON)

    async def run_task(prompt="Who?"):
        return await Agent(model=model, store=store).task(prompt, schema=Person, id="doc-1")

    for _ in range(2):
        with pytest.raises(ModelError):
            await run_task()
    assert [await run_task(), await run_task()] == [Person("Ada", 36)] * 2
    assert [message.text for message in model.requests[-1].messages][:2] == ["Who?", "nonsense"]
    assert all(request.output for request in model.requests)
    with pytest.raises(UsageError, match="another prompt"):
        await run_task("Who else?")


async def test_a_task_that_exceeded_its_tick_or_repair_limit_can_be_retried(store):
    ping_tool = tool(lambda: "pong", name="ping")
    model = ScriptedModel(call("ping"), "Done.", "a", "b", "c", ADA_JSON)
    agent = Agent(model=model, tools=[ping_tool], store=store)
    with pytest.raises(RunError):
        await agent.task("Go.", id="1", max_ticks=1)
    assert await agent.task("Go.", id="1") == "Done."
    with pytest.raises(OutputError):
        await agent.task("Who?", id="2", schema=Person)
    for _ in range(2):
        assert await agent.task("Who?", id="2", schema=Person) == Person("Ada", 36)


async def test_a_repair_precedes_the_next_queued_message():
    chat, _ = create_scripted_chat(None, "Ada", ADA_JSON, '{"name": "Bo", "age": 7}')
    runs = [chat.send(name, schema=Person) for name in ("Ada?", "Bo?")]
    assert [(await run).output.name for run in runs] == ["Ada", "Bo"]
