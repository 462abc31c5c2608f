"""Reads text that is piped to standard input."""

import contextlib
import os
import select
import sys
from pathlib import Path

from viewfinder import UsageError
from viewfinder.cli.process import STDIN_FD, STDOUT_FD, print_notice

_MAX_INPUT_LENGTH = 10_000_000
_IDLE_PIPE_TIMEOUT = 1.0


def prepend_piped_text(prompt: str | None) -> str:
    """Return the piped text, if any, followed by `prompt`. For `-`, return the piped text only.

    Raises:
        UsageError: The piped text is not UTF-8, or is too long.
    """
    if prompt == "-":
        return _read_stdin()
    if sys.stdin is None or sys.stdin.isatty():
        return prompt or ""
    if not _should_read_stdin():
        print_notice(
            f"Standard input had no data after {_IDLE_PIPE_TIMEOUT:g} s, so it was not read. "
            "Pass - as the PROMPT to wait for it."
        )
        return prompt or ""
    return "\n\n".join(filter(None, [_read_stdin(), prompt]))


def _read_stdin() -> str:
    try:
        with open(STDIN_FD, encoding="utf-8-sig", closefd=False) as stdin:
            text = stdin.read(_MAX_INPUT_LENGTH + 1)
    except UnicodeDecodeError:
        raise UsageError(
            "Standard input is not UTF-8 text. Convert it, for example with iconv."
        ) from None
    if len(text) > _MAX_INPUT_LENGTH:
        raise UsageError(f"Standard input is over {_MAX_INPUT_LENGTH:,} characters. Shorten it.")
    return text.rstrip()


def _should_read_stdin() -> bool:
    """Distinguish a slow pipeline from an idle pipe that ssh, CI or a parent left open."""
    if sys.platform != "linux":
        return True
    # The last check covers a writer that wrote and exited while /proc was being scanned.
    return (
        _is_stdin_readable(timeout=_IDLE_PIPE_TIMEOUT)
        or _has_pipeline_writer()
        or _is_stdin_readable(timeout=0)
    )


def _is_stdin_readable(timeout: float) -> bool:
    readable, _, _ = select.select([STDIN_FD], [], [], timeout)
    return bool(readable)


def _has_pipeline_writer() -> bool:
    """Return whether stdin is the stdout of another process in this process group."""
    for process_directory in Path("/proc").glob("[0-9]*"):
        pid = int(process_directory.name)
        with contextlib.suppress(OSError):  # The process may have exited, or deny access.
            if os.getpgid(pid) != os.getpgrp():
                continue
            process_stdout = os.readlink(process_directory / f"fd/{STDOUT_FD}")
            if process_stdout == os.readlink(f"/proc/self/fd/{STDIN_FD}"):
                return pid != os.getpid()
    return False
