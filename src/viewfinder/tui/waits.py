"""Formats open waits, and parses the line that the user types to answer one."""

import json
from typing import Any

from viewfinder import Answer, Conversation, Pending
from viewfinder.tui.text import format_call, format_value
from viewfinder.tui.types import AnyConversation, AnyRun


def get_data_field(wait: Pending, name: str) -> Any:
    """Return `wait.data[name]`, or None if it is missing. A tool may set `data` to any value."""
    return wait.data.get(name) if isinstance(wait.data, dict) else None


def should_prompt(conversation: AnyConversation, wait: Pending) -> bool:
    """Whether `wait` blocks `conversation`, and the user of this terminal may answer it."""
    # A gateway withholds `data` from a user who lacks the role.
    is_withheld = wait.role and wait.data is None and not isinstance(conversation, Conversation)
    return not (wait.detached or is_withheld)


def format_pending_call(wait: Pending) -> str:
    """Return the line for a `wait` that the user is not prompted for."""
    call = format_call(wait.name, wait.arguments)
    return f"… {call} is pending: it waits for {wait.role or 'an answer'}."


def get_preview_diff(wait: Pending) -> str | None:
    """Return the text of the preview of `wait` if it has the form `{"diff": text}`, else None."""
    match get_data_field(wait, "preview"):
        case {"diff": str(diff)}:
            return diff
    return None


def format_question(wait: Pending) -> str:
    """Return the text to show for `wait`, which is not an approval."""
    if not wait.data:
        return format_call(wait.name, wait.arguments, width=None)
    if not isinstance(wait.data, dict):
        return format_value(wait.data)
    fields = dict(wait.data)
    lines = [format_value(fields.pop("question"))] if "question" in fields else []
    lines += [f"{name}: {format_value(value)}" for name, value in fields.items() if value]
    return "\n".join(lines)


def format_input_hint(wait: Pending) -> str:
    """Return the prompt that describes the input that answers `wait`."""
    match wait.kind:
        case "approval":
            always_option = " a for always," if get_data_field(wait, "remember") else ""
            return f"Type y to approve,{always_option} n to reject, or say why not"
        case "question":
            return "Your answer"
        case _:
            return "Your answer, as JSON"


def parse_answer(wait: Pending, line: str) -> Answer:
    """Convert the input `line` into an answer to `wait`.

    A question takes `line` as text. Any other wait that is not an approval takes it as JSON, or
    as text if it is not valid JSON.
    """
    match wait.kind:
        case "approval":
            return _parse_approval(line)
        case "question":
            return Answer(value=line)
    try:
        return Answer(value=json.loads(line))
    except ValueError:
        return Answer(value=line)


def _parse_approval(line: str) -> Answer:
    """Approve only on an explicit yes. Unrecognized input is the reason for a rejection."""
    match line.strip().lower():
        case "y" | "yes":
            return Answer(approve=True)
        case "a" | "always":
            return Answer(approve=True, remember=True)
        case "n" | "no":
            return Answer(approve=False)
        case _:
            return Answer(approve=False, reason=line)


def send_answer(conversation: AnyConversation, wait: Pending, answer: Answer) -> AnyRun:
    """Submit `answer` to `wait` in `conversation`, and return the run that resumes."""
    return conversation.answer(
        wait.id,
        approve=answer.approve,
        value=answer.value,
        reason=answer.reason,
        remember=answer.remember,
    )
