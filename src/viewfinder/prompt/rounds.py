"""Tool rounds. A round is a reply and the results of its calls, and providers reject a part."""

from collections.abc import Sequence

from viewfinder.records.content import Message, ToolCall


def build_tool_result(call: ToolCall, text: str, *, is_error: bool = True) -> Message:
    """Return a result of `call` with the content `text`."""
    return Message.of("tool", text, call_id=call.id, name=call.name, is_error=is_error)


def pair_calls_with_results(messages: Sequence[Message], missing_result_text: str) -> list[Message]:
    """Return `messages` with the result of each tool call directly after its reply.

    A call without a result gets `missing_result_text`, and a result without a call is dropped.
    """
    paired: list[Message] = []
    for index, message in enumerate(messages):
        if message.role == "tool":
            continue
        paired.append(message)
        if message.role == "assistant" and (calls := message.tool_calls):
            results_by_call_id = _group_results(messages, index + 1)
            for call in calls:
                if results := results_by_call_id.get(call.id):
                    paired.append(results.pop(0))
                else:
                    paired.append(build_tool_result(call, missing_result_text))
    return paired


def _group_results(messages: Sequence[Message], start: int) -> dict[str | None, list[Message]]:
    """Group the messages from `start` to the next reply by call id, which may repeat."""
    results: dict[str | None, list[Message]] = {}
    for index in range(start, len(messages)):
        message = messages[index]
        if message.role == "assistant":
            break
        results.setdefault(message.call_id, []).append(message)
    return results


def find_round_start(messages: Sequence[Message], index: int) -> int:
    """Return the last index, at most `index`, where a cut separates no call from its result."""
    while 0 < index < len(messages) and messages[index].role == "tool":
        index -= 1
    return index


def find_input_start(messages: Sequence[Message]) -> int:
    """Return the index at which the input that the model has not answered begins."""
    index = len(messages)
    while index and messages[index - 1].role in ("user", "event"):
        index -= 1
    return index


def find_turn_start(messages: Sequence[Message], cut: int) -> int | None:
    """Return the index of the user message whose turn `cut` splits, or None if it splits none."""
    if cut >= len(messages) or messages[cut].role == "user":
        return None
    return next((index for index in reversed(range(cut)) if messages[index].role == "user"), None)
