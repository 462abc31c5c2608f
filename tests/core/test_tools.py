"""Tools: their schemas, validation, execution order, results and errors."""

from __future__ import annotations

import asyncio
import enum
import functools
import logging
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.support import assert_valid_request, create_root, create_scripted_chat, get_tool_results
from tests.waiting import wait_forever, wait_until, yield_to_event_loop
from viewfinder import (
    Agent,
    Decision,
    Image,
    Source,
    ToolCall,
    ToolContext,
    ToolError,
    UsageError,
    tool,
    use_info,
)
from viewfinder.testing import Say, ScriptedModel, call


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: int
    y: int = 0


class Shape(BaseModel):
    corners: list[Point]


async def test_the_schema_comes_from_annotations_and_the_docstring():
    received = []

    def draw_shape(
        shape: Shape,
        colour: Colour,
        context: ToolContext,
        width: Annotated[int, Field(ge=1)] = 2,
        schema: Annotated[str | None, "A name that Pydantic uses"] = None,
    ) -> Point:
        """Draw a shape.

        Args:
            colour: The pen's colour.
        """
        received.append((shape, colour, width, context.name))
        return shape.corners[0]

    step = call("draw_shape", shape={"corners": [{"x": 1}]}, colour="red")
    chat, model = create_scripted_chat(None, step, "Done.", tools=[draw_shape])
    await chat.send("Draw.")
    (spec,) = model.requests[0].tools
    fields = spec.parameters["properties"]
    assert spec.description == "Draw a shape."
    assert list(fields) == ["shape", "colour", "width", "schema"]
    assert spec.parameters["required"] == ["shape", "colour"]
    assert fields["colour"]["description"] == "The pen's colour."
    assert fields["width"] == {"type": "integer", "minimum": 1, "default": 2}
    assert fields["schema"]["description"] == "A name that Pydantic uses"
    assert spec.parameters["$defs"]["Colour"]["enum"] == ["red", "blue"]
    assert received == [(Shape(corners=[Point(1)]), Colour.RED, 2, "draw_shape")]
    assert model.requests[1].messages[-1].text == '{"x":1,"y":0}'


def test_a_tool_can_be_called_directly():
    class Counter:
        start = 5

        @tool
        def add_to_start(self, n: int) -> int:
            return self.start + n

    assert tool(lambda: 3, name="three")() == 3
    assert Counter().add_to_start(2) == 7
    assert list(Counter().add_to_start.spec.parameters["properties"]) == ["n"]


async def test_the_model_cannot_override_an_argument_that_a_partial_binds():
    def list_orders(user: str, limit: int) -> str:
        return f"{user} {limit}"

    steps = [call("list_orders", user="eve", limit=1), call("list_orders", limit=1)]
    chat, model = create_scripted_chat(
        None, steps, "Done.", tools=[functools.partial(list_orders, user="ada")]
    )
    await chat.send("List.")
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["limit"]
    rejected, allowed = await get_tool_results(chat)
    assert "Invalid arguments" in rejected
    assert allowed == "ada 1"


async def test_a_cached_schema_is_not_shared_between_different_annotations():
    def Picker():
        Choice = Literal[tuple(use_info().props["choices"])]
        maximum = use_info().props["maximum"]

        @tool
        def pick_choice(choice: Choice, count: int = Field(1, le=maximum)) -> str: ...

        return pick_choice

    model = ScriptedModel("OK.", "OK.", "OK.")
    agent = Agent(create_root(Picker), model=model)
    for choices, maximum in [(["a", "b"], 1), (["c", "d"], 1), (["c", "d"], 9)]:
        await agent.conversation(props={"choices": choices, "maximum": maximum}).send("Hi")
    fields = [request.tools[0].parameters["properties"] for request in model.requests]
    assert [field["choice"]["enum"] for field in fields] == [["a", "b"], ["c", "d"], ["c", "d"]]
    assert [field["count"]["maximum"] for field in fields] == [1, 1, 9]


def take_unannotated(city): ...
def take_variadic(*names: str): ...
def take_thread(lock: threading.Thread): ...
def take_undefined(thing: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (take_unannotated, "no type for 'city'.*`city: str`"),
        (take_variadic, "Give each argument a name"),
        (take_thread, "cannot write as JSON"),
        (take_undefined, "'Missing', which cannot be found"),
        (lambda: 1, "refuse the tool name '<lambda>'"),
    ],
)
def test_an_invalid_tool_function_raises_a_specific_error(function, message):
    with pytest.raises(UsageError, match=message):
        Agent(tools=[function])


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (call("nope"), "no tool named 'nope'. The tools are: remove_path"),
        (call("read_secret"), "no tool named 'read_secret'"),
        (call("remove_path", path=3), "path: Input should be a valid string"),
        (call("remove_path", other="x"), "other: Unexpected"),
        (ToolCall("1", "remove_path", invalid='{"path": "a'), "invalid JSON"),
    ],
)
async def test_an_invalid_call_does_not_run_and_gets_an_error_result(step, expected):
    executed = []

    def remove_path(path: str = "/") -> None:
        executed.append(path)

    @tool(audience="user")
    def read_secret() -> None:
        executed.append("read_secret")

    chat, model = create_scripted_chat(None, step, "Sorry.", tools=[remove_path, read_secret])
    assert (await chat.send("Go.")).status == "done"
    assert not executed
    assert expected in model.requests[1].messages[-1].text
    assert model.requests[1].messages[-1].is_error


@pytest.mark.parametrize("error", [ValueError("hunter2"), SystemExit("hunter2")])
async def test_only_a_tool_errors_text_reaches_the_model(error, caplog):
    def raise_tool_error() -> str:
        raise ToolError("No such order.")

    def raise_other_error() -> str:
        raise error

    chat, model = create_scripted_chat(
        None,
        [call("raise_tool_error"), call("raise_other_error")],
        "OK.",
        tools=[raise_tool_error, raise_other_error],
    )
    with caplog.at_level(logging.ERROR):
        await chat.send("Go.")
    assert "No such order." in model.requests[1].text
    assert type(error).__name__ in model.requests[1].text
    assert "hunter2" not in repr(await chat.log())
    assert "hunter2" in caplog.text


async def test_calls_run_in_order_unless_concurrent(store):
    order = []
    barrier = threading.Barrier(2, timeout=30)

    @tool(read_only=True)
    def wait_at_barrier(n: int) -> int:
        barrier.wait()  # This returns only if both calls run in threads at the same time.
        return n

    @tool(concurrent=True)
    async def finish_in_reverse(is_first: bool) -> str:
        if is_first:
            await wait_until(is_last_call_logged)
        return "first" if is_first else "last"

    async def is_last_call_logged():
        log = await chat.log()
        return any(event.type == "tool_finished" and event.message.text == "last" for event in log)

    async def record_order(n: int) -> int:
        order.append(n)
        await yield_to_event_loop()
        order.append(n)
        return n

    calls = [
        call("wait_at_barrier", n=1),
        call("wait_at_barrier", n=2),
        call("record_order", n=3),
        call("record_order", n=4),
    ]
    calls += [call("finish_in_reverse", is_first=is_first) for is_first in (True, False)]
    chat, model = create_scripted_chat(
        None, calls, "OK.", tools=[wait_at_barrier, finish_in_reverse, record_order], store=store
    )
    await chat.send("Go.")
    assert order == [3, 3, 4, 4]
    assert await get_tool_results(chat) == ["1", "2", "3", "4", "first", "last"]
    assert_valid_request(model.requests[1])


async def test_a_failing_call_neither_cancels_nor_leaks_a_concurrent_call():
    @tool(concurrent=True)
    async def run_job(fail: bool) -> str:
        if fail:
            raise RuntimeError
        await wait_until(is_failure_logged)
        return "finished"

    async def is_failure_logged():
        return any(event.type == "tool_finished" for event in await chat.log())

    before = asyncio.all_tasks()
    chat, _ = create_scripted_chat(
        None, [call("run_job", fail=True), call("run_job", fail=False)], "OK.", tools=[run_job]
    )
    await chat.send("Go.")
    assert (await get_tool_results(chat))[1] == "finished"
    assert asyncio.all_tasks() == before


async def test_a_timeout_is_an_error_result():
    @tool(timeout=0.01)
    async def block_forever() -> None:
        await wait_forever()

    chat, _ = create_scripted_chat(None, call("block_forever"), "OK.", tools=[block_forever])
    await chat.send("Go.")
    assert "timed out after 0.01 s. Its outcome is unknown" in (await get_tool_results(chat))[0]


async def test_results_are_truncated_sanitized_and_may_contain_media(store):
    def get_long_text() -> str:
        return "a" * 200_000 + "END"

    def get_invalid_text() -> dict:
        return {"half": "\ud83d", "nul": "\x00"}

    def get_image() -> list:
        return ["A dot.", Image(b"png", "image/png")]

    calls = [call("get_long_text"), call("get_invalid_text"), call("get_image")]
    chat, _ = create_scripted_chat(
        None, calls, "OK.", tools=[get_long_text, get_invalid_text, get_image], store=store
    )
    await chat.send("Go \udc00")
    first, second, third = (await Agent(store=store).conversation(chat.id).messages())[2:5]
    assert len(first.text) < 100_200
    assert first.text.endswith("END")
    assert "100003 of 200003 characters left out" in first.text
    assert second.text == '{"half":"\ufffd","nul":"\\u0000"}'
    assert (third.text, third.media[0].blob.data) == ("A dot.", b"png")


async def test_a_tool_reports_progress_cites_and_ends_the_run():
    def finish_run(context: ToolContext) -> str:
        context.progress("Half-way.", {"done": 1})
        context.cite(Source("Manual", "https://example.com"))
        context.stop("handed_off")
        return "OK"

    chat, _ = create_scripted_chat(
        None, Say("Let me see.", [call("finish_run")]), tools=[finish_run]
    )
    run = chat.send("Go.")
    progress = [(event.text, event.data) async for event in run if event.type == "tool_progress"]
    result = await run
    assert progress == [("Half-way.", {"done": 1})]
    assert (result.status, result.reason) == ("done", "handed_off")
    assert result.sources == (Source("Manual", "https://example.com"),)


async def test_two_tools_cannot_share_a_name():
    def Duplicates():
        return [tool(lambda: 1, name="one"), tool(lambda: 2, name="one")]

    chat, _ = create_scripted_chat(create_root(Duplicates))
    with pytest.raises(UsageError, match="'one' is already rendered by Root > Duplicates"):
        await chat.send("Go.")


async def test_stop_iteration_and_an_unserializable_result_are_reported_accurately():
    def raise_stop_iteration() -> str:
        return next(iter([]))

    def get_unserializable_value() -> object:
        return object()

    chat, _ = create_scripted_chat(
        None,
        [call("raise_stop_iteration"), call("get_unserializable_value")],
        "OK.",
        tools=[raise_stop_iteration, get_unserializable_value],
    )
    await chat.send("Go.")
    stop_iteration_result, unserializable_result = await get_tool_results(chat)
    assert "failed with RuntimeError" in stop_iteration_result
    assert "The call succeeded" in unserializable_result


@pytest.mark.parametrize("options", [{"audience": "User"}, {"aliases": "reset"}])
def test_an_invalid_option_that_would_expose_a_tool_is_rejected(options):
    with pytest.raises(UsageError, match=f"The {min(options)} of the tool 'wipe'"):
        tool(lambda: None, name="wipe", **options)


async def test_a_policy_can_decide_by_intent():
    def deny_actions(proposal):
        return Decision("deny" if proposal.tool.options.get("intent") == "action" else "allow")

    tools = [tool(lambda: "Ran.", name=intent, intent=intent) for intent in ("action", "compute")]
    steps = [call("action"), call("compute")], "OK."
    chat, _ = create_scripted_chat(None, *steps, tools=tools, policy=deny_actions)
    await chat.send("Go.")
    assert [text == "Ran." for text in await get_tool_results(chat)] == [False, True]
