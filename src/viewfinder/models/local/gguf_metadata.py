"""A reader for the metadata of a GGUF file. The `gguf` package takes seconds to read it."""

import mmap
import struct
from pathlib import Path
from typing import Any

_STRING_TYPE = 8
_ARRAY_TYPE = 9
_STRUCT_FORMATS_BY_TYPE = frozendict(
    {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
)


def read_metadata(path: Path) -> dict[bytes, Any]:
    """Return the key-value pairs in the header of `path`, which must be a valid GGUF file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        _magic, _version, _tensor_count, entry_count = _read_numbers(data, "IIQQ")
        metadata = {}
        for _ in range(entry_count):
            key = _read_string(data)
            metadata[key] = _read_value(data)
        return metadata


def _read_value(data: mmap.mmap) -> object:
    (value_type,) = _read_numbers(data, "I")
    if value_type == _STRING_TYPE:
        return _read_string(data)
    if value_type != _ARRAY_TYPE:
        return _read_numbers(data, _STRUCT_FORMATS_BY_TYPE[value_type])[0]
    item_type, item_count = _read_numbers(data, "IQ")
    if item_type == _STRING_TYPE:
        return [_read_string(data) for _ in range(item_count)]
    return _read_numbers(data, f"{item_count}{_STRUCT_FORMATS_BY_TYPE[item_type]}")


def _read_string(data: mmap.mmap) -> bytes:
    size = int.from_bytes(data.read(8), "little")
    return data.read(size)


def _read_numbers(data: mmap.mmap, struct_format: str) -> tuple[Any, ...]:
    layout = struct.Struct(f"<{struct_format}")
    return layout.unpack(data.read(layout.size))
