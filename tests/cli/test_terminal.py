"""The subcommands in a real pseudo-terminal."""

import os
import pty
import re
import termios

import pytest

from tests.cli.shell import EXIT_TIMEOUT, read_until

ESCAPE = "\x1b"
CTRL_C = "\x03"
ENTER_ALTERNATE_SCREEN = "\x1b[?1049h"
ROWS = 30
COLUMNS = 100

CUSTOM_APP_SOURCE = """
from textual.widgets import Label
from viewfinder.tui import ChatApp

class CustomApp(ChatApp):
    def compose(self):
        yield Label("Custom-banner")
        yield from super().compose()
"""

MULTIPROCESSING_TOOL_SOURCE = """
import multiprocessing
import shop
from viewfinder import Agent

multiprocessing.set_start_method("spawn")

def echo_text(text: str) -> str:
    "Acquire a lock."
    with multiprocessing.RLock():
        return "Locked"

agent = Agent(model=shop.ShopModel(), tools=[echo_text])
"""


class PseudoTerminal:
    """Runs the command with `arguments`, with all three standard streams on a terminal."""

    def __init__(self, shell, *arguments):
        parent_fd, child_fd = pty.openpty()
        termios.tcsetwinsize(child_fd, (ROWS, COLUMNS))
        self._stream = shell.enter_context(os.fdopen(parent_fd, "r+b", buffering=0))
        self._process = shell.start_process(
            *arguments, stdin=child_fd, stdout=child_fd, stderr=child_fd
        )
        os.close(child_fd)
        self._output_bytes = b""

    @property
    def output(self):
        return self._output_bytes.decode(errors="replace")  # A read may end inside a character.

    def send_keys(self, keys):
        self._stream.write(keys.encode())

    def wait_for_output(self, expected_text):
        self._output_bytes += read_until(self._stream, expected_text)

    def wait_for_exit(self):
        """Discard the remaining output, and return the exit code."""
        with pytest.raises(OSError):  # A read fails with EIO once the child's end is closed.
            read_until(self._stream, "\0")
        return self._process.wait(EXIT_TIMEOUT)


@pytest.mark.parametrize("connection", ["local", "gateway"])
def test_full_screen_app_aborts_approves_and_quits(shell, connection):
    if connection == "local":
        terminal = PseudoTerminal(shell, "chat", "shop.py")
    else:
        server = shell.start_server("serve", "shop.py")
        terminal = PseudoTerminal(shell, "chat", "--url", server.url)
    terminal.wait_for_output("You are talking to")
    terminal.send_keys("hang\r")
    terminal.wait_for_output("Writing")
    terminal.send_keys(ESCAPE)
    terminal.wait_for_output("Aborted.")
    terminal.send_keys("unsafe\r")
    terminal.wait_for_output("+refunded")
    terminal.send_keys("y\r")
    terminal.wait_for_output("Result: Refunded.")
    terminal.send_keys("/quit\r")

    assert terminal.wait_for_exit() == 0
    assert ENTER_ALTERNATE_SCREEN in terminal.output
    assert "␛]0;title␇" in terminal.output
    assert not re.search("\x1b]0;title|\x9b|\u202e", terminal.output)
    assert shell.read_refunds()


def test_ui_option_runs_a_custom_app(shell):
    shell.write_file("ui.py", CUSTOM_APP_SOURCE)
    terminal = PseudoTerminal(shell, "chat", "shop.py", "--ui", "ui.py:CustomApp")
    terminal.wait_for_output("Custom-banner")
    terminal.send_keys(CTRL_C)
    assert terminal.wait_for_exit() == 0


def test_tool_can_use_multiprocessing_in_the_full_screen_app(shell):
    """The progress bar of a model download acquires such a lock."""
    shell.write_file("app.py", MULTIPROCESSING_TOOL_SOURCE)
    terminal = PseudoTerminal(shell, "chat", "app.py")
    terminal.wait_for_output("You are talking to")
    terminal.send_keys("echo\r")
    terminal.wait_for_output("Result: ")
    assert "Locked" in terminal.output


def test_run_prompts_for_approval(shell):
    terminal = PseudoTerminal(shell, "run", "shop.py", "refund")
    terminal.wait_for_output("Type y to approve")
    terminal.send_keys("y\r")
    assert terminal.wait_for_exit() == 0
    assert shell.read_refunds() == ["A1"]


def test_run_streams_text_and_reports_a_retry_that_diverges(shell):
    terminal = PseudoTerminal(shell, "run", "shop.py", "retry different")
    terminal.wait_for_output("You said: retry different")
    assert re.search(r"Something else\s+The text above was cut off", terminal.output)
