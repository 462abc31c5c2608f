"""Models how a provider's prefix cache treats a sequence of requests."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from viewfinder import Request, to_dicts, to_json

_EXCERPT_LENGTH = 200
_EXCERPT_CONTEXT_LENGTH = 60
"""How many characters before the first difference an excerpt includes."""


def assert_prefix_kept(requests: Iterable[Request]) -> None:
    """Assert that each of `requests` starts with the whole of the previous one.

    Raises:
        AssertionError: A request changed an earlier part. The message shows both versions.
    """
    serialized_requests = map(_serialize_parts, requests)
    for request_number, (old_parts, new_parts) in enumerate(pairwise(serialized_requests), 2):
        index = _count_common_prefix(old_parts, new_parts)
        if index == len(old_parts):
            continue
        old_part = old_parts[index]
        new_part = new_parts[index] if index < len(new_parts) else "(nothing)"
        start = max(0, _count_common_prefix(old_part, new_part) - _EXCERPT_CONTEXT_LENGTH)
        excerpt = slice(start, start + _EXCERPT_LENGTH)
        raise AssertionError(
            f"Request {request_number} rewrites the previous request, "
            f"from part {index + 1} of {len(old_parts)}.\n"
            f"  was: {old_part[excerpt]}\n"
            f"  now: {new_part[excerpt]}"
        )


def fresh_size(requests: Iterable[Request]) -> int:
    """Return the total number of characters in `requests` that would miss a prefix cache."""
    uncached_size = 0
    cached_parts: list[str] = []
    for parts in map(_serialize_parts, requests):
        hit_count = _count_common_prefix(cached_parts, parts)
        uncached_size += sum(map(len, parts[hit_count:]))
        cached_parts = parts
    return uncached_size


def _serialize_parts(request: Request) -> list[str]:
    """Return the tools, the system text and the messages, in the order in which they are cached."""
    tools = [f"tool {to_json(tool)}" for tool in request.tools]
    return [*tools, f"system {request.system}", *map(str, to_dicts(request.messages))]


def _count_common_prefix(old: Sequence[object], new: Sequence[object]) -> int:
    for index, (old_item, new_item) in enumerate(zip(old, new, strict=False)):
        if old_item != new_item:
            return index
    return min(len(old), len(new))
