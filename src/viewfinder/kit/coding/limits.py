"""Limits on the size of a tool's result."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_RESULT_CHARACTERS = 50_000


class CollectedLines(NamedTuple):
    """The lines that fit in a result, and whether any were omitted."""

    lines: list[str]
    has_more: bool


def truncate_line(line: str, max_length: int) -> str:
    """Return `line`, or its first `max_length` characters and a truncation marker."""
    return line if len(line) <= max_length else f"{line[:max_length]}… [line cut]"


def collect_lines(lines: Iterable[str], max_count: int) -> CollectedLines:
    """Consume `lines` until there are `max_count`, or the next would exceed the result's size."""
    collected: list[str] = []
    character_count = 0
    for line in lines:
        character_count += len(line) + 1
        if len(collected) == max_count or character_count > MAX_RESULT_CHARACTERS:
            return CollectedLines(collected, has_more=True)
        collected.append(line)
    return CollectedLines(collected, has_more=False)
