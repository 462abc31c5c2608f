"""One node of benchmarks/postgres.py. It reads workloads from stdin, and prints their results.

python postgres_node.py FRAMEWORK[-VARIANT] DATABASE_URL    An empty URL means no database.
"""

import asyncio
import contextlib
import json
import statistics
import sys
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

# Each environment has only one of the frameworks.
lazy from langchain_core.messages import AIMessage
lazy from langgraph.checkpoint.memory import InMemorySaver
lazy from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
lazy from langgraph.graph import START, MessagesState, StateGraph
lazy from langgraph.prebuilt import ToolNode, tools_condition
lazy from psycopg.rows import dict_row
lazy from psycopg_pool import AsyncConnectionPool

lazy from viewfinder import Agent, ConversationInfo, ToolCall, work
lazy from viewfinder.events import Recorded

CALLS_PER_RUN = 9
APPENDS_PER_CONVERSATION = 20
GREETING_DURATION = 0.03
"""Seconds that a greeting continues after its first text, so that the text is delivered first."""
WARM_UP_SAMPLE_COUNT = 10
SAMPLE_COUNT = 100


class Framework(NamedTuple):
    stream_turn: Callable[[str], AsyncIterator[str]]
    """Sends a prompt in a new conversation, and yields the text of the answer."""
    store: Any = None


async def add_integers(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@contextlib.asynccontextmanager
async def open_viewfinder(url, variant):
    """The variant "sender" starts no worker."""

    async def generate_reply(request):
        step = len(request.messages) // 2
        if request.messages[0].text == "greet":
            yield "Hello"
            await asyncio.sleep(GREETING_DURATION)
        elif step < CALLS_PER_RUN:
            yield ToolCall(f"call{step}", "add_integers", {"a": step, "b": 1})
        else:
            yield f"done {request.messages[-1].text}"

    async def stream_turn(prompt):
        async for event in agent.conversation().send(prompt):
            if event.type == "text_delta":
                yield event.text

    async with Agent(model=generate_reply, tools=[add_integers], store=url or None) as agent:
        has_worker = variant != "sender"
        worker = asyncio.create_task(work(agent) if has_worker else asyncio.Event().wait())
        await agent.conversations()  # Connects, and creates the tables.
        if url and has_worker:
            await wait_for_worker(agent.store)
        yield Framework(stream_turn, agent.store)
        worker.cancel()
        await asyncio.wait([worker])


async def wait_for_worker(store):
    while not await store.dispatch(ConversationInfo("-", "agent")):
        await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def open_langgraph(url, variant):
    """The variant is LangGraph's `durability` option."""

    async def generate_reply(state, writer):
        messages = state["messages"]
        step = len(messages) // 2
        if messages[0].content == "greet":
            writer("Hello")
            await asyncio.sleep(GREETING_DURATION)
            return {"messages": [AIMessage("Hello")]}
        if step < CALLS_PER_RUN:
            call = {"id": f"call{step}", "name": "add_integers", "args": {"a": step, "b": 1}}
            return {"messages": [AIMessage("", tool_calls=[call])]}
        text = f"done {messages[-1].content}"
        writer(text)
        return {"messages": [AIMessage(text)]}

    async def select_next_node(state):  # A sync function would be run in a thread.
        return tools_condition(state)

    def stream_turn(prompt):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        state = {"messages": [("user", prompt)]}
        return graph.astream(state, config, stream_mode="custom", durability=variant or None)

    async with contextlib.AsyncExitStack() as stack:
        saver = InMemorySaver()
        if url:
            settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
            pool = AsyncConnectionPool(url, min_size=10, kwargs=settings, open=False)
            saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
            await saver.setup()
        builder = StateGraph(MessagesState)
        builder.add_node("model", generate_reply)
        builder.add_node("tools", ToolNode([add_integers]))
        builder.add_edge(START, "model")
        builder.add_edge("tools", "model")
        builder.add_conditional_edges("model", select_next_node)
        graph = builder.compile(saver)
        yield Framework(stream_turn)


async def repeat_concurrently(job, concurrency, seconds):
    """Repeat `job` in `concurrency` tasks. Return the sum of its results, and the elapsed time."""
    start = time.perf_counter()

    async def repeat_job():
        count = 0
        while time.perf_counter() - start < seconds:
            count += await job()
        return count

    counts = await asyncio.gather(*(repeat_job() for _ in range(concurrency)))
    return sum(counts), time.perf_counter() - start


async def measure_ticks(framework, concurrency, seconds):
    async def run_conversation():
        chunks = [text async for text in framework.stream_turn("count")]
        assert "".join(chunks) == f"done {CALLS_PER_RUN}"
        return CALLS_PER_RUN + 1

    return await repeat_concurrently(run_conversation, concurrency, seconds)


async def measure_appends(framework, concurrency, seconds):
    """Append batches of about a tick's size directly to the store."""

    async def write_conversation():
        info = ConversationInfo(uuid.uuid4().hex, "agent")
        for _ in range(APPENDS_PER_CONVERSATION):
            batch = [
                Recorded("step", "x" * 200, seq=info.seq + offset, at=time.time())
                for offset in (1, 2)
            ]
            info = info.after(batch)
            await framework.store.append(info, batch)
        return APPENDS_PER_CONVERSATION

    return await repeat_concurrently(write_conversation, concurrency, seconds)


async def measure_first_text(framework):
    """Return the median and the 95th percentile of the seconds until the first text."""
    latencies = []
    for _ in range(WARM_UP_SAMPLE_COUNT + SAMPLE_COUNT):
        start = time.perf_counter()
        arrival_times = [time.perf_counter() async for _ in framework.stream_turn("greet")]
        latencies.append(arrival_times[0] - start)
        await asyncio.sleep(0.02)  # Lets background writes finish before the next sample.
    samples = latencies[WARM_UP_SAMPLE_COUNT:]
    return statistics.median(samples), statistics.quantiles(samples, n=20)[-1]


async def main(framework_name, url):
    name, _, variant = framework_name.partition("-")
    open_framework = {"viewfinder": open_viewfinder, "langgraph": open_langgraph}[name]
    workloads = {
        "ticks": measure_ticks,
        "appends": measure_appends,
        "first_text": measure_first_text,
    }
    async with open_framework(url, variant) as framework:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            workload, *arguments = json.loads(line)
            print(json.dumps(await workloads[workload](framework, *arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
