"""What `mypy --strict` accepts and rejects in users' code. `# error` marks each rejected line."""

import subprocess
import sys
from pathlib import Path

import pytest

import viewfinder

API_PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from viewfinder import (
    Agent, Node, Section, ToolContext, component, tool, use_data, use_state,
)
from viewfinder.kit import use_knob


@dataclass
class Person:
    name: str


@tool(read_only=True)
def find(name: str, context: ToolContext[list[Person]]) -> Person:
    return assert_type(context.deps[0], Person)


async def load_ids() -> list[int]:
    return []


@component
async def People(title: str) -> Node:
    count = use_state("count", 0)
    assert_type(count.value, int)
    assert_type(use_state("all", [], type=list[Person]).value, list[Person])
    assert_type(use_state("one", None, type=Person | None).value, Person | None)
    assert_type(use_knob("tone", "plain").value, str)
    assert_type(await use_data("ids", load_ids), list[int])
    count.set("one")  # error
    return Section(title, id="people")


async def main(agent: Agent) -> None:
    People("Staff", key=1)
    People(3)  # error
    find(3)  # error
    assert_type(await agent.task("Hi"), str)
    assert_type(await agent.task("Who?", schema=list[Person]), list[Person])
    assert_type(agent.task_sync("Who?", schema=Person), Person)
    await agent.task("Hi", temprature=0)  # error
    run = agent.conversation().send("Who?", schema=Person)
    async for event in run:
        if event.type == "text_delta":
            assert_type(event.text, str)
    assert_type((await run).output, Person)
"""

PROPS_PROGRAM = """
from typing import assert_type

from viewfinder import Component, Element, Node, Timeline, component


@component
def People(
    title: str, size: int = 1, ratio: float = 1, note: str = "", *, flag: bool = False
) -> Node: ...
@component
async def Empty() -> Node: ...
@component
def Group(*children: str, size: int = 0) -> Node: ...
@component
def Choice[T](items: list[T], default: T) -> Node: ...


assert_type(People("Staff", key=1), Element)
People(title="Staff", key="a")
People("Staff", 2, key=1)
People("Staff", 2, 0.5, key=1, flag=True)
People("Staff", 2, 0.5, "Note", key=1)
People("Staff", size=2, key=1)
Empty(key=1)
Group(key=1)
Group("a", "b", key=1, size=2)
Group("a", "b", "c", "d", "e", key=1)
Group(*["a", "b"], key=1)
Choice(items=[1], default=1, key=1)
Timeline(limit=3, key=1)
any_component: Component[...] = People
any_component(1, 2, other=3, key=1)

People(3, key=1)  # error
People(title=3, key=1)  # error
People(titel="Staff", key=1)  # error
People(key=1)  # error
People("Staff", "two", key=1)  # error
People("Staff", 2, "half", key=1)  # error
People("Staff", title="Staff", key=1)  # error
People("Staff", flag="yes", key=1)  # error
People("Staff", key=[1])  # error
Empty(1)  # error
Empty(1, key=1)  # error
Empty(1, 2, 3, 4, key=1)  # error
Group("a", 1, key=1)  # error
Timeline(limt=3, key=1)  # error

# The known limits: a generic component's props must be named, and four are not checked.
Choice([1], 1, key=1)  # error
People(1, 2, 3, 4, key=1)
"""

TEMPLATES_PROGRAM = """
from viewfinder import (
    Agent, Code, Decision, Event, LanguageModel, Message, Section, TickEnd, ToolContext, tool,
)


async def main(agent: Agent, model: LanguageModel, tick: TickEnd, context: ToolContext) -> None:
    text = t"Hello, {agent.name}."
    Agent(instructions=text)
    Section(text, Code(text), Event(text), id="greeting", title=text)
    Message.of("user", [text])
    Decision("deny", text)
    tool(description=text)
    tick.keep_going(text)
    context.progress(text)
    await agent.task(text)
    await agent.conversation().send([text])
    await model.generate(text, system=text)
    Section(id="greeting", title=3)  # error
"""

PACKAGE_DIRECTORY = Path(viewfinder.__file__).parent
PACKAGES = [
    ".".join(path.parent.relative_to(PACKAGE_DIRECTORY.parent).parts)
    for path in sorted(PACKAGE_DIRECTORY.rglob("__init__.py"))
]
MODULES = [*PACKAGES, "viewfinder.events", "viewfinder.testing.stores"]
IMPORTS_PROGRAM = "\n".join(
    f"from {module} import Misspelt{index}  # error" for index, module in enumerate(MODULES)
)

PROGRAMS = {
    "api": API_PROGRAM,
    "props": PROPS_PROGRAM,
    "templates": TEMPLATES_PROGRAM,
    "imports": IMPORTS_PROGRAM,
}


@pytest.fixture(scope="module")
def mypy_report(tmp_path_factory):
    """The output lines of one mypy process that checks all programs."""
    directory = tmp_path_factory.mktemp("programs")
    for name, source in PROGRAMS.items():
        (directory / f"{name}.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--strict", "."]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    return process.stdout.splitlines()


@pytest.mark.parametrize("name", PROGRAMS)
def test_mypy_rejects_exactly_the_marked_lines(mypy_report, name):
    errors = [line for line in mypy_report if line.startswith(f"{name}.py:") and ": error:" in line]
    actual = {int(error.split(":")[1]) for error in errors}
    source_lines = enumerate(PROGRAMS[name].splitlines(), 1)
    expected = {number for number, line in source_lines if line.endswith("# error")}
    assert actual == expected, "\n".join(errors)
