"""Finds the `old_text` of an edit in a file. All text here has LF line endings."""

import difflib
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from viewfinder import ToolError

# Each replacement is one character for one, so offsets in the text stay valid.
_TYPOGRAPHIC_VARIANTS = frozendict(
    {"'": "‘’‚‛", '"': "“”„‟", "-": "‐‑‒–—−", " ": "\u00a0\u2002\u2003\u2009\u202f\u3000"}
)
_MAX_LINE_COMPARISONS = 1_000_000
_MAX_SUGGESTION_LENGTH = 200
_SUGGESTION_WORD_COUNT = 3
_MAX_CANDIDATES_PER_WORD = 30


class TextMatch(NamedTuple):
    """A span of the text, and the edit's old and new text as they are indented there."""

    start: int
    end: int
    old_text: str
    new_text: str


def find_matches(text: str, old_text: str, new_text: str, *, step: int) -> Iterator[TextMatch]:
    """Yield the matches of the strictest strategy that has any.

    The strategies are: the exact text; the text with typographic characters normalized; and whole
    lines that differ in whitespace. The first two resume `step` characters after a match's start.
    """
    substring = old_text
    if substring not in text:
        text = _normalize_typography(text)
        substring = _normalize_typography(old_text)
        if substring not in text:
            yield from _find_line_matches(text, old_text, new_text)
            return
    for start in _find_offsets(text, substring, step):
        yield TextMatch(start, start + len(old_text), old_text, new_text)


def suggest_similar_lines(text: str, old_text: str) -> str:
    """Return advice for the model that quotes the lines most like the first of `old_text`.

    To bound the time, only lines that contain one of its longest words are compared.
    """
    first_line = old_text.strip().partition("\n")[0][:_MAX_SUGGESTION_LENGTH]
    words = sorted(re.findall(r"\w+", first_line), key=len, reverse=True)
    candidate_offsets: dict[str, int] = {}
    for word in words[:_SUGGESTION_WORD_COUNT]:
        for offset in itertools.islice(_find_offsets(text, word), _MAX_CANDIDATES_PER_WORD):
            line_start = text.rfind("\n", 0, offset) + 1
            line = text[line_start : line_start + _MAX_SUGGESTION_LENGTH].partition("\n")[0]
            candidate_offsets[line] = line_start
    similar_lines = difflib.get_close_matches(first_line, candidate_offsets)
    if not similar_lines:
        return "Read the file, and copy the text exactly."
    quoted = [f"{get_line_number(text, candidate_offsets[line])}\t{line}" for line in similar_lines]
    return "\n".join(["Copy it exactly. Lines like its first:", *quoted])


def get_line_number(text: str, offset: int) -> int:
    """Return the 1-based number of the line that contains `offset`."""
    return text.count("\n", 0, offset) + 1


def _find_offsets(text: str, substring: str, step: int = 1) -> Iterator[int]:
    offset = text.find(substring)
    while offset >= 0:
        yield offset
        offset = text.find(substring, offset + step)


def _normalize_typography(text: str) -> str:
    for ascii_character, variants in _TYPOGRAPHIC_VARIANTS.items():
        for variant in variants:
            text = text.replace(variant, ascii_character)
    return text


def _find_line_matches(text: str, old_text: str, new_text: str) -> Iterator[TextMatch]:
    """Yield runs of lines that differ from `old_text` in trailing space or uniform indentation."""
    if not old_text.strip():
        return
    lines = text.split("\n")
    line_offsets = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    old_lines = _normalize_typography(old_text).removesuffix("\n").split("\n")
    first_nonblank_index = next(index for index, line in enumerate(old_lines) if line.strip())
    old_indent = _get_indent(old_lines[first_nonblank_index])

    for line_index in _find_stripped_lines(lines, old_lines):
        actual_lines = lines[line_index : line_index + len(old_lines)]
        actual_indent = _get_indent(actual_lines[first_nonblank_index])
        reindent_line = functools.partial(_reindent_line, old_indent, actual_indent)
        if any(
            reindent_line(old_line).rstrip() != actual_line.rstrip()
            for old_line, actual_line in zip(old_lines, actual_lines, strict=True)
        ):
            continue
        end = line_offsets[line_index + len(old_lines)]
        if not old_text.endswith("\n"):
            end -= 1
        if end <= len(text):  # The file may lack the final newline that `old_text` has.
            yield TextMatch(
                start=line_offsets[line_index],
                end=end,
                old_text="\n".join(map(reindent_line, old_text.split("\n"))),
                new_text="\n".join(map(reindent_line, new_text.split("\n"))),
            )


def _find_stripped_lines(lines: list[str], old_lines: list[str]) -> Iterator[int]:
    """Yield each index at which `lines` contains `old_lines`, ignoring surrounding whitespace."""
    stripped_text = _join_stripped_lines(lines)
    offsets = _find_offsets(stripped_text, _join_stripped_lines(old_lines))
    line_index = 0
    previous_offset = 0
    for candidate_count, offset in enumerate(offsets):
        if candidate_count * len(old_lines) > _MAX_LINE_COMPARISONS:
            raise ToolError("old_text nearly matches in very many places. Copy it exactly.")
        line_index += stripped_text.count("\n", previous_offset, offset)
        previous_offset = offset
        yield line_index


def _join_stripped_lines(lines: list[str]) -> str:
    # The newline at each end makes a substring search match whole lines only.
    return "\n".join(["", *map(str.strip, lines), ""])


def _get_indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _reindent_line(old_indent: str, actual_indent: str, line: str) -> str:
    """Indent or dedent `line` by the difference between `old_indent` and `actual_indent`."""
    if not line.strip():
        return line
    if actual_indent.endswith(old_indent):
        return actual_indent.removesuffix(old_indent) + line
    if old_indent.endswith(actual_indent):
        return line.removeprefix(old_indent.removesuffix(actual_indent))
    return line
