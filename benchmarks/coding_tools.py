"""Times the file and shell tools, and the permission check.

python3 scripts/bench.py coding_tools [DIRECTORY]    The tree to search; by default site-packages
"""

import asyncio
import itertools
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from viewfinder import ConversationInfo, Proposal, ToolError
from viewfinder.kit.coding import coding_tools
from viewfinder.kit.permissions import Permissions


def report_duration(label, action, *, repeats=5):
    """Print the median wall time of `action`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        with suppress(ToolError):  # One case is an edit that does not match.
            action()
        durations.append(time.perf_counter() - start)
    print(f"{label:<52}{statistics.median(durations) * 1000:>10.2f} ms", flush=True)


def time_file_tools(root, line_count, newline):
    read, edit, grep = coding_tools(root, only=["read", "edit", "grep"])
    path = root / "f.py"
    lines = (f"    value_{index} = compute(left, right, {index})\n" for index in range(line_count))
    path.write_text("".join(lines), newline=newline)
    print(f"\n{line_count:,} lines, {path.stat().st_size / 1e6:.2f} MB, {newline!r}")

    # Each edit is undone by the next, so an even number of repeats restores the file.
    middle_line = f"value_{line_count // 2} = compute(left, right, {line_count // 2})"
    exact_edits = itertools.cycle(
        [(middle_line, middle_line.upper()), (middle_line.upper(), middle_line)]
    )
    inexact_edits = ((f"{old_text}  ", new_text) for old_text, new_text in exact_edits)
    global_edits = itertools.cycle([("left", "west"), ("west", "left")])
    report_duration("edit, exact", lambda: edit("f.py", *next(exact_edits)), repeats=6)
    report_duration("edit, near match", lambda: edit("f.py", *next(inexact_edits)), repeats=6)
    report_duration("edit, no match", lambda: edit("f.py", "value_7 = compute(right)", "x"))
    report_duration(
        "edit, on every line",
        lambda: edit("f.py", *next(global_edits), replace_all=True),
        repeats=4,
    )
    report_duration("read the last page", lambda: read("f.py", line_count - 99))
    report_duration("grep", lambda: grep(rf"value_\d+ = .* {line_count - 1}\)", "f.py"))


def time_search_tools(root):
    glob, grep = coding_tools(root, only=["glob", "grep"])
    files = [path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    print(f"\n{len(files):,} files, {sum(path.stat().st_size for path in files) / 1e6:.0f} MB")
    report_duration("glob", partial(glob, "*.toml"), repeats=3)
    for pattern in ["no_such_name_anywhere", "[A-Z][a-z]+Nowhere[0-9]+"]:
        report_duration(f"grep {pattern}", partial(grep, pattern), repeats=3)
        if shutil.which("grep"):
            command = ["grep", "-rIEn", "--exclude-dir=__pycache__", pattern, root]
            report_duration("  the system's grep", partial(subprocess.run, command), repeats=3)


def time_shell_tool(root):
    [bash] = coding_tools(root, only=["bash"])
    policy = Permissions(allow=["shell:git status"], deny=["shell:rm", "shell:git push"])
    arguments = {"command": "git status --short src"}
    proposal = Proposal(bash, arguments, ConversationInfo("c"), bash.options["access"](arguments))
    print_gigabyte = "yes | head -c 1000000000"
    print()
    with asyncio.Runner() as runner:
        report_duration("bash true", lambda: runner.run(bash("true")), repeats=50)
        report_duration("bash, printing 1 GB", lambda: runner.run(bash(print_gigabyte)), repeats=1)
        report_duration("a permission check", lambda: runner.run(policy(proposal)), repeats=500)


def main(search_root=None):
    with tempfile.TemporaryDirectory() as directory:
        for line_count, newline in [(500, "\n"), (200_000, "\n"), (200_000, "\r\n")]:
            time_file_tools(Path(directory), line_count, newline)
        time_search_tools(Path(search_root or sysconfig.get_path("purelib")))
        time_shell_tool(directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
