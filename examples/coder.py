"""A coding agent for the current directory, with a search sub-agent and a verification gate.

    viewfinder chat examples/coder.py --model anthropic:claude-sonnet-4-5

It asks before it writes a file or runs a command. After any change it cannot finish until the
project's check passes. That check needs no approval: set it with the CHECK environment variable.
"""

import asyncio
import os
from pathlib import Path

from viewfinder import Agent, Section, System, Timeline, component, use_data
from viewfinder.kit import SubAgents, coding_tools, gate, use_gate

ROOT = Path.cwd()
CHECK_COMMAND = os.environ.get("CHECK", "pytest -q")

tools = coding_tools(ROOT)
(bash,) = coding_tools(ROOT, only=["bash"])

scout_agent = Agent(
    name="scout",
    description="Searches the code, and reports where things are. It changes nothing.",
    instructions="Find what is asked for. Answer in a few lines, with paths and line numbers.",
    tools=coding_tools(ROOT, read_only=True),
)


async def run_check() -> bool | str:
    """Return True if the check passes, and otherwise the end of its output."""
    output = await bash(f"({CHECK_COMMAND}) && echo && echo PASSED")
    return output.rstrip().endswith("\nPASSED") or output[-4000:]


verification_gate = gate(
    f"`{CHECK_COMMAND}` must pass. It is run for you when you finish.",
    when=lambda tick: bool({"write", "edit", "bash"} & set(tick.tools)),
    verify=run_check,
)


@component
async def Conventions():
    path = ROOT / "AGENTS.md"

    async def read_conventions() -> str:
        return await asyncio.to_thread(path.read_text, "utf-8-sig") if path.exists() else ""

    text = await use_data("conventions", read_conventions)
    return text and Section(text, id="conventions", title="The project's conventions")


@component
def Coder():
    return [
        System("""
            You are a careful programmer. Read before you edit, and make the smallest change that
            does the job. Send the scout for broad searches, to keep your own context small.
        """),
        Conventions(),
        tools,
        SubAgents(scout_agent, background=False),
        use_gate("verified", verification_gate).element,
        Timeline(),
    ]


agent = Agent(Coder, model="local")
