"""Reads lines from standard input without blocking the event loop."""

import asyncio
import sys
import threading

from viewfinder.event_loops import call_on_loop

_STDIN_FD = 0


async def read_line(prompt: str) -> str | None:
    """Return the next line of standard input, stripped, or None at end of file.

    `prompt` is printed to stderr if standard input is a terminal.
    """
    if sys.stdin.isatty():
        print(prompt, end="", file=sys.stderr, flush=True)
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[bytes] = asyncio.Queue()

    def enqueue_line() -> None:
        # Bypass `sys.stdin`: the interpreter cannot exit while a thread holds its buffer's lock.
        with open(_STDIN_FD, "rb", buffering=0, closefd=False) as stdin:
            call_on_loop(loop, queue.put_nowait, stdin.readline())

    # A daemon thread, because an executor's thread would block the exit until a line arrives.
    threading.Thread(target=enqueue_line, daemon=True).start()
    line = await queue.get()
    return line.decode("utf-8-sig", "replace").strip() if line else None
