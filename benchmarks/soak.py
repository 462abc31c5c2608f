"""Memory over 100,000 runs with state and a tool call. It should stay flat. Linux only.

Half are bare tasks on the memory store. Half are new conversations on SQLite, which fill the cache.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.support.processes import read_memory_mb
from viewfinder import Agent, Section, Timeline, component, use_effect, use_state
from viewfinder.testing import call

CONCURRENCY = 50


@component
def Counter():
    count = use_state("count", 0)
    use_effect(lambda: None)

    async def increment_count() -> None:
        count.update(lambda value: value + 1)

    return [Section(count.value, id="count"), increment_count, Timeline()]


async def generate_reply(request):
    return call("increment_count") if request.messages[-1].role == "user" else "Done."


async def main(run_count):
    with tempfile.TemporaryDirectory() as directory:
        stores = (None, Path(directory, "log.db"))
        agents = [Agent(Counter, model=generate_reply, store=store) for store in stores]
        for finished_count in range(CONCURRENCY, run_count + 1, CONCURRENCY):
            tasks = [agents[index % 2].task("Go.") for index in range(CONCURRENCY)]
            answers = await asyncio.gather(*tasks)
            assert answers == ["Done."] * CONCURRENCY
            if finished_count % (run_count // 10) == 0:
                print(f"{finished_count:7} runs {read_memory_mb(os.getpid()):6.1f} MB", flush=True)
        for agent in agents:
            await agent.aclose()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
