"""CPU time of the library's features, each at a usual size and at ten times that.

    python3 scripts/bench.py library [WORD ...]    Only the cases whose labels contain a WORD

The model answers immediately and in the process, so a figure is the library's own overhead. If a
case's cost per unit rises with its size, its total cost is superlinear.
"""

import asyncio
import gc
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from viewfinder import (
    Agent,
    Image,
    Message,
    Request,
    Section,
    System,
    Table,
    Timeline,
    component,
    tool,
    use_state,
    use_tick,
)
from viewfinder.kit import SubAgents
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from viewfinder.testing import Say, ScriptedModel, call


class Case(NamedTuple):
    label: str
    measure: Callable[[int], Awaitable[float]]
    """Takes a size, and returns CPU seconds per `unit`."""
    unit: str
    usual_size: int


@dataclass
class Row:
    id: int
    name: str


class CyclicModel(ScriptedModel):
    """Repeats `steps` indefinitely, and retains no request."""

    def __init__(self, *steps):
        super().__init__()
        self._cycle = steps

    async def complete(self, request, emit):
        if not self.steps:
            self.add(*self._cycle)
        reply = await super().complete(Request(request.messages[-1:]), emit)
        self.requests.clear()
        return reply


async def send_ping() -> str:
    return "pong"


async def measure_cpu(action, repeats=7):
    """Return the median CPU seconds of `action`, after one call to warm up."""
    await action()
    gc.collect()
    durations = []
    for _ in range(repeats):
        start = time.process_time()
        await action()
        durations.append(time.process_time() - start)
    return statistics.median(durations)


async def measure_tick(root=None, *, step=None, tick_count=20, **agent_options):
    """Return the CPU seconds per tick of a run that repeats `step`, and then answers."""
    model = CyclicModel(*[step or call("send_ping")] * (tick_count - 1), "OK.")
    agent = Agent(root, model=model, **agent_options)
    run_cpu = await measure_cpu(lambda: agent.task("Go.", max_ticks=tick_count), repeats=5)
    return run_cpu / tick_count


async def measure_turn(root, history):
    chat = Agent(root, model=CyclicModel("OK.")).conversation()
    await chat.import_messages(history)
    return await measure_cpu(lambda: chat.send("Go."))


def build_history(count):
    roles = ("user", "assistant")
    return [Message.of(roles[index % 2], f"{index} " + "word " * 40) for index in range(count)]


def build_image_messages(count):
    return [
        Message.of("user", ["Look.", Image(bytes([index]) * 500_000, "image/png")])
        for index in range(count)
    ]


async def measure_components(count):
    @component
    def Item(index):
        value = use_state("value", index)
        section = Section(f"Item {value.value}", id=f"item{index}")
        if index % 10 >= 3:
            return section

        @tool(name=f"set_{index}")
        async def set_value(to: int, note: str = "") -> str:
            """Set the value."""
            value.update(lambda old: old + to)
            return "OK"

        return [section, set_value]

    @component
    def Root():
        return [System("Rules."), [Item(index, key=index) for index in range(count)], Timeline()]

    return await measure_tick(Root, step=call("set_0", to=1))


async def measure_offered_tools(count):
    unused_tools = [tool(send_ping, name=f"t{index}") for index in range(count)]
    return await measure_tick(tools=[*unused_tools, send_ping])


async def measure_changing_section(tick_count):
    root = component(lambda: [Section(use_tick().number, id="n"), send_ping, Timeline()])
    return await measure_tick(root, tick_count=tick_count)


async def measure_concurrent_calls(count):
    tools = [tool(send_ping, concurrent=True)]
    tick_cpu = await measure_tick(step=[call("send_ping")] * count, tick_count=2, tools=tools)
    return tick_cpu * 2 / count


async def measure_state_change(row_count):
    def create_rows():
        return [Row(index, "name") for index in range(row_count)]

    @component
    def Root():
        rows = use_state("rows", create_rows, type=list[Row])

        async def add_row() -> None:
            rows.value.append(Row(0, "new"))

        return [Section(len(rows.value), id="count"), add_row, Timeline()]

    return await measure_tick(Root, step=call("add_row"), tick_count=10)


async def measure_table(row_count):
    rows = [{"id": index, "name": "name", "paid": True} for index in range(row_count)]
    return await measure_tick(
        component(lambda: [Section(Table(rows), id="t"), send_ping, Timeline()])
    )


async def measure_token_budget(message_count):
    return await measure_turn(Timeline(max_tokens=8000), build_history(message_count))


async def measure_custom_timeline(message_count):
    def truncate_old_messages(history):
        old = [Message.of(message.role, message.text[:40]) for message in history.messages[:-10]]
        return [old, history.messages[-10:], history.pending]

    return await measure_turn(Timeline(render=truncate_old_messages), build_history(message_count))


async def measure_request_encoding(model_class, build_messages, count):
    model = model_class("model", api_key="unused")
    request = Request(build_messages(count), "Rules.")

    async def encode_request():
        model.body(request)

    return await measure_cpu(encode_request)


async def measure_cold_open(message_count):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.db")
        model = CyclicModel(*[call("send_ping")] * 9, "OK.")  # Each run adds 20 messages.
        async with Agent(model=model, tools=[send_ping], store=path) as agent:
            for _ in range(message_count // 20):
                await agent.task("Go.", conversation="c")

        async def load_messages():
            async with Agent(store=path) as new_agent:
                assert len(await new_agent.conversation("c").messages()) == message_count

        return await measure_cpu(load_messages, repeats=3)


async def measure_typed_output(row_count):
    text = json.dumps({"value": [{"id": index, "name": "name"} for index in range(row_count)]})
    chunks = [text[start : start + 4] for start in range(0, len(text), 4)]
    agent = Agent(model=CyclicModel(Say(chunks)))
    return await measure_cpu(lambda: agent.task("Go.", schema=list[Row]), repeats=3)


async def measure_parallel_subagents(count):
    subagents = SubAgents(Agent(name="a", model=CyclicModel("OK.")), max_tasks=count)
    step = call("subagent", parallel=[{"agent": "a", "task": "Go."}] * count)
    tick_cpu = await measure_tick(step=step, tick_count=2, tools=[subagents])
    return tick_cpu * 2 / count


async def measure_queued_sends(count):
    agent = Agent(model=CyclicModel("OK."))

    async def send_messages():
        chat = agent.conversation()
        await asyncio.gather(*(chat.send("Go.") for _ in range(count)))

    return await measure_cpu(send_messages, repeats=3) / count


def iter_encoding_cases():
    for model_class in (OpenAIChat, OpenAIResponses, Anthropic, Gemini):
        for content, build_messages, usual_size in [
            ("messages", build_history, 1000),
            ("images", build_image_messages, 2),
        ]:
            label = f"{content} in a request to {model_class.__name__}"
            measure = partial(measure_request_encoding, model_class, build_messages)
            yield Case(label, measure, "request", usual_size)


CASES = [
    Case("components with state and 30 percent tools", measure_components, "tick", 100),
    Case("tools offered", measure_offered_tools, "tick", 50),
    Case("ticks with a changing section", measure_changing_section, "tick", 100),
    Case("concurrent calls in one reply", measure_concurrent_calls, "call", 50),
    Case("rows of state changed each tick", measure_state_change, "tick", 1000),
    Case("rows in a table", measure_table, "tick", 100),
    Case("messages under a budget", measure_token_budget, "turn", 1000),
    Case("messages through a custom timeline", measure_custom_timeline, "turn", 1000),
    *iter_encoding_cases(),
    Case("messages opened cold from sqlite", measure_cold_open, "open", 1000),
    Case("rows of typed output streamed", measure_typed_output, "answer", 100),
    Case("sub agents in parallel", measure_parallel_subagents, "child", 6),
    Case("sends queued on one conversation", measure_queued_sends, "send", 200),
]


async def main(words):
    for case in CASES:
        if not words or any(word in case.label for word in words):
            sizes = (case.usual_size, 10 * case.usual_size)
            cells = [f"{size:>6}: {await case.measure(size) * 1000:8.3f}" for size in sizes]
            print(f"{case.label:48} {'  '.join(cells)} ms per {case.unit}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
