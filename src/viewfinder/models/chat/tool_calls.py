"""Reassembly of the tool calls in a Chat Completions reply."""

import json
from dataclasses import dataclass, field

from viewfinder.models.chat.payloads import FunctionDelta, ToolCallDelta
from viewfinder.models.encoding import encode_json
from viewfinder.records.content import Json, ToolCall
from viewfinder.records.interchange import parse_call
from viewfinder.records.text import replace_surrogates

_EMPTY_FUNCTION = FunctionDelta()


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    argument_chunks: list[str] = field(default_factory=list)
    provider_fields: Json | None = None

    def has_complete_arguments(self) -> bool:
        if not (self.argument_chunks and self.argument_chunks[-1].rstrip().endswith("}")):
            return False
        return self.to_tool_call().invalid is None

    def to_tool_call(self) -> ToolCall:
        return parse_call(self.id, self.name, "".join(self.argument_chunks), self.provider_fields)


class ToolCallAccumulator:
    """Builds tool calls from their deltas, whose indexes and ids may be missing or repeated."""

    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._calls_by_index: dict[int | None, _PartialCall] = {}  # None maps to the latest call.

    def add_delta(self, delta: ToolCallDelta, *, is_complete: bool) -> None:
        """Merge `delta` into the call it continues, or start a call, as always if `is_complete`."""
        function = delta.function or _EMPTY_FUNCTION
        call = None if is_complete else self._find_continued_call(delta, function)
        if call is None:
            call = _PartialCall()
            self._calls.append(call)
        self._calls_by_index[delta.index] = self._calls_by_index[None] = call

        call.id = call.id or delta.id or ""
        call.name = call.name or function.name or ""
        arguments = function.arguments
        if arguments:
            chunk = arguments if isinstance(arguments, str) else encode_json(arguments).decode()
            call.argument_chunks.append(chunk)
        if delta.extra_content:
            call.provider_fields = {"extra_content": delta.extra_content}
        elif delta.provider_specific_fields:
            call.provider_fields = {"provider_specific_fields": delta.provider_specific_fields}

    def add_rejected_call(self, generated_text: str) -> None:
        """Add the call that the server rejected, from the `generated_text` that it quoted."""
        try:
            fields = json.loads(generated_text)
            name = replace_surrogates(fields["name"])
            arguments = json.dumps(fields["arguments"])
        except ValueError, TypeError, KeyError, AttributeError, RecursionError:
            name = "unreadable_call"
            arguments = f"Unreadable call: {generated_text}"
        self._calls.append(_PartialCall(name=name, argument_chunks=[arguments]))

    def build_calls(self) -> list[ToolCall]:
        """Return the calls, in the order in which they started."""
        return [call.to_tool_call() for call in self._calls]

    def _find_continued_call(
        self, delta: ToolCallDelta, function: FunctionDelta
    ) -> _PartialCall | None:
        """Return the call that `delta` continues, or None if it starts a new one.

        Some servers give every call the same index, or none. A new id then starts a new call, and
        so does a function name that follows complete arguments.
        """
        call = self._calls_by_index.get(delta.index)
        if call is None:
            return None
        if delta.id and call.id and delta.id != call.id:
            return next((other for other in self._calls if other.id == delta.id), None)
        if function.name and function.arguments and call.has_complete_arguments():
            return None
        return call
