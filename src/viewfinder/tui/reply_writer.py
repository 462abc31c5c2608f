"""Writes the model's replies to an append-only stream."""

import sys
from typing import TextIO

from viewfinder.tui.text import printable


class ReplyWriter:
    """Writes one reply at a time, without repeating text when the model call is retried.

    Written text cannot be retracted. So only a terminal receives deltas, and a pipe or a file
    receives complete replies. If a retry repeats the written text, only the remainder is written.

    Args:
        stream: The destination, or None to discard the text.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._writes_deltas = stream is not None and stream.isatty()
        self._written_chunks: list[str] = []
        self._retry_text: str | None = None
        """The text of a retry while it is still a prefix of the written text, and else None."""

    @property
    def is_mid_line(self) -> bool:
        """Whether the current reply has written text after its last newline."""
        return bool(self._written_chunks) and not self._written_chunks[-1].endswith("\n")

    def write_delta(self, delta: str) -> None:
        """Append `delta` to the current reply."""
        if self._retry_text is not None:
            self._retry_text += delta
            if not "".join(self._written_chunks).startswith(self._retry_text):
                self._write_remainder(self._retry_text)
        elif self._writes_deltas:
            self._write_chunk(delta)

    def restart_reply(self) -> None:
        """Treat the following deltas as a retry, which starts from the beginning of the reply."""
        self._retry_text = "" if self._written_chunks else None

    def complete_reply(self, full_text: str) -> None:
        """Write the part of `full_text` that is not yet written, and close the reply."""
        self._write_remainder(full_text)
        self.close_reply()

    def close_reply(self) -> None:
        """Terminate the current line, and reset the writer for the next reply."""
        if self.is_mid_line:
            self._write_chunk("\n")
        self._written_chunks = []
        self._retry_text = None

    def _write_remainder(self, text: str) -> None:
        """Write the unwritten suffix of `text`, or all of it if it diverges from the output."""
        written_text = "".join(self._written_chunks)
        self._retry_text = None
        if text.startswith(written_text):
            self._write_chunk(text[len(written_text) :])
            return
        self.close_reply()
        print("The text above was cut off. The answer starts again.", file=sys.stderr)
        self._write_chunk(text)

    def _write_chunk(self, chunk: str) -> None:
        if self._stream and chunk:
            self._written_chunks.append(chunk)
            self._stream.write(printable(chunk))
            self._stream.flush()
