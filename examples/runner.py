"""A runner: middleware that replaces an agent's tools with one `execute` command.

The model writes a script that chains the tools, so a job takes one tick rather than many. The
script is untrusted, so it runs in a sandbox that you provide, and reaches the tools only through
the function that the sandbox is given.
"""

import json
import shlex
from collections.abc import Awaitable, Callable
from typing import Any

from viewfinder import (
    Agent,
    ConversationInfo,
    Frame,
    Middleware,
    ToolContext,
    ToolError,
    to_json,
    tool,
)

type CallTool = Callable[[str, dict[str, Any]], Awaitable[Any]]
type Sandbox = Callable[[str, CallTool], Awaitable[str]]

# A policy sees only `execute`, so a tool with any of these options must stay a separate tool.
PERMISSION_OPTIONS = {"requires_approval", "access", "audience"}


class Runner(Middleware):
    """Offers `execute`, which runs a script in `sandbox`. `language` describes its syntax."""

    def __init__(self, sandbox: Sandbox, language: str):
        self.sandbox = sandbox
        self.language = language

    async def frame(self, frame: Frame, conversation: ConversationInfo) -> None:
        commands = {
            name: candidate
            for name, candidate in frame.tools.items()
            if PERMISSION_OPTIONS.isdisjoint(candidate.options)
        }
        specs = "\n".join(json.dumps(to_json(command.spec)) for command in commands.values())

        @tool(description=f"Run a script. {self.language} It can call:\n{specs}")
        async def execute(script: str, context: ToolContext) -> str:
            async def call_tool(name: str, arguments: dict[str, Any]) -> Any:
                if name not in commands:
                    raise ToolError(f"There is no command {name!r}.")
                command = commands[name]
                return await command.run(command.validate(arguments), context)

            return await self.sandbox(script, call_tool)

        frame.tools = {name: other for name, other in frame.tools.items() if name not in commands}
        frame.tools["execute"] = execute


async def run_script_lines(script: str, call_tool: CallTool) -> str:
    """Run each line of `script` as one tool call, and return the last result.

    This minimal sandbox can only call tools. Replace it with a container or a WASM runtime to
    give the model a real language.
    """
    last_result = ""
    for line in script.splitlines():
        words = shlex.split(line)
        if not words:
            continue
        name, *assignments = words
        arguments = {}
        for assignment in assignments:
            key, _, value = assignment.partition("=")
            arguments[key] = value.replace("$_", last_result)
        last_result = str(await call_tool(name, arguments))
    return last_result


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


LANGUAGE = "Each line is `command name=value ...`, and $_ is the result of the line before."
agent = Agent(model="local", tools=[add, multiply], middleware=[Runner(run_script_lines, LANGUAGE)])
