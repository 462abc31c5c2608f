"""Sanitizes untrusted text, and formats calls and events as single lines."""

import json
import re
from typing import Any

from viewfinder.events import AnyEvent

DEFAULT_WIDTH = 100
DETAIL_WIDTH = 300
"""The maximum length of an error message or of one line of a tool result."""
PENDING_DETAIL = "Pending: someone else has to answer."

# Control characters, bidirectional formatting characters and lone surrogates.
_UNSAFE_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_TRAILING_CARRIAGE_RETURN = re.compile(r"\r(?=\n|\Z)")
_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")
_C0_CONTROL_COUNT = 0x20
_CONTROL_PICTURES_START = 0x2400
_REPLACEMENT_CHARACTER = "\ufffd"
_SCAN_FACTOR = 4
"""`truncate_line` reads at most this many times `width` characters, which bounds its cost."""
_STOP_DESCRIPTIONS = frozendict(
    max_ticks="it reached its limit of ticks",
    length="the answer reached its limit of tokens",
    refusal="the model refused",
    not_run="the approved call could not run",
)


def printable(text: str) -> str:
    """Return `text` with every character that a terminal would interpret made visible.

    A C0 control character becomes its Unicode control picture, such as ␛ for Escape. Any other
    unsafe character becomes U+FFFD. Tabs and newlines are kept, and CRLF becomes LF.
    """
    return _UNSAFE_CHARACTER.sub(_get_replacement, _TRAILING_CARRIAGE_RETURN.sub("", text))


def _get_replacement(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    if code_point < _C0_CONTROL_COUNT:
        return chr(_CONTROL_PICTURES_START + code_point)
    return _REPLACEMENT_CHARACTER


def truncate_line(text: str, width: int = DEFAULT_WIDTH) -> str:
    """Return `text` as one line of at most `width` characters, without ANSI style codes."""
    scan_length = _SCAN_FACTOR * width
    line = " ".join(_ANSI_STYLE.sub("", text[:scan_length]).split())
    if len(line) <= width and len(text) <= scan_length:
        return line
    return f"{line[: width - 1]}…"


def format_value(value: Any) -> str:
    """Return `value` unchanged if it is a string, and as JSON otherwise."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def format_arguments(arguments: dict[str, Any], width: int | None = DEFAULT_WIDTH) -> str:
    """Return `arguments` as `name=value` pairs, truncated to `width` unless that is None."""
    pairs = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items()
    )
    return truncate_line(pairs, width) if width else pairs


def format_call(name: str, arguments: dict[str, Any], width: int | None = DEFAULT_WIDTH) -> str:
    """Format a tool call as `name(key=value)`.

    Args:
        name: The name of the tool.
        arguments: The arguments of the call.
        width: The maximum length of the formatted arguments, or None for no limit.
    """
    return f"{name}({format_arguments(arguments, width)})"


def format_stop_reason(reason: str) -> str:
    """Return the message for a run that stopped early because of `reason`."""
    return f"The run stopped: {_STOP_DESCRIPTIONS.get(reason, reason)}."


def format_event(event: AnyEvent) -> str | None:
    """Return one line for a tool, sub-agent, retry or compaction event, and None for any other."""
    match event.type:
        case "tool_started":
            return f"→ {format_call(event.name, event.arguments)}"
        case "tool_progress" if event.text.strip():
            return f"  {truncate_line(event.text)}"
        case "tool_finished" if event.outcome == "ok":
            return f"← {truncate_line(event.message.text) or 'done'}"
        case "tool_finished" if event.outcome == "pending":
            return None  # It is not a result, and the open wait is listed when the run ends.
        case "tool_finished":
            detail = truncate_line(event.message.text, DETAIL_WIDTH) or event.outcome
            return f"✗ {event.message.name}: {detail}"
        case "retrying":
            return f"Retrying in {event.delay:.1f} s: {truncate_line(event.error, DETAIL_WIDTH)}"
        case "compacted":
            return "Earlier messages were compacted."
        case "child_event":
            line = format_event(event.event)
            return f"  [{event.agent}] {line.lstrip()}" if line else None
    return None
