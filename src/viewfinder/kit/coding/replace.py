"""Replaces the matches of an edit, preserving the file's line endings and unchanged lines."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from viewfinder import ToolError
from viewfinder.kit.coding.diffs import WindowedMatcher
from viewfinder.kit.coding.files import MAX_EDITABLE_BYTES, NEWLINE_PATTERN, normalize_newlines
from viewfinder.kit.coding.match import (
    TextMatch,
    find_matches,
    get_line_number,
    suggest_similar_lines,
)

_MAX_REPORTED_MATCHES = 5
_MAX_REPLACEMENTS = 1_000_000


class EditedText(NamedTuple):
    """The result of `replace_text`."""

    text: str
    replacement_count: int


def replace_text(text: str, old_text: str, new_text: str, *, replace_all: bool) -> EditedText:
    """Replace `old_text` with `new_text` in `text`. Any line ending matches any other.

    Raises:
        ToolError: `old_text` is empty, has no match, has several without `replace_all`, or has
            too many.
    """
    if not old_text:
        raise ToolError("old_text is empty. Give the text to replace, or use write.")
    normalized_text = normalize_newlines(text)
    old_text = normalize_newlines(old_text)
    new_text = normalize_newlines(new_text)
    if replace_all:
        matches = _find_all_matches(normalized_text, old_text, new_text)
    else:
        matches = _find_unique_match(normalized_text, old_text, new_text)
    if not matches:
        advice = suggest_similar_lines(normalized_text, old_text)
        raise ToolError(f"old_text is not in the file. {advice}")
    return EditedText(_apply_matches(text, matches), replacement_count=len(matches))


def _find_all_matches(text: str, old_text: str, new_text: str) -> list[TextMatch]:
    """Return the non-overlapping matches, or raise `ToolError` if there are too many."""
    max_count = min(_MAX_REPLACEMENTS, MAX_EDITABLE_BYTES // (len(new_text) + 1))
    candidates = find_matches(text, old_text, new_text, step=len(old_text))
    matches = list(itertools.islice(_skip_overlaps(candidates), max_count + 1))
    if len(matches) > max_count:
        raise ToolError(f"old_text matches over {max_count:,} times, which is too many to replace.")
    return matches


def _find_unique_match(text: str, old_text: str, new_text: str) -> list[TextMatch]:
    """Return at most one match. Raise `ToolError` if there are more, even overlapping ones."""
    candidates = find_matches(text, old_text, new_text, step=1)
    matches = list(itertools.islice(candidates, _MAX_REPORTED_MATCHES))
    if len(matches) > 1:
        line_numbers = ", ".join(str(get_line_number(text, match.start)) for match in matches)
        raise ToolError(
            f"old_text matches more than once (lines {line_numbers}). Add the lines around it, or "
            "set replace_all."
        )
    return matches


def _skip_overlaps(matches: Iterable[TextMatch]) -> Iterator[TextMatch]:
    previous_end = 0
    for match in matches:
        if match.start >= previous_end:
            previous_end = match.end
            yield match


def _apply_matches(text: str, matches: Iterable[TextMatch]) -> str:
    """Replace `matches`, whose offsets refer to the LF-normalized form of `text`."""
    build_replacement = functools.cache(_build_replacement)
    next_newline = NEWLINE_PATTERN.search(text)
    last_newline_offset = text.rfind("\n")
    pieces: list[str] = []
    offset = 0
    normalized_offset = 0
    for match in matches:
        start = _advance_offset(text, offset, match.start - normalized_offset)
        end = _advance_offset(text, start, match.end - match.start)
        # New lines get the next line ending. Search again only after passing the previous one,
        # or many matches in one long line would take quadratic time.
        if next_newline and next_newline.start() < start <= last_newline_offset:
            next_newline = NEWLINE_PATTERN.search(text, start)
        newline = next_newline[0] if next_newline else "\n"
        pieces.append(text[offset:start])
        pieces.append(build_replacement(text[start:end], match.old_text, match.new_text, newline))
        offset = end
        normalized_offset = match.end
    pieces.append(text[offset:])
    return "".join(pieces)


def _advance_offset(text: str, offset: int, character_count: int) -> int:
    """Return the offset `character_count` characters after `offset`, counting CRLF as one."""
    while character_count:
        end = offset + character_count
        character_count = text.count("\r\n", offset, end)
        splits_crlf = text.startswith("\r\n", end - 1)
        offset = end + 1 if splits_crlf else end
    return offset


def _build_replacement(matched_text: str, old_text: str, new_text: str, newline: str) -> str:
    """Return `new_text`, taking each line that it shares with `old_text` from `matched_text`.

    Each line gets the ending of the line that it replaces or follows. `newline` is the ending
    after the last matched line.
    """
    matched_lines = NEWLINE_PATTERN.split(matched_text)
    line_endings = [*NEWLINE_PATTERN.findall(matched_text), newline]
    new_lines = new_text.split("\n")
    matcher = WindowedMatcher(old_text.split("\n"), new_lines)
    pieces: list[str] = []
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        lines = matched_lines[old_start:old_end] if tag == "equal" else new_lines[new_start:new_end]
        last_old_index = max(old_end - 1, 0)
        for old_index, line in enumerate(lines, old_start):
            pieces.append(line)
            pieces.append(line_endings[min(old_index, last_old_index)])
    return "".join(pieces[:-1])  # The last line's ending is outside the match.
