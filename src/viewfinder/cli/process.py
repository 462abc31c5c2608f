"""The process's standard streams, error reporting and exit code."""

import asyncio
import io
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from enum import IntEnum
from typing import Any, NoReturn, TextIO

from viewfinder import UsageError
from viewfinder.events import Status
from viewfinder.tui import format_error, printable

STDIN_FD = 0
STDOUT_FD = 1
STDERR_FD = 2

_THREAD_EXIT_TIMEOUT = 2.0


class ExitCode(IntEnum):
    """The exit codes of the command."""

    DONE = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    STOPPED = 4
    ABORTED = 130
    BROKEN_PIPE = 141

    @classmethod
    def from_status(cls, status: Status) -> ExitCode:
        """Return the exit code for a run that ended with `status`."""
        return cls[status.upper()]


type CommandCoroutine = Coroutine[Any, Any, ExitCode | None]


def run_command_and_exit(prepare_command: Callable[[], CommandCoroutine]) -> NoReturn:
    """Run a subcommand and exit. An exception is reported as one message and an exit code.

    Args:
        prepare_command: Returns the coroutine to run. It is called before the event loop starts,
            so that the agent's file may make blocking calls while it is imported.
    """
    _configure_output_encoding()
    logging.lastResort = _ShortErrorHandler(logging.WARNING)
    try:
        exit_code = asyncio.run(prepare_command()) or ExitCode.DONE
    except KeyboardInterrupt:
        exit_code = ExitCode.ABORTED
    except BrokenPipeError:
        # The interpreter flushes stdout at exit, which would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT_FD)
        exit_code = ExitCode.BROKEN_PIPE
    except Exception as error:
        print_notice(f"Error: {_format_exception(error)}")
        exit_code = ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.FAILED
    _exit_with_timeout(exit_code)


def print_notice(text: str) -> None:
    """Print `text` to stderr, with its control characters made visible."""
    print(printable(text), file=sys.stderr, flush=True)


def are_terminals(*file_descriptors: int) -> bool:
    """Return whether each of `file_descriptors` is connected to a terminal."""
    return all(map(os.isatty, file_descriptors))


def reserve_stdout() -> TextIO:
    """Redirect stdout to stderr, for subprocesses too, and return a stream to the original."""
    original_stdout = os.fdopen(
        os.dup(STDOUT_FD), "w", encoding=sys.stdout.encoding, errors="replace"
    )
    os.dup2(STDERR_FD, STDOUT_FD)
    sys.stdout = sys.stderr
    return original_stdout


def _configure_output_encoding() -> None:
    """Write UTF-8 to a pipe or a file, because the locale's encoding may lack some characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")


def _exit_with_timeout(exit_code: ExitCode) -> NoReturn:
    """Exit, waiting at most `_THREAD_EXIT_TIMEOUT` seconds for non-daemon threads.

    The interpreter would wait indefinitely for the thread of an aborted tool.
    """

    def force_exit_if_blocked() -> None:
        main_thread = threading.main_thread()
        if any(thread is not main_thread and not thread.daemon for thread in threading.enumerate()):
            os._exit(exit_code)

    timer = threading.Timer(_THREAD_EXIT_TIMEOUT, force_exit_if_blocked)
    timer.daemon = True
    timer.start()
    sys.exit(exit_code)


class _ShortErrorHandler(logging.Handler):
    """Prints log records without tracebacks. It applies only if logging is not configured."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        error = record.exc_info[1] if record.exc_info else None
        print_notice(f"{message}: {_format_exception(error)}" if error else message)


def _format_exception(error: BaseException) -> str:
    if os.environ.get("VIEWFINDER_TRACEBACK"):
        return "".join(traceback.format_exception(error)).rstrip()
    return format_error(error)
