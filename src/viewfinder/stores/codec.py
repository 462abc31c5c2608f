"""JSON encoding of events and index entries. File contents are stored separately, by hash."""

from collections.abc import Iterable, Sequence

import msgspec

from viewfinder.records.content import Blob
from viewfinder.records.errors import StoreError
from viewfinder.records.events import FORMAT, Created, LogEvent
from viewfinder.records.info import ConversationInfo


def create_empty_blob(_type: type, blob_hash: str) -> Blob:
    """Return a `Blob` that has `blob_hash` and no data. This is a msgspec `dec_hook`."""
    return Blob(b"", blob_hash)


encode_json = msgspec.json.Encoder().encode
decode_info = msgspec.json.Decoder(ConversationInfo).decode
_validate_event = msgspec.json.Decoder(LogEvent, dec_hook=create_empty_blob).decode


def to_json_text(value: object) -> str:
    """Return `value` as JSON text, for use as a SQL parameter."""
    return encode_json(value).decode()


def encode_events(events: Sequence[LogEvent]) -> tuple[list[bytes], dict[str, bytes]]:
    """Encode `events` as JSON, with each file replaced by its hash.

    Returns:
        The JSON of each event, and the contents of the files by hash.

    Raises:
        StoreError: An event cannot be encoded, or could not be decoded again.
    """
    files: dict[str, bytes] = {}

    def extract_file(value: object) -> str:
        if not isinstance(value, Blob):
            raise StoreError(f"A log holds JSON, and cannot hold a {type(value).__name__}.")
        files[value.hash] = value.data
        return value.hash

    encoded_events = []
    for event in events:
        try:
            encoded_event = msgspec.json.encode(event, enc_hook=extract_file)
            # One undecodable event would make the whole log unreadable.
            _validate_event(encoded_event)
        except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError) as error:
            raise StoreError(
                f"The event {event.type!r} cannot be stored: {error}. Correct the model, tool or "
                "policy that returned that value."
            ) from None
        encoded_events.append(encoded_event)
    return encoded_events, files


def decode_events(id: str, rows: Iterable[bytes]) -> tuple[list[LogEvent], dict[str, Blob]]:
    """Decode the output of `encode_events`.

    Args:
        id: The conversation's id, for error messages.
        rows: The JSON of each event.

    Returns:
        The events, and their files by hash. The caller sets each file's `data`.

    Raises:
        StoreError: A row is not a valid event, or the log has a newer format.
    """
    blobs: dict[str, Blob] = {}

    def intern_blob(blob_type: type, blob_hash: str) -> Blob:
        return blobs.setdefault(blob_hash, create_empty_blob(blob_type, blob_hash))

    decoder = msgspec.json.Decoder(LogEvent, dec_hook=intern_blob)
    try:
        events: list[LogEvent] = [decoder.decode(row) for row in rows]
    except (msgspec.DecodeError, UnicodeError) as error:
        raise StoreError(
            f"The conversation {id!r} has an event that cannot be read ({error}). If a newer "
            "Viewfinder wrote it, upgrade; otherwise restore the store from a backup."
        ) from error
    if events and isinstance(events[0], Created) and events[0].format > FORMAT:
        raise StoreError(
            f"The conversation {id!r} has format {events[0].format}, and this Viewfinder reads "
            f"up to {FORMAT}. Upgrade Viewfinder."
        )
    return events, blobs
