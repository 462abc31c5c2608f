"""One node of a test deployment: a gateway and its worker. It prints its URL when it is ready.

python -m tests.cluster.node STORE DIRECTORY [LEASE]
"""

import asyncio
import os
import random
import sys
from pathlib import Path

from tests.waiting import simulate_latency
from viewfinder import Agent, ToolCall, ToolContext, tool
from viewfinder.gateway import Limits, serve
from viewfinder.stores import PostgresStore


def create_agent(store, directory):
    async def record_execution(context):
        """Write the call's id outside the store, as a real side effect would."""
        with open(directory / "executions", "ab", buffering=0) as file:
            file.write(f"{context.call_id}\n".encode())
        await simulate_latency(random.uniform(0.5, 1.5))
        return "ok"

    async def charge_card(context: ToolContext) -> str:
        return await record_execution(context)

    @tool(idempotent=True)
    async def find_order(context: ToolContext) -> str:
        return await record_execution(context)

    @tool(idempotent=True)
    async def crash_process() -> str:
        os._exit(1)

    async def stream_reply(request):
        """Call tools until the file `finish` exists, so that every failure interrupts a run."""
        if request.messages[0].text == "crash":
            yield ToolCall("", "crash_process", {})
            return
        for word in ("One ", "moment, ", "please."):
            yield word
            await simulate_latency(random.uniform(0.4, 1))
        if not (directory / "finish").exists():
            yield ToolCall("", random.choice(["charge_card", "find_order"]), {})

    tools = [charge_card, find_order, crash_process]
    return Agent(model=stream_reply, tools=tools, store=store, max_ticks=1000)


def main(location, directory, lease=None):
    store = PostgresStore(location, lease=float(lease)) if lease else location
    server = serve(
        create_agent(store, Path(directory)),
        port=0,
        token="test",
        limits=Limits(messages_per_minute=10**6, requests_per_minute=10**6),
        on_ready=lambda url: print(url, flush=True),
    )
    asyncio.run(server)


if __name__ == "__main__":
    main(*sys.argv[1:])
