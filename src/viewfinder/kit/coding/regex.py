"""Line matching with RE2, which runs in linear time, so that no pattern can hang the process."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

lazy import re2

from viewfinder import ToolError, UsageError
from viewfinder.extras import describe_missing_extra

_MAX_PROGRAM_SIZE = 10_000
_MULTILINE_FLAG = "(?m)"


class FoundLine(NamedTuple):
    """A line that matches, or a context line around one."""

    number: int
    text: str
    is_match: bool


def require_re2(tool_name: str) -> None:
    """Import RE2, or raise a `UsageError` that says how to install it for `tool_name`."""
    try:
        _ = re2  # Resolves the lazy import.
    except ImportError:
        message = describe_missing_extra(f"The {tool_name} tool", "coding", "RE2")
        raise UsageError(message) from None


class LineRegex:
    """A regular expression whose matches never span lines.

    Raises:
        ToolError: `pattern` is invalid or too complex.
    """

    def __init__(self, pattern: str, *, literal: bool, ignore_case: bool) -> None:
        options = re2.Options()
        options.log_errors = False
        options.never_nl = True
        options.never_capture = True
        options.literal = literal
        options.case_sensitive = not ignore_case
        source = pattern if literal else _MULTILINE_FLAG + pattern
        try:
            self._regex = re2.compile(source.encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").replace(_MULTILINE_FLAG, "")
            message = f"The pattern is not valid ({reason}). Fix it, or set literal."
            raise ToolError(message) from None
        if self._regex.programsize > _MAX_PROGRAM_SIZE:
            raise ToolError("The pattern is too complex. Use smaller counts of repetition.")

    def has_match(self, data: bytes) -> bool:
        """Whether the UTF-8 text `data` contains a match."""
        return self._regex.search(data) is not None

    def find_lines(self, chunks: Iterable[str], context_size: int) -> Iterator[FoundLine]:
        """Yield each matching line of `chunks`, with `context_size` lines before and after it."""
        preceding_lines = deque[tuple[int, str]](maxlen=context_size)
        remaining_context = 0
        first_number = 1
        for chunk in chunks:
            text = chunk.removesuffix("\n")
            last_number = first_number + text.count("\n")
            matching_numbers = self._find_line_numbers(text.encode(), first_number)
            if matching_numbers or remaining_context:
                lines = text.split("\n")
            else:  # Only the last lines matter, as context for a match in the next chunk.
                lines = text.rsplit("\n", context_size)
            for number, line in enumerate(lines, last_number + 1 - len(lines)):
                if number in matching_numbers:
                    for preceding_number, preceding_line in preceding_lines:
                        yield FoundLine(preceding_number, preceding_line, is_match=False)
                    preceding_lines.clear()
                    yield FoundLine(number, line, is_match=True)
                    remaining_context = context_size
                elif remaining_context:
                    yield FoundLine(number, line, is_match=False)
                    remaining_context -= 1
                else:
                    preceding_lines.append((number, line))
            first_number = last_number + 1 if chunk.endswith("\n") else last_number

    def _find_line_numbers(self, data: bytes, first_number: int) -> set[int]:
        """Return the numbers of the matching lines. One RE2 call for each line would be slow."""
        numbers: set[int] = set()
        number = first_number
        line_start = 0
        while match := self._regex.search(data, line_start):
            number += data.count(b"\n", line_start, match.start())
            numbers.add(number)
            line_end = data.find(b"\n", match.start())
            if line_end < 0:
                break
            line_start = line_end + 1
            number += 1
        return numbers
