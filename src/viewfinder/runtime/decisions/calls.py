"""The results that the runtime gives to tool calls on a tool's behalf."""

import copy
from collections.abc import Iterable

from viewfinder.prompt.rounds import build_tool_result
from viewfinder.records.content import Message, Text
from viewfinder.records.events import Outcome, ToolFinished
from viewfinder.runtime.state import CallState
from viewfinder.tools.results import to_parts, to_text


def build_error_result(call: CallState, text: str, outcome: Outcome = "error") -> ToolFinished:
    """Return a result that tells the model `text` as an error."""
    return ToolFinished(call.id, build_tool_result(call.part, text), outcome)


def build_unknown_result(call: CallState, cause: str) -> ToolFinished:
    """Return the result of a call that `cause` interrupted after it may have had its effect."""
    text = (
        f"The call was interrupted because {cause}. Its outcome is unknown: it may have had its "
        "effect. Check before you repeat it."
    )
    return build_error_result(call, text, "unknown")


def build_answer_result(call: CallState) -> ToolFinished | None:
    """Return the result that the call's new answer gives it, or None if the tool has to run."""
    if not call.new_answers:
        return None
    wait, answer = call.answered_waits[-1]
    if wait.rerun:
        return None
    if answer.expired and wait.claimed_by:
        return build_unknown_result(call, "it was begun and never reported back")
    if answer.expired:
        text = "Not run: the request expired before anyone answered."
        return build_error_result(call, text, "skipped")
    if wait.kind == "approval":
        if answer.approve:
            return None
        reason = f" Reason: {answer.reason}" if answer.reason else ""
        text = f"Not run: the request for approval was rejected.{reason}"
        return build_error_result(call, text, "denied")
    if not answer.approve:
        return build_error_result(call, answer.reason or "The user declined.")
    message = Message("tool", to_parts(answer.value), call_id=call.part.id, name=call.part.name)
    return ToolFinished(call.id, message)


def add_edit_notice(call: CallState, result: ToolFinished) -> ToolFinished:
    """Prefix `result` with a notice if an approver changed the call's arguments."""
    edited_arguments = [
        answer.arguments
        for wait, answer in call.answered_waits
        if answer.arguments is not None and not wait.child
    ]
    if not edited_arguments or edited_arguments[-1] == call.part.arguments:
        return result
    notice = Text(f"[The approver changed the arguments to {to_text(edited_arguments[-1])}]\n")
    message = copy.replace(result.message, parts=(notice, *result.message.parts))
    return copy.replace(result, message=message)


def close_calls(calls: Iterable[CallState], cause: str) -> list[ToolFinished]:
    """Return a result for each call that has none, so that the history stays valid."""
    return [
        build_answer_result(call) or _build_cancelled_result(call, cause)
        for call in calls
        if not call.result
    ]


def _build_cancelled_result(call: CallState, cause: str) -> ToolFinished:
    is_delegated = any(wait.claimed_by or wait.child for wait in call.open_waits.values())
    if call.is_running or is_delegated:
        return build_unknown_result(call, cause)
    if call.has_started:
        return build_error_result(call, f"Cancelled while it waited, because {cause}.", "skipped")
    return build_error_result(call, f"Not run: it was skipped because {cause}.", "skipped")
