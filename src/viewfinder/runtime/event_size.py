"""An estimate of the memory that loaded events use."""

from collections.abc import Sequence

import msgspec

from viewfinder.records.content import Blob
from viewfinder.records.events import LogEvent

_EVENT_OVERHEAD_BYTES = 300


def estimate_event_bytes(events: Sequence[LogEvent]) -> int:
    """Return the size of the JSON and the files of `events`, plus the overhead of their objects."""
    file_sizes: list[int] = []

    def count_file(value: object) -> None:
        if isinstance(value, Blob):
            file_sizes.append(len(value.data))

    try:
        json_size = len(msgspec.json.encode(events, enc_hook=count_file))
    except TypeError, UnicodeError, RecursionError:  # Only a store in memory accepts such events.
        json_size = 0
    return json_size + sum(file_sizes) + _EVENT_OVERHEAD_BYTES * len(events)
