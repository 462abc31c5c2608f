"""Runs the real command in a subprocess, with its own working and data directories."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

PROJECT_ROOT = Path(__file__).parents[2]
VIEWFINDER_COMMAND = (sys.executable, "-P", "-m", "viewfinder")
EXIT_TIMEOUT = 60

_COMMAND_TIMEOUT = 280
_READ_SIZE = 4096


class Output(NamedTuple):
    stdout: str
    stderr: str


class Server(NamedTuple):
    process: subprocess.Popen
    url: str


class Shell(ExitStack):
    """A working directory that contains shop.py. On exit, it kills the processes it started."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.data_directory = directory / "data"
        self.env = {
            name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")
        }
        self.env |= {"XDG_DATA_HOME": str(self.data_directory), "TERM": "xterm-256color"}
        shutil.copy(Path(__file__).with_name("shop.py"), directory)

    def write_file(self, relative_path, text):
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def run_command(self, *arguments, stdin=b"", exit_code=0, command=VIEWFINDER_COMMAND):
        """Run the command to completion, assert its `exit_code`, and return its output."""
        process = subprocess.run(
            [*command, *arguments],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            cwd=self.directory,
            env=self.env,
            capture_output=True,
            timeout=_COMMAND_TIMEOUT,
        )
        output = Output(stdout=process.stdout.decode(), stderr=process.stderr.decode())
        assert process.returncode == exit_code, output.stderr
        return output

    def run_json_command(self, *arguments, **options):
        """Like `run_command`, but add `--json` and return the parsed stdout."""
        return json.loads(self.run_command(*arguments, "--json", **options).stdout)

    def start_process(
        self,
        *arguments,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        command=VIEWFINDER_COMMAND,
    ):
        """Start the command, and return its `Popen` without waiting for it."""
        process = subprocess.Popen(
            [*command, *arguments],
            cwd=self.directory,
            env=self.env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_server(self, *arguments):
        """Start a server on a free port, and wait until it prints its URL."""
        process = self.start_process(*arguments, "--port", "0")
        url = process.stdout.readline().decode().strip()
        assert url, process.stderr.read()
        return Server(process, url)

    def read_model_requests(self):
        """Return each request to shop.py's model, as a list of `[role, text]` pairs."""
        lines = (self.directory / "requests.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def read_refunds(self):
        """Return the ids of the orders that shop.py has refunded."""
        path = self.directory / "refunds.txt"
        return path.read_text().splitlines() if path.exists() else []


def read_until(stream, expected_text):
    """Read from `stream` until it has produced `expected_text`, and return the bytes read."""
    output = b""
    while expected_text.encode() not in output:
        chunk = os.read(stream.fileno(), _READ_SIZE)
        assert chunk, f"The stream ended before {expected_text!r}. Its output was {output!r}."
        output += chunk
    return output
