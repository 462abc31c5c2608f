"""Unified diffs, computed in time linear in the size of the file."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

_CONTEXT_LINES = 3
_COMPARISON_CHUNK_SIZE = 1024
_WINDOW_LINES = 400
_MAX_DIFF_LINES = 5000
_LINE_PATTERN = re.compile(r"[^\n]*\n|[^\n]+")


class WindowedMatcher(difflib.SequenceMatcher[str]):
    """Compares lines one window at a time, because difflib can take minutes on a large file."""

    def __init__(self, old_lines: Sequence[str], new_lines: Sequence[str]) -> None:
        # The base class would index all of `new_lines`, so it does not get the sequences.
        super().__init__()
        self._old_lines = old_lines
        self._new_lines = new_lines

    @override
    def get_matching_blocks(self) -> list[difflib.Match]:
        suffix_size = _count_equal_lines(self._old_lines[::-1], self._new_lines[::-1], 0, 0)
        old_lines = self._old_lines[: len(self._old_lines) - suffix_size]
        new_lines = self._new_lines[: len(self._new_lines) - suffix_size]

        blocks: list[difflib.Match] = []
        old_index = new_index = 0
        while (
            old_index < len(old_lines)
            and new_index < len(new_lines)
            and len(blocks) < _MAX_DIFF_LINES
        ):
            window_blocks = _match_window(old_lines, new_lines, old_index, new_index)
            for block in window_blocks:
                _append_block(blocks, block)
            if window_blocks:
                last_block = window_blocks[-1]
                old_index = last_block.a + last_block.size
                new_index = last_block.b + last_block.size
            else:
                old_index += _WINDOW_LINES
                new_index += _WINDOW_LINES

        _append_block(blocks, difflib.Match(len(old_lines), len(new_lines), suffix_size))
        terminator = difflib.Match(len(self._old_lines), len(self._new_lines), 0)
        return [*blocks, terminator]


class _ChangedRegion(NamedTuple):
    old_text: str
    new_text: str
    preceding_line_count: int


def format_unified_diff(name: str, old_text: str | None, new_text: str) -> str:
    """Return the diff of the file `name`. `old_text` is None for a new file."""
    region = _find_changed_region(old_text or "", new_text)
    lines = _format_hunks(region)
    body = "".join(itertools.islice(lines, _MAX_DIFF_LINES))
    if next(lines, None):
        body += f"[The diff goes on past {_MAX_DIFF_LINES} lines.]\n"
    old_name = "/dev/null" if old_text is None else f"a/{name}"
    return f"--- {old_name}\n+++ b/{name}\n{body}"


def _match_window(
    old_lines: Sequence[str], new_lines: Sequence[str], old_start: int, new_start: int
) -> list[difflib.Match]:
    """Return the run of equal lines at the two starts, or else the blocks within one window."""
    if size := _count_equal_lines(old_lines, new_lines, old_start, new_start):
        return [difflib.Match(old_start, new_start, size)]
    matcher = difflib.SequenceMatcher(
        a=old_lines[old_start : old_start + _WINDOW_LINES],
        b=new_lines[new_start : new_start + _WINDOW_LINES],
    )
    return [
        difflib.Match(old_start + block.a, new_start + block.b, block.size)
        for block in matcher.get_matching_blocks()
        if block.size
    ]


def _count_equal_lines(
    old_lines: Sequence[str], new_lines: Sequence[str], old_start: int, new_start: int
) -> int:
    """Return how many consecutive lines are equal from `old_start` and `new_start` on."""
    max_count = min(len(old_lines) - old_start, len(new_lines) - new_start)
    count = 0
    while count < max_count and old_lines[old_start + count] == new_lines[new_start + count]:
        count += 1
    return count


def _append_block(blocks: list[difflib.Match], block: difflib.Match) -> None:
    """Append `block` unless it is empty, merging it with the last block if they are adjacent."""
    if not block.size:
        return
    last = blocks[-1] if blocks else None
    if last and last.a + last.size == block.a and last.b + last.size == block.b:
        blocks[-1] = difflib.Match(last.a, last.b, last.size + block.size)
    else:
        blocks.append(block)


def _find_changed_region(old_text: str, new_text: str) -> _ChangedRegion:
    """Strip most of the common prefix and suffix, keeping whole lines and enough context."""
    chunk_size = _COMPARISON_CHUNK_SIZE
    max_common_length = min(len(old_text), len(new_text)) - chunk_size

    start = 0
    while start < max_common_length:
        if not old_text.startswith(new_text[start : start + chunk_size], start):
            break
        start += chunk_size

    suffix_length = 0
    while start + suffix_length < max_common_length:
        new_end = len(new_text) - suffix_length
        old_end = len(old_text) - suffix_length
        if not old_text.endswith(new_text[new_end - chunk_size : new_end], 0, old_end):
            break
        suffix_length += chunk_size

    # Extend both ends to a line boundary, and then by the context lines.
    old_end = len(old_text) - suffix_length
    for _ in range(_CONTEXT_LINES + 1):
        start = max(old_text.rfind("\n", 0, start), 0)
        old_end = old_text.find("\n", old_end) + 1 or len(old_text)
    if start > 0:
        start += 1  # Skip the newline that ends the preceding line.
    new_end = old_end + len(new_text) - len(old_text)
    return _ChangedRegion(
        old_text=old_text[start:old_end],
        new_text=new_text[start:new_end],
        preceding_line_count=old_text.count("\n", 0, start),
    )


def _format_hunks(region: _ChangedRegion) -> Iterator[str]:
    old_lines = _LINE_PATTERN.findall(region.old_text)
    new_lines = _LINE_PATTERN.findall(region.new_text)
    for hunk in WindowedMatcher(old_lines, new_lines).get_grouped_opcodes(_CONTEXT_LINES):
        _, old_start, _, new_start, _ = hunk[0]
        _, _, old_end, _, new_end = hunk[-1]
        old_range = _format_range(region.preceding_line_count + old_start, old_end - old_start)
        new_range = _format_range(region.preceding_line_count + new_start, new_end - new_start)
        yield f"@@ -{old_range} +{new_range} @@\n"
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from _prefix_lines(" ", old_lines[old_start:old_end])
            else:
                yield from _prefix_lines("-", old_lines[old_start:old_end])
                yield from _prefix_lines("+", new_lines[new_start:new_end])


def _format_range(start_index: int, line_count: int) -> str:
    # Line numbers start at 1, and an empty range has the number of the line before it.
    line_number = start_index + 1 if line_count else start_index
    return f"{line_number},{line_count}"


def _prefix_lines(prefix: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        if line.endswith("\n"):
            yield prefix + line
        else:
            yield f"{prefix}{line}\n\\ No newline at end of file\n"
