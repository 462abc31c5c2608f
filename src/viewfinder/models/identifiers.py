"""Tool call ids, tool names and cache keys in formats that providers accept."""

import hashlib
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from viewfinder.records.content import Message, Part, ToolCall, ToolSpec

_CALL_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TOOL_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAX_TOOL_NAME_LENGTH = 64
_CACHE_KEY_LENGTH = 32
# Nine letters and digits are the only format of call id that every provider accepts.
_DIGEST_LENGTH = 9
_DIGEST_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


def sanitize_call_id(call_id: str | None, pattern: re.Pattern[str] = _CALL_ID_PATTERN) -> str:
    """Return `call_id` if it matches the provider's `pattern`, or else its digest."""
    if call_id and pattern.fullmatch(call_id):
        return call_id
    return _compute_digest(call_id or "")


def sanitize_tool_name(name: str) -> str:
    """Return `name` if every provider accepts it, or else a deterministic replacement."""
    if _TOOL_NAME_PATTERN.fullmatch(name):
        return name
    prefix = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    suffix = f"_{_compute_digest(name)}"  # Distinguishes `docs.find` from `docs_find`.
    return prefix[: _MAX_TOOL_NAME_LENGTH - len(suffix)] + suffix


def restore_tool_name(part: Part, tools: Sequence[ToolSpec]) -> Part:
    """If `part` calls one of `tools` by its sanitized name, return it with the original name."""
    if type(part) is ToolCall and part.name not in [tool.name for tool in tools]:
        for tool in tools:
            if sanitize_tool_name(tool.name) == part.name:
                return replace(part, name=tool.name)
    return part


def assign_unique_call_ids(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Return the `parts` of a reply, with a random id for each call with an empty or reused one."""
    seen_ids = {""}
    unique_parts = []
    for part in parts:
        if type(part) is ToolCall:
            if part.id in seen_ids:
                part = replace(part, id=_compute_digest(os.urandom(16).hex()))
            seen_ids.add(part.id)
        unique_parts.append(part)
    return tuple(unique_parts)


def deduplicate_call_ids(messages: Sequence[Message]) -> Sequence[Message]:
    """Return a history in which no two calls share an id: `messages` itself if none do.

    Appending messages never changes an earlier id, so the provider's prompt cache stays valid.
    """
    result_ids = [message.call_id for message in messages if message.call_id is not None]
    if len(result_ids) == len(set(result_ids)):
        return messages

    use_counts: defaultdict[str, int] = defaultdict(int)
    # For each original id, the unique ids of the calls whose results have not been reached yet.
    pending_ids: defaultdict[str, deque[str]] = defaultdict(deque)

    def rewrite_call_id(part: Part) -> Part:
        if type(part) is not ToolCall:
            return part
        use_counts[part.id] += 1
        use_count = use_counts[part.id]
        unique_id = part.id if use_count == 1 else _compute_digest(f"{use_count} {part.id}")
        pending_ids[part.id].append(unique_id)
        return part if unique_id == part.id else replace(part, id=unique_id)

    rewritten = []
    for message in messages:  # An unchanged message is reused, with its cached encoding.
        if message.role == "assistant":
            parts = tuple(map(rewrite_call_id, message.parts))
            if parts != message.parts:
                message = replace(message, parts=parts)
        elif message.call_id is not None and pending_ids[message.call_id]:
            unique_id = pending_ids[message.call_id].popleft()
            if unique_id != message.call_id:
                message = replace(message, call_id=unique_id)
        rewritten.append(message)
    return rewritten


def derive_cache_key(conversation_id: str) -> str:
    """Return a stable prompt cache key that does not reveal `conversation_id`."""
    digest = hashlib.sha256(conversation_id.encode(errors="replace")).hexdigest()
    return digest[:_CACHE_KEY_LENGTH]


def _compute_digest(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:_DIGEST_LENGTH]
    return "".join([_DIGEST_ALPHABET[byte % len(_DIGEST_ALPHABET)] for byte in digest])
