"""Times an MCP call over stdio: in the bare SDK, and as one tick of an agent.

python3 scripts/bench.py coding_mcp
"""

import asyncio
import sys
import time

import mcp
from mcp.server.mcpserver import MCPServer

from viewfinder import Agent
from viewfinder.kit.mcp import MCP
from viewfinder.testing import ScriptedModel, call

CALL_COUNT = 200


async def add_integers(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def serve_tools(tool_count):
    server = MCPServer("sums", log_level="ERROR")
    for index in range(tool_count):
        server.add_tool(add_integers, name=f"add_integers{index or ''}")
    server.run()


async def report_call_duration(label, make_calls):
    await make_calls(1)
    start = time.perf_counter()
    await make_calls(CALL_COUNT)
    print(f"{label:<40}{(time.perf_counter() - start) / CALL_COUNT * 1000:>8.2f} ms", flush=True)


async def time_agent(label, tool):
    async def make_calls(call_count):
        agent.model.add(*[call("add_integers", a=1, b=2)] * call_count, "Done.")
        await agent.task("Go.")
        assert agent.model.requests[-1].messages[-1].text == "3"

    async with Agent(model=ScriptedModel(), tools=[tool], max_ticks=CALL_COUNT + 1) as agent:
        await report_call_duration(label, make_calls)


async def time_sdk(label, command):
    async def make_calls(call_count):
        for _ in range(call_count):
            await client.call_tool("add_integers", {"a": 1, "b": 2})

    parameters = mcp.StdioServerParameters(command=command[0], args=command[1:])
    async with mcp.Client(parameters) as client:
        await report_call_duration(label, make_calls)


async def main():
    await time_agent("a tick with a Python tool", add_integers)
    for tool_count in (1, 100):
        command = [sys.executable, __file__, str(tool_count)]
        await time_sdk(f"{tool_count} tools: a call in the SDK", command)
        await time_agent(f"{tool_count} tools: a tick with an MCP call", MCP(command))


if __name__ == "__main__":
    if len(sys.argv) > 1:  # The benchmark starts this file again as its MCP server.
        serve_tools(int(sys.argv[1]))
    else:
        asyncio.run(main())
