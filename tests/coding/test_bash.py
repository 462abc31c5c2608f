"""The `bash` tool."""

import asyncio
import os
import tracemalloc
from pathlib import Path

import pytest

from tests.support import create_scripted_chat, get_tool_results
from tests.waiting import wait_until
from viewfinder import ToolError
from viewfinder.kit.coding import coding_tools
from viewfinder.testing import call

BLOCK_FOREVER = "tail -f /dev/null"


def has_exited(pid):
    try:
        os.kill(int(pid), 0)
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()  # A container may never reap it.
    except OSError as error:
        return isinstance(error, ProcessLookupError)


async def test_the_result_has_stdout_stderr_and_the_exit_status(tools, root):
    assert await tools.bash("pwd; echo err >&2; exit 3") == f"{root}\nerr\n[Exit code 3.]"
    assert await tools.bash("cat") == "[No output.]"
    assert await tools.bash("kill -9 $$") == "[Killed by signal 9.]"
    with pytest.raises(ToolError, match="could not start"):
        await tools.bash("echo \0")


async def test_a_character_split_across_reads_is_decoded(tools, root):
    # The progress event for "caf" shows that the first byte of "é" was read without the second.
    command = r"printf 'caf\xc3'; until [ -e resume ]; do :; done; printf '\xa9\xc3'"
    steps = call("bash", command=command), "Done."
    chat, _ = create_scripted_chat(None, *steps, tools=[tools.bash], approver=lambda _: True)
    async for event in chat.send("Go."):
        if event.type == "tool_progress":
            (root / "resume").touch()
    assert await get_tool_results(chat) == ["café\ufffd"]


@pytest.mark.parametrize("child", [BLOCK_FOREVER, "while :; do env echo tick; done"])
async def test_a_background_job_is_killed_when_the_shell_exits(tools, root, child):
    async with asyncio.timeout(60):
        output = await tools.bash(f"({child}) & echo $! > pid; echo done")
    assert "done" in output and "background jobs were stopped" in output
    await wait_until(lambda: has_exited((root / "pid").read_text().strip()))


async def test_a_background_job_runs_until_its_command_ends(tools):
    assert await tools.bash("mkfifo line; echo served > line & cat line; wait") == "served"


async def test_a_timeout_kills_the_group_and_keeps_the_output(root):
    [bash] = coding_tools(root, only=["bash"], max_seconds=1)
    output = await bash(f"trap '' TERM; {BLOCK_FOREVER} & echo $!; wait", timeout=999)
    pid, note = output.split("\n")
    assert note == "[Stopped: it timed out after 1 s.]"
    await wait_until(lambda: has_exited(pid))


async def test_output_streams_as_progress_and_an_abort_kills_the_group(tools):
    step = call("bash", command=f"{BLOCK_FOREVER} & echo $!; wait")
    chat, _ = create_scripted_chat(None, step, tools=[tools.bash], approver=lambda _: True)
    run = chat.send("Go.")
    async for event in run:
        if event.type == "tool_progress":
            pid = event.text.strip()
            assert not has_exited(pid)
            await chat.abort()
    assert (await run).status == "aborted"
    await wait_until(lambda: has_exited(pid))


async def test_large_output_uses_bounded_memory(tools):
    tracemalloc.start()
    output = await tools.bash("echo first; yes | head -c 100000000; echo last")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert output.startswith("first") and output.endswith("last") and "left out" in output
    assert len(output) < 51_000 and peak_bytes < 5_000_000


async def test_the_environment_excludes_variables_outside_the_allow_list(root, monkeypatch):
    for name in ["OPENAI_API_KEY", "DATABASE_URL", "ODDLY_NAMED"]:
        monkeypatch.setenv(name, "s3cret")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:s3cret@proxy")
    [bash] = coding_tools(root, only=["bash"], env={"GIVEN": "yes"})
    output = await bash("env")
    assert "s3cret" not in output and "GIVEN=yes" in output and "\nPATH=" in f"\n{output}"
