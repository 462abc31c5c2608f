"""CPU time of the commands' start-up, and of the terminal app on long conversations and answers."""

import asyncio
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests import waiting
from viewfinder import Agent, tool
from viewfinder.testing import Say, ScriptedModel, call
from viewfinder.tui import ChatApp, Transcript

SCREEN_SIZE = (120, 40)
CHUNK_LENGTH = 500
AGENT_SOURCE = "from viewfinder import Agent\nagent = Agent(model=lambda request: 'OK')"
PYTHON_ARGUMENTS = [
    "-c 'import viewfinder'",
    "-m viewfinder --help",
    "-m viewfinder run app.py hi",
    "-m viewfinder chat app.py",
    "-m viewfinder render app.py",
]

# The polling is part of the measured CPU time, so it is infrequent.
wait_until = partial(waiting.wait_until, interval=0.01)


def repeat_line(template):
    return "".join(template.format(index=index) for index in range(5000))


ANSWERS = frozendict(
    {
        "prose": repeat_line("Paragraph **{index}** has `code` and some more words.\n\n"),
        "one code block": "```python\n" + repeat_line("total_{index} = add(a, {index})  # why\n"),
        "one list": repeat_line("- Item *{index}* has some more words.\n"),
        "one table": "| a | b |\n|---|---|\n" + repeat_line("| {index} | some words |\n"),
        "one line": "word " * 50_000,
    }
)


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_start_up(arguments, directory):
    durations = []
    for _ in range(5):
        start = get_child_cpu_seconds()
        subprocess.run(
            [sys.executable, *shlex.split(arguments)],
            cwd=directory,
            env=os.environ | {"XDG_DATA_HOME": directory},
            input=b"",
            capture_output=True,
            check=True,
        )
        durations.append(get_child_cpu_seconds() - start)
    return f"python {arguments}: {statistics.median(durations):.2f} s"


async def time_conversation_load(message_count):
    agent = Agent(model=ScriptedModel())
    chat = agent.conversation()
    roles = ["user", "assistant"] * (message_count // 2)
    await chat.import_messages(
        [{"role": role, "content": f"**Line** {index}."} for index, role in enumerate(roles)]
    )
    start = time.process_time()
    app = ChatApp(agent, chat)
    async with app.run_test(size=SCREEN_SIZE):
        await wait_until(lambda: f"Line {message_count - 1}." in app.query_one(Transcript).text)
        return f"open {message_count:,} messages: {time.process_time() - start:.2f} s"


async def time_streaming(label, text):
    chunks = [text[start : start + CHUNK_LENGTH] for start in range(0, len(text), CHUNK_LENGTH)]
    app = ChatApp(Agent(model=ScriptedModel(Say(chunks, delay=0.01))))
    async with app.run_test(size=SCREEN_SIZE):
        app.view.send("Go")
        await wait_until(lambda: app.view.state.status == "running")
        stalls = []  # The CPU time that other tasks take between two wake-ups of this one.
        while app.view.state.status == "running":
            start = time.process_time()
            await asyncio.sleep(0.001)
            stalls.append(time.process_time() - start)
    return (
        f"{label}, {len(text) // 1000} kB: {sum(stalls):.1f} s, "
        f"longest stall {max(stalls) * 1000:.0f} ms"
    )


async def time_approval(line_count):
    diff = "+a new line of code\n" * line_count

    @tool(requires_approval=True, preview=lambda _: {"diff": diff})
    def edit_file() -> None:
        """Edit a file."""

    app = ChatApp(Agent(model=ScriptedModel(call("edit_file")), tools=[edit_file]))
    async with app.run_test(size=SCREEN_SIZE) as pilot:
        start = time.process_time()
        app.view.send("Go")
        await wait_until(lambda: app.query_one("WaitPanel").size.height)
        await pilot.press("y")
        return f"a diff of {line_count:,} lines: {time.process_time() - start:.2f} s"


def main():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "app.py").write_text(AGENT_SOURCE)
        for arguments in PYTHON_ARGUMENTS:
            print(time_start_up(arguments, directory))
    for message_count in (10, 10, 20_000):  # The first includes one-time initialization.
        print(asyncio.run(time_conversation_load(message_count)))
    for label, text in ANSWERS.items():
        print(asyncio.run(time_streaming(label, text)))
    for line_count in (10, 20_000):
        print(asyncio.run(time_approval(line_count)))


if __name__ == "__main__":
    main()
