"""Saves and loads a conversation's log as a JSON file."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from viewfinder import Conversation, StoreError, UsageError
from viewfinder.events import LogEvent, redact_event
from viewfinder.stores import decode_events, encode_events


class _RecordingFile(msgspec.Struct):
    conversation: str
    events: list[msgspec.Raw]
    files: dict[str, bytes] = {}
    """The content of each file, by hash."""


@dataclass(frozen=True)
class Recording:
    """The complete log of one conversation, with its files. It is as sensitive as the log.

    Attributes:
        conversation: The id of the conversation.
        events: Its log, with any credentials in `extra` and `provider_tools` hidden.
    """

    conversation: str
    events: Sequence[LogEvent] = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "events", [_make_portable(event) for event in self.events])

    @classmethod
    async def of(cls, chat: Conversation) -> Recording:
        """Return a recording of the current log of `chat`."""
        return cls(chat.id, await chat.log())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recording:
        """Read the recording at `path`, which `save` or the inspector wrote.

        Raises:
            UsageError: The file is not a complete, valid recording.
            OSError: The file cannot be read.
        """
        try:
            document = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_RecordingFile)
            events, blobs = decode_events(document.conversation, map(bytes, document.events))
        except (msgspec.DecodeError, UnicodeError, RecursionError, StoreError) as error:
            raise UsageError(
                f"{path} is not a recording that can be read ({error}). Export it again."
            ) from error
        if any(event.seq != expected_seq for expected_seq, event in enumerate(events, start=1)):
            raise UsageError(f"{path} has events missing or out of order. Export it again.")
        missing_hashes = blobs.keys() - document.files.keys()
        if missing_hashes:
            raise UsageError(f"{path} lacks the file {min(missing_hashes)}. Export it again.")
        for file_hash, blob in blobs.items():
            blob.data = document.files[file_hash]
        return cls(document.conversation, events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recording to `path` as JSON."""
        Path(path).write_bytes(self.encode())

    def encode(self) -> bytes:
        """Return the JSON that `save` writes. It has one event per line, for readable diffs."""
        encoded_events, files = encode_events(self.events)
        return b'{"conversation":%b,"events":[\n%b\n],"files":%b}\n' % (
            msgspec.json.encode(self.conversation),
            b",\n".join(encoded_events),
            msgspec.json.encode(files),
        )


def _make_portable(event: LogEvent) -> LogEvent:
    """Return `event` without credentials, and without the need for its sender's local options."""
    if event.type == "input_queued" and "private" in event.options:
        options = {name: value for name, value in event.options.items() if name != "private"}
        event = copy.replace(event, options=options)
    return redact_event(event)
