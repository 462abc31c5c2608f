"""A node on which the message "poison" kills the process while all other runs are in a model call.

Usage: python -m tests.durability.poison_node STORE_PATH POISON_COUNT
"""

import asyncio
import logging
import os
import sys

from tests.waiting import simulate_latency, wait_until
from viewfinder import Agent, work

CRASH_EXIT_CODE = 9
AGENT_NAMES = ("sales", "support")
HEALTHY_COUNT = 6


class FastClockLoop(asyncio.SelectorEventLoop):
    """Its timers run 200 times faster, so that a model call can take minutes."""

    def time(self):
        return super().time() * 200


async def generate_reply(request):
    if request.messages[-1].text == "poison":
        await simulate_latency(30)
        os._exit(CRASH_EXIT_CODE)
    await simulate_latency(60)
    return "OK."


async def run_node(store_path, poison_count):
    agents = [Agent(name=name, model=generate_reply, store=store_path) for name in AGENT_NAMES]
    if not await agents[0].conversations():
        runs = [
            agent.conversation(f"{agent.name}-{index}").send("Hello")
            for agent in agents
            for index in range(HEALTHY_COUNT)
        ]
        runs += [agents[0].conversation("poison").send("poison") for _ in range(poison_count)]
        await asyncio.gather(*(run.accepted() for run in runs))

    async def is_finished():
        return not any([await agent.conversations(status="running") for agent in agents])

    async with asyncio.TaskGroup() as group:
        group.create_task(work(*agents))
        await wait_until(is_finished, timeout=None, interval=0.02)
        os._exit(0)


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    asyncio.run(run_node(sys.argv[1], int(sys.argv[2])), loop_factory=FastClockLoop)
