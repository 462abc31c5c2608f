"""Reading of replies from the Responses API."""

from typing import Any

from viewfinder.models.encoding import extract_provider_fields
from viewfinder.models.provider_errors import parse_provider_error
from viewfinder.models.reader import Payload, ReplyReader, create_decoder
from viewfinder.records.calls import Stop, Usage
from viewfinder.records.content import Json, Opaque, Part, Reasoning, Text
from viewfinder.records.interchange import parse_call
from viewfinder.records.model import Emit

_TEXT_EVENT_TYPES = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENT_TYPES = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_TERMINAL_STATUSES = ("completed", "incomplete", "failed")
_TERMINAL_EVENT_TYPES = tuple(f"response.{status}" for status in _TERMINAL_STATUSES)


class _TokenDetails(Payload):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _TokenCounts(Payload):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _TokenDetails | None = None
    output_tokens_details: _TokenDetails | None = None


class _IncompleteDetails(Payload):
    reason: str | None = None


class _Response(Payload):
    status: str | None = None
    output: list[Json] | None = None
    usage: _TokenCounts | None = None
    incomplete_details: _IncompleteDetails | None = None
    error: Any = None


class _Event(Payload):
    type: str = ""
    delta: Any = None
    summary_index: int = 0
    item: Json | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_EMPTY_DETAILS = _TokenDetails()
_decode_event = create_decoder(_Event)
_decode_response = create_decoder(_Response)


class ResponsesReader(ReplyReader):
    """Builds a reply from the output items of a Responses API response."""

    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._streamed_items: list[Json] = []
        self._parts: list[Part] = []

    def _parse_body(self, body: bytes) -> None:
        response = _decode_response(body)
        if response.error or response.status in _TERMINAL_STATUSES:
            self._finish_response(response, response.status)

    def _parse_event(self, payload: bytes) -> None:
        event = _decode_event(payload)
        event_type = event.type
        if event_type in _TEXT_EVENT_TYPES and event.delta:
            self._emit_text_delta(event.delta)
        elif event_type in _REASONING_EVENT_TYPES and event.delta:
            self._emit_reasoning_delta(event.delta)
        elif event_type == "response.reasoning_summary_part.added" and event.summary_index:
            self._emit_reasoning_delta("\n\n")
        elif event_type == "response.output_item.done" and event.item:
            self._streamed_items.append(event.item)  # Only this event has all encrypted reasoning.
        elif event_type in _TERMINAL_EVENT_TYPES and event.response:
            status = event.response.status or event_type.removeprefix("response.")
            self._finish_response(event.response, status)
        elif event_type == "error" or event.error:
            error = event.error or {"code": event.code, "message": event.message}
            raise parse_provider_error(error)

    def _build_parts(self) -> list[Part]:
        return self._parts

    def _finish_response(self, response: _Response, status: str | None) -> None:
        if response.error or status == "failed":
            raise parse_provider_error(response.error)
        self._stop = _get_incomplete_stop(response) if status == "incomplete" else "end"
        if response.usage:
            self.usage = _convert_usage(response.usage)
        self._parts = list(map(self._convert_item, self._collect_items(response)))
        if not self.has_emitted_delta:
            self._emit_parts_as_deltas()
        self.is_done = True

    def _collect_items(self, response: _Response) -> list[Json]:
        """Return the streamed items, plus those in `response.output` that had no event."""
        if not response.output or len(response.output) <= len(self._streamed_items):
            return self._streamed_items
        items_by_id = {item["id"]: item for item in self._streamed_items if "id" in item}
        return [items_by_id.get(item.get("id"), item) for item in response.output]

    def _emit_parts_as_deltas(self) -> None:
        for part in self._parts:
            if isinstance(part, Text) and part.text:
                self._emit_text_delta(part.text)
            elif isinstance(part, Reasoning) and part.text:
                self._emit_reasoning_delta(part.text)

    def _convert_item(self, item: Json) -> Part:
        match item["type"]:
            case "message":
                return self._convert_message_item(item)
            case "reasoning":
                blocks = item.get("summary") or item.get("content") or ()
                text = "\n\n".join(block["text"] for block in blocks)
                return Reasoning(text, extract_provider_fields(item, "status"))
            case "function_call":
                parsed_names = ("type", "call_id", "name", "arguments", "status")
                return parse_call(
                    id=item.get("call_id") or "",
                    name=item["name"],
                    arguments=item.get("arguments"),
                    provider=extract_provider_fields(item, *parsed_names),
                )
            case _:
                return Opaque(item)

    def _convert_message_item(self, item: Json) -> Text:
        """Return the text of `item`, and record its sources and whether it is a refusal."""
        blocks = item.get("content") or ()
        if any(block.get("refusal") for block in blocks):
            self._stop = "refusal"
        annotations = [
            annotation for block in blocks for annotation in block.get("annotations") or ()
        ]
        for annotation in annotations:
            title = annotation.get("title") or annotation.get("filename")
            self._add_source(title, annotation.get("url"), annotation.get("file_id"))
        text = "".join(block.get("text") or block.get("refusal") or "" for block in blocks)
        fields = item | {"annotations": annotations or None}
        return Text(text, extract_provider_fields(fields, "type", "role", "content", "status"))


def _get_incomplete_stop(response: _Response) -> Stop:
    details = response.incomplete_details
    return "refusal" if details and details.reason == "content_filter" else "length"


def _convert_usage(counts: _TokenCounts) -> Usage:
    input_details = counts.input_tokens_details or _EMPTY_DETAILS
    output_details = counts.output_tokens_details or _EMPTY_DETAILS
    return Usage(
        input_tokens=counts.input_tokens or 0,
        output_tokens=counts.output_tokens or 0,
        cache_read_tokens=input_details.cached_tokens or 0,
        cache_write_tokens=input_details.cache_write_tokens or 0,
        reasoning_tokens=output_details.reasoning_tokens or 0,
    )
