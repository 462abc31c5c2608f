"""Starts the test server, and calls its tools through an agent."""

import multiprocessing
import socket
import sys
from pathlib import Path

from viewfinder import Agent
from viewfinder.testing import ScriptedModel

# Only a server process may run this import, because the module configures logging.
lazy from tests.mcp_client.server import run_server

STDIO_COMMAND = [sys.executable, str(Path(__file__).with_name("server.py")), "stdio"]

# Importing the SDK dominates a server's start-up, so HTTP servers fork from a process that has it.
_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["pytest", __name__, "tests.mcp_client.server"])


def _run_server_process(transport, is_legacy, listener):
    run_server(transport, is_legacy, listener)


class HTTPServerProcess:
    """The test server in its own process, on a port that it keeps across restarts."""

    def __init__(self, transport, is_legacy=False):
        self._transport = transport
        self._is_legacy = is_legacy
        self._listener = _bind_socket(port=0)
        self._port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}/mcp"
        self.start_process()

    def start_process(self):
        with self._listener:
            self._listener.listen()
            arguments = (self._transport, self._is_legacy, self._listener)
            self._process = _FORK_SERVER.Process(target=_run_server_process, args=arguments)
            self._process.start()

    def stop_process(self):
        """Kill the server. Its port stays reserved, and refuses connections."""
        self._kill_process()
        self._listener = _bind_socket(self._port)

    def _kill_process(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._kill_process()
        self._listener.close()


def _bind_socket(port):
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    return listener


def create_agent(*tools, **options):
    return Agent(model=ScriptedModel(), tools=tools, **options)


async def run_calls(agent, *calls, chat=None):
    """Have the model make `calls`, one in each tick, and return the text of their results."""
    agent.model.add(*calls, "Done.")
    chat = chat or agent.conversation()
    assert (await chat.send("Go.")).status == "done"
    results = [message.text for message in await chat.messages() if message.role == "tool"]
    return results[-len(calls) :]


async def get_tool_specs(agent):
    """Return the tools that `agent` would offer its model now, by name."""
    preview = await agent.conversation().preview("Hi")
    return {spec.name: spec for spec in preview.request.tools}
