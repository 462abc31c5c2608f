"""The README's first example on the real model: from the checkout, a wheel and a git URL."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from tests.cli.shell import PROJECT_ROOT, VIEWFINDER_COMMAND
from viewfinder import Replay
from viewfinder.stores import SQLiteStore

pytestmark = pytest.mark.downloads

BUILD_FILES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")


async def read_section_texts(store_path, conversation_id):
    """Return the text of each section in each request of the conversation."""
    async with SQLiteStore(store_path) as store:
        events = await store.read(conversation_id)
    replay = Replay()
    views = [replay.view() for event in replay.play(events) if event.type == "prompted"]
    return [part.content.text for view in views for part in view.parts if part.kind == "section"]


def assert_model_adds_todo_item(shell, command):
    shutil.copy(PROJECT_ROOT / "examples/todo.py", shell.directory)
    result = shell.run_json_command("run", "todo.py", "Add milk to my list.", command=command)
    [call] = result["tool_calls"]
    assert (call["name"], call["outcome"]) == ("add_todo", "ok")
    assert "milk" in call["arguments"]["text"].lower()

    [store_path] = shell.data_directory.rglob("*.db")
    list_before, list_after = asyncio.run(read_section_texts(store_path, result["conversation"]))
    assert "milk" not in list_before.lower()
    assert call["arguments"]["text"] in list_after


def run_subprocess(*command, cwd):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def build_wheel(output_directory):
    """Build a wheel, and return its URL."""
    run_subprocess("uv", "build", "--wheel", "--out-dir", output_directory, cwd=PROJECT_ROOT)
    return next(output_directory.glob("*.whl")).as_uri()


def create_git_repository(directory):
    """Commit a copy of the working tree, with its uncommitted changes, and return its URL."""
    shutil.copytree(PROJECT_ROOT / "src", directory / "src")
    for filename in BUILD_FILES:
        shutil.copy(PROJECT_ROOT / filename, directory)
    run_subprocess("git", "init", cwd=directory)
    run_subprocess("git", "add", ".", cwd=directory)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run_subprocess("git", *identity, "commit", "--no-gpg-sign", "-m", "Test", cwd=directory)
    return f"git+{directory.as_uri()}"


def test_model_adds_an_item_and_then_receives_the_updated_list(shell):
    assert_model_adds_todo_item(shell, VIEWFINDER_COMMAND)


@pytest.mark.parametrize("create_source", [build_wheel, create_git_repository])
def test_example_runs_from_a_fresh_install(shell, tmp_path_factory, create_source):
    requirement = f"viewfinder[local] @ {create_source(tmp_path_factory.mktemp('source'))}"
    venv_directory = tmp_path_factory.mktemp("venv")
    run_subprocess("uv", "venv", "--python", sys.executable, venv_directory, cwd=venv_directory)
    run_subprocess(
        "uv", "pip", "install", "--python", venv_directory, requirement, cwd=venv_directory
    )
    assert_model_adds_todo_item(shell, [venv_directory / "bin/viewfinder"])
