"""Detects sleeps in test code, at run time and in the source. Only tests/waiting.py may sleep."""

import asyncio
import functools
import inspect
import re
import sys
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
_WAITING_MODULE = TESTS_DIRECTORY / "waiting.py"
_SOURCE_SUFFIXES = {".py", ".js", ".cjs", ".mjs", ".html"}
_SLEEP_PATTERN = re.compile(
    r"""
    (?<!def\ )\bsleep\(                     # time, asyncio, anyio
    | \b(wait_for_timeout|waitForTimeout)\( # Playwright
    | \.pause\(\s*(delay=)?[\d.]            # Textual's pilot, with a duration
    | Event\(\)\.wait\(\s*(timeout=)?[\d.]  # A timed wait for an event that nothing can set
    | \bsetTimeout\(\s*(resolve|r|done)\b   # A JavaScript promise that a timer resolves
    """,
    re.VERBOSE,
)


class SleepError(AssertionError):
    """Test code outside tests/waiting.py tried to sleep."""


def install_sleep_guard(log_path):
    """Make `time.sleep` and `asyncio.sleep` raise `SleepError` when test code calls them.

    Args:
        log_path: The file that gets one line for each violation. The plugin fails the test from
            that file, even if the code under test catches the error.
    """

    def check_caller(function_name, frame):
        filename = frame.f_code.co_filename
        if not _is_guarded_file(filename):
            return
        message = (
            f"{function_name} at {filename}:{frame.f_lineno} is not allowed. "
            "Wait for an event, or use a helper from tests/waiting.py"
        )
        with open(log_path, "a", encoding="utf-8") as log:
            log.write(f"{message}\n")
        raise SleepError(message)

    def check_audit_event(event, arguments):
        if event == "time.sleep":
            check_caller(event, sys._getframe(1))

    original_sleep = asyncio.sleep

    # A plain function sees its caller even if the coroutine is then run as a task.
    @inspect.markcoroutinefunction
    @functools.wraps(original_sleep)
    def sleep_if_allowed(*args, **kwargs):
        check_caller("asyncio.sleep", sys._getframe(1))
        return original_sleep(*args, **kwargs)

    sys.addaudithook(check_audit_event)
    asyncio.sleep = sleep_if_allowed


def find_sleeps(source):
    """Return the number of each line of `source` that sleeps, including lines inside strings."""
    lines = enumerate(source.splitlines(), start=1)
    return [line_number for line_number, line in lines if _SLEEP_PATTERN.search(line)]


def list_guarded_sources():
    """Return the test source files that must not sleep. The guards' own files name sleeps."""
    paths = []
    for directory, subdirectories, filenames in TESTS_DIRECTORY.walk():
        subdirectories[:] = set(subdirectories) - {"node_modules", "guards"}
        paths += [directory / filename for filename in filenames]
    return sorted(
        path for path in paths if path.suffix in _SOURCE_SUFFIXES and path != _WAITING_MODULE
    )


@functools.cache
def _is_guarded_file(filename):
    path = Path(filename)
    return path.is_relative_to(TESTS_DIRECTORY) and path != _WAITING_MODULE
