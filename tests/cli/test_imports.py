"""Each subcommand imports only what it needs, so it starts fast and works without other extras."""

import sys

import pytest

EXTRA_PACKAGES = ("starlette", "uvicorn", "jwt", "jsonschema_rs", "psycopg", "procrastinate", "mcp")
SLOW_PACKAGES = ("textual", "aiohttp")

MAIN_WITH_BLOCKED_IMPORTS = """
import sys

class BlockingFinder:
    def find_spec(self, name, path, target=None):
        if name in BLOCKED_PACKAGES:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, BlockingFinder())

from viewfinder.cli import main

main()
"""


def build_command_without(*packages):
    """Return a `viewfinder` command for which `packages` are not installed."""
    source = f"BLOCKED_PACKAGES = {packages!r}\n{MAIN_WITH_BLOCKED_IMPORTS}"
    return [sys.executable, "-P", "-c", source]


def test_local_subcommands_need_no_extra_and_no_slow_package(shell):
    command = build_command_without(*EXTRA_PACKAGES, *SLOW_PACKAGES)
    store_option = ("--store", "chats.db")

    output = shell.run_command("run", "shop.py", "one", *store_option, command=command)
    assert output.stdout == "You said: one\n"
    output = shell.run_command("chat", "shop.py", stdin="two\n", command=command)
    assert output.stdout == "You said: two\n"
    output = shell.run_command("render", "shop.py", command=command)
    assert "Tokens (estimated)" in output.stdout
    output = shell.run_command("copy", "chats.db", "copy.db", command=command)
    assert "Copied 1 conversation" in output.stdout


def test_worker_needs_no_extra(shell):
    command = build_command_without(*EXTRA_PACKAGES)
    worker = shell.start_process("worker", "shop.py", command=command)
    assert worker.stderr.readline().startswith(b"Working for agent")


@pytest.mark.parametrize("subcommand", ["serve", "inspect"])
@pytest.mark.parametrize("package", ["starlette", "uvicorn"])
def test_server_subcommands_name_the_missing_extra(shell, subcommand, package):
    command = build_command_without(package)
    output = shell.run_command(subcommand, "shop.py", "--port", "0", command=command, exit_code=1)
    assert f"needs {package}" in output.stderr
    assert 'pip install ".[server]"' in output.stderr
    assert "Traceback" not in output.stderr
