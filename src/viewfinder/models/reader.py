"""The base class that builds a reply from a provider's response, and its JSON decoding."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import msgspec

from viewfinder.records.calls import NO_USAGE, Stop
from viewfinder.records.content import Part, Source, ToolCall
from viewfinder.records.errors import ModelError
from viewfinder.records.live import ReasoningDelta, TextDelta
from viewfinder.records.model import Emit
from viewfinder.records.text import replace_surrogates

# Blocks that are stored verbatim are decoded as untyped JSON, so an unexpected structure can
# raise any of these.
_MALFORMED_REPLY_ERRORS = (
    msgspec.DecodeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)


class Payload(msgspec.Struct, gc=False):
    """The base class of the JSON objects in a response. Undeclared fields are ignored."""


def create_decoder[T](payload_type: type[T]) -> Callable[[bytes], T]:
    """Return a function that decodes JSON as `payload_type`, replacing invalid Unicode."""
    decode_valid_json = msgspec.json.Decoder(payload_type, strict=False).decode

    def decode_json(data: bytes) -> T:
        try:
            return decode_valid_json(data)
        except msgspec.DecodeError, UnicodeError:  # Possibly a lone surrogate or invalid UTF-8.
            value = json.loads(data.decode(errors="replace"))
            return decode_valid_json(replace_surrogates(json.dumps(value, ensure_ascii=False)))

    return decode_json


class ReplyReader(ABC):
    """Builds one reply from a stream of events or from a JSON body, and emits its deltas."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.has_emitted_delta = False
        self.is_done = False
        """Whether the event that terminates the stream has arrived."""
        self.usage = NO_USAGE
        self._stop: Stop | None = None
        """The stop reason. If it is still None when the response ends, the reply is truncated."""
        self._sources: dict[Source, None] = {}  # An ordered set.

    @property
    def sources(self) -> tuple[Source, ...]:
        """The sources that the reply cites. Complete only after `finish_reply`."""
        return tuple(self._sources)

    def read_events(self, payloads: list[bytes]) -> None:
        """Read the `payloads` of server-sent events.

        Raises:
            ModelError: An event is malformed or reports an error.
        """
        try:
            for payload in payloads:
                if payload == b"[DONE]":
                    self._handle_done_marker()
                elif not self.is_done:
                    self._parse_event(payload)
        except _MALFORMED_REPLY_ERRORS as error:
            raise _create_malformed_error(error) from None

    def read_body(self, body: bytes) -> None:
        """Read the JSON `body` of a response that is not streamed.

        Raises:
            ModelError: The body is malformed or reports an error.
        """
        try:
            self._parse_body(body)
        except _MALFORMED_REPLY_ERRORS as error:
            raise _create_malformed_error(error) from None

    def recover_reply(self, error_payload: object) -> bool:
        """Build the reply from an error that only reports invalid model output.

        Returns:
            Whether `error_payload` was such an error.
        """
        return False

    def mark_truncated(self) -> None:
        """Discard the stop reason, so that `finish_reply` raises."""
        self._stop = None

    def finish_reply(self) -> tuple[Stop, list[Part]]:
        """Return the stop reason and the parts of the reply, after the response has ended.

        Raises:
            ModelError: The reply is truncated or malformed.
        """
        if self._stop is None:
            if self.has_emitted_delta:
                message = "The response ended before the reply was complete."
            else:
                message = "The response has no complete reply. If this recurs, check the base URL."
            raise ModelError(message, kind="stream")
        try:
            parts = list(self._build_parts())
        except _MALFORMED_REPLY_ERRORS as error:
            raise _create_malformed_error(error) from None
        match self._stop, parts[-1:]:
            case "length", [ToolCall(arguments=arguments, invalid=None)] if not arguments:
                parts.pop()  # The call was truncated before its arguments, and must not run.
            case "end", _ if any(type(part) is ToolCall for part in parts):
                return "tool_calls", parts  # Servers report this reason inconsistently.
        return self._stop, parts

    # Hooks for each provider API.

    @abstractmethod
    def _parse_event(self, payload: bytes) -> None:
        """Apply the `payload` of one server-sent event."""

    @abstractmethod
    def _parse_body(self, body: bytes) -> None:
        """Apply the JSON `body` of a response that is not streamed."""

    @abstractmethod
    def _build_parts(self) -> Iterable[Part]:
        """Return the parts of the complete reply."""

    def _handle_done_marker(self) -> None:
        """Handle the `[DONE]` event, which proxies append to the streams of every API."""
        self.is_done = True

    # Helpers for subclasses.

    def _emit_text_delta(self, text: str) -> None:
        self.has_emitted_delta = True
        self._emit(TextDelta(text))

    def _emit_reasoning_delta(self, text: str) -> None:
        self.has_emitted_delta = True
        self._emit(ReasoningDelta(text))

    def _add_source(self, title: str | None, url: str | None, file_id: str | None = None) -> None:
        label = title or url or file_id
        if label:
            self._sources[Source(title=label, url=url, id=file_id)] = None


def _create_malformed_error(cause: Exception) -> ModelError:
    return ModelError(f"The reply is malformed ({type(cause).__name__}: {cause}).", kind="stream")
