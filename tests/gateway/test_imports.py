"""The package without the `server` extra."""

import subprocess
import sys

import pytest

# A None entry in `sys.modules` makes the import raise `ModuleNotFoundError`.
BLOCK_SERVER_EXTRA = "import sys; sys.modules.update(starlette=None, uvicorn=None, jwt=None)"


def run_without_server_extra(code):
    command = [sys.executable, "-c", f"{BLOCK_SERVER_EXTRA}\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_client_cite_and_suggest_import_without_the_extra():
    process = run_without_server_extra(
        "from viewfinder.client import RemoteAgent\n"
        "from viewfinder.gateway import cite, suggest\n"
        "assert callable(cite) and callable(suggest) and RemoteAgent('http://127.0.0.1')"
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("name", ["Gateway", "Webhook", "serve"])
def test_import_error_names_the_extra(name):
    process = run_without_server_extra(
        f"try:\n    from viewfinder.gateway import {name}\n"
        "except ImportError as error:\n    print(error)"
    )
    assert process.stdout.startswith("The gateway needs "), process.stderr
    assert 'pip install ".[server]"' in process.stdout
