"""An incremental parser for server-sent events."""

import codecs

from viewfinder.records.errors import ModelError

MAX_EVENT_BYTES = 64 << 20  # A generated image arrives as one event.


class SSEParser:
    """Splits a byte stream into the `data` payloads of its events.

    Other fields are ignored, because every provider repeats an event's type in its payload.
    """

    __slots__ = ("_buffer", "_ended_with_cr")

    def __init__(self) -> None:
        self._buffer = bytearray()  # The incomplete event at the end of the stream so far.
        self._ended_with_cr = False

    def parse_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the non-empty payload of each event that `chunk` completes.

        Raises:
            ModelError: An event is larger than `MAX_EVENT_BYTES`.
        """
        if self._ended_with_cr or b"\r" in chunk:
            if self._ended_with_cr:  # A CRLF may span two chunks.
                chunk = chunk.removeprefix(b"\n")
            self._ended_with_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

        buffer = self._buffer
        if buffer:
            completes_event = b"\n\n" in buffer[-1:] + chunk
            buffer += chunk
            if len(buffer) > MAX_EVENT_BYTES:
                message = f"One event of the reply is larger than {MAX_EVENT_BYTES >> 20} MB."
                raise ModelError(message, kind="stream", retryable=False)
            if not completes_event:
                return []
            chunk = bytes(buffer)
        complete_events, _, remainder = chunk.rpartition(b"\n\n")
        buffer[:] = remainder

        # Fast path: if every event is a single `data:` line, one split extracts all payloads.
        # In that case the first item is empty, and every newline is part of an event separator.
        payloads = (b"\n\n" + complete_events).split(b"\n\ndata:")
        separator_count = len(payloads) - 2
        if payloads[0] or complete_events.count(b"\n") != 2 * separator_count:
            payloads = list(map(_extract_payload, complete_events.split(b"\n\n")))
        return [*filter(None, map(bytes.strip, payloads))]

    def flush_buffer(self) -> list[bytes]:
        """Return the payload of a last event that the server did not end with a blank line."""
        return self.parse_chunk(b"\n\n\n")  # The first newline may only complete a CRLF.


def _extract_payload(event: bytes) -> bytes:
    lines = event.removeprefix(codecs.BOM_UTF8).split(b"\n")
    return b"\n".join([line.removeprefix(b"data:") for line in lines if line.startswith(b"data:")])
