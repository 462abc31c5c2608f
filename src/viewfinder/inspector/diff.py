"""Computes the differences between two requests, by part and by line."""

import difflib
import json
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from viewfinder import Media, Message, Opaque, Part, RequestPart, Text, ToolCall, ToolSpec

type Content = ToolSpec | str | Message
type ChangeKind = Literal["added", "removed", "changed"]

_MAX_MATCHED_LINES = 4000
"""Line matching is quadratic in the worst case. A longer range is reported as fully replaced."""
_CONTEXT_LINES = 2
_UNIFIED_HEADER_LINES = 3
"""The two file headers and the first hunk header."""
_HASH_PREFIX_LENGTH = 12


@dataclass(frozen=True, slots=True)
class Change:
    """A part that was added (`old` is None), removed (`new` is None) or changed."""

    old: RequestPart | None
    new: RequestPart | None

    @property
    def kind(self) -> ChangeKind:
        if self.old is None:
            return "added"
        if self.new is None:
            return "removed"
        return "changed"

    @property
    def part(self) -> RequestPart:
        """The new part, or the old one if it was removed."""
        part = self.new or self.old
        assert part
        return part


def format_content(content: Content) -> str:
    """Return the `content` of a request part as text, for display and comparison."""
    if isinstance(content, str):
        return content
    if isinstance(content, ToolSpec):
        schema = _format_json(content.parameters, indent=2)
        return f"{content.name}\n{content.description}\n{schema}"
    lines = ["(error)"] if content.is_error else []
    lines += [_format_message_part(part) for part in content.parts]
    return "\n".join(lines)


def _format_message_part(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case ToolCall():
            return f"{part.name}({part.invalid or _format_json(part.arguments)})"
        case Media():
            reference = part.blob.hash[:_HASH_PREFIX_LENGTH] if part.blob else part.url
            return f"({part.media_type} {reference})"
        case Opaque():
            return _format_json(part.provider)
        case _:
            return f"(reasoning) {part.text}"


def _format_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def diff_parts(
    old: Sequence[RequestPart],
    new: Sequence[RequestPart],
    to_text: Callable[[Content], str] = format_content,
) -> list[Change]:
    """Compare the parts of two requests. A part that only moved is not a change.

    Args:
        old: The parts of the earlier request.
        new: The parts of the later request.
        to_text: Converts a part's content to the text by which it is compared.

    Returns:
        The removed parts, followed by the added and changed parts in the order of `new`.
    """
    # Most parts share their content object, so the first pass avoids formatting them.
    old_only, new_only = _remove_common_parts(old, new, key=lambda part: id(part.content))
    old_only, new_only = _remove_common_parts(
        old_only, new_only, key=lambda part: (_get_role(part), to_text(part.content))
    )

    # A section's update is appended and its old text stays, but it is reported as a change.
    old_sections = [part for part in old if part.kind == "section"]
    old_by_identity = {_get_identity(part): part for part in [*old_only, *old_sections]}
    old_by_identity.pop(None, None)

    updates = [
        Change(old=old_by_identity.pop(_get_identity(part), None), new=part) for part in new_only
    ]
    replaced_ids = {id(change.old) for change in updates}
    removals = [Change(old=part, new=None) for part in old_only if id(part) not in replaced_ids]
    return removals + updates


def _remove_common_parts(
    old: Sequence[RequestPart], new: Sequence[RequestPart], key: Callable[[RequestPart], Hashable]
) -> tuple[list[RequestPart], list[RequestPart]]:
    """Return the multiset differences `old - new` and `new - old`, comparing by `key`."""
    old_keys = [key(part) for part in old]
    new_keys = [key(part) for part in new]
    start = count_common_prefix(old_keys, new_keys)
    del old_keys[:start], new_keys[:start]
    return (
        _subtract_parts(old[start:], old_keys, excluded_keys=new_keys),
        _subtract_parts(new[start:], new_keys, excluded_keys=old_keys),
    )


def _subtract_parts(
    parts: Sequence[RequestPart], keys: list[Hashable], excluded_keys: list[Hashable]
) -> list[RequestPart]:
    """For each of `excluded_keys`, drop the first remaining one of `parts` that has that key."""
    excluded_counts = Counter(excluded_keys)
    remaining_parts = []
    for part, key in zip(parts, keys, strict=True):
        if excluded_counts[key]:
            excluded_counts[key] -= 1
        else:
            remaining_parts.append(part)
    return remaining_parts


def _get_role(part: RequestPart) -> str:
    return part.content.role if isinstance(part.content, Message) else part.kind


def _get_identity(part: RequestPart) -> tuple[str, str] | None:
    """Return the key that all versions of `part` share, or None if it cannot have versions."""
    content = part.content
    if isinstance(content, str):
        return "system", part.source
    if isinstance(content, ToolSpec) or part.kind == "section":
        return part.kind, content.name or ""
    if content.call_id:
        return "result", content.call_id
    return None


def diff_lines(old: str, new: str) -> list[str]:
    """Compare the texts `old` and `new` by line.

    Returns:
        The removed lines prefixed with "-", the added lines with "+", and their context lines
        with " ". The line " …" separates hunks.
    """
    old_lines = old.split("\n")
    new_lines = new.split("\n")
    prefix_length = count_common_prefix(old_lines, new_lines)
    suffix_length = count_common_prefix(
        old_lines[prefix_length:][::-1], new_lines[prefix_length:][::-1]
    )

    def trim_common_lines(lines: list[str], context_length: int) -> list[str]:
        start = max(prefix_length - context_length, 0)
        stop = len(lines) - max(suffix_length - context_length, 0)
        return lines[start:stop]

    old_range = trim_common_lines(old_lines, context_length=0)
    new_range = trim_common_lines(new_lines, context_length=0)
    if len(old_range) + len(new_range) > _MAX_MATCHED_LINES:
        return [f"-{line}" for line in old_range] + [f"+{line}" for line in new_range]

    unified_diff = difflib.unified_diff(
        trim_common_lines(old_lines, _CONTEXT_LINES),
        trim_common_lines(new_lines, _CONTEXT_LINES),
        n=_CONTEXT_LINES,
    )
    hunk_lines = islice(unified_diff, _UNIFIED_HEADER_LINES, None)
    return [" …" if line.startswith("@@") else line for line in hunk_lines]


def count_common_prefix(old: Sequence[object], new: Sequence[object]) -> int:
    """Return the number of leading items that are equal in `old` and `new`."""
    for index, (old_item, new_item) in enumerate(zip(old, new, strict=False)):
        if old_item != new_item:
            return index
    return min(len(old), len(new))
