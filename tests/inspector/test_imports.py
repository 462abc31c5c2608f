"""Recordings work without the `server` extra, and the inspector names that extra."""

import subprocess
import sys

IMPORT_WITHOUT_STARLETTE = """
import sys

sys.modules["starlette"] = None

from viewfinder.inspector import Recording

try:
    from viewfinder.inspector import Inspector
except ImportError as error:
    print(error)
"""


def test_only_the_app_needs_the_server_extra():
    command = [sys.executable, "-c", IMPORT_WITHOUT_STARLETTE]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith("The inspector needs starlette")
    assert 'pip install ".[server]"' in process.stdout
