"""Text file I/O: streaming reads, and rewrites that preserve every byte outside the change."""

import codecs
import contextlib
import errno
import io
import os
import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from viewfinder import ToolError

_MAX_EDITABLE_MEGABYTES = 50
MAX_EDITABLE_BYTES = _MAX_EDITABLE_MEGABYTES * 2**20
NEWLINE_PATTERN = re.compile(r"\r\n?|\n")
BINARY_PROBE_BYTES = 4096
"""A file is binary if it has a NUL character within this many bytes."""

_ENCODINGS_BY_BOM = frozendict(
    {
        # UTF-32 comes first, because its little-endian byte-order mark starts with UTF-16's.
        codecs.BOM_UTF32_LE: "utf-32-le",
        codecs.BOM_UTF32_BE: "utf-32-be",
        codecs.BOM_UTF16_LE: "utf-16-le",
        codecs.BOM_UTF16_BE: "utf-16-be",
        codecs.BOM_UTF8: "utf-8",
    }
)
_ESCAPED_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class _TextFormat(NamedTuple):
    bom: bytes
    encoding: str


@dataclass(frozen=True, slots=True)
class TextFile:
    """A file's exact text. Bytes that do not decode are kept as surrogates."""

    text: str = ""
    bom: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def from_path(cls, path: Path, encoding: str | None) -> Self:
        """Load `path`, using its byte-order mark, or else `encoding`, or else UTF-8.

        Raises:
            OSError: The file is missing, binary, too large or not a regular file.
            ToolError: `encoding` is unknown, or the file's bytes do not round-trip through it.
        """
        with open_regular_file(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_EDITABLE_BYTES:
                message = f"Too large to change (over {_MAX_EDITABLE_MEGABYTES} MB)"
                raise OSError(errno.EFBIG, message)
            bom, encoding = _detect_text_format(file, encoding)
            data = file.read()
        with contextlib.suppress(UnicodeError):
            text = data.decode(encoding, "surrogateescape")
            if text.encode(encoding, "surrogateescape") == data:
                return cls(text=text, bom=bom, encoding=encoding)
        raise ToolError(f"Saving the file as {encoding} would change other bytes of it.")

    def check_encoding_compatible(self, text: str) -> None:
        """Raise `ToolError` if `text` is not ASCII and the file has bytes that did not decode.

        Writing such text would mix two encodings in one file.
        """
        if not text.isascii() and _ESCAPED_BYTE_PATTERN.search(self.text):
            raise ToolError("The file is not valid UTF-8. Pass its encoding, such as cp1252.")

    def encode_text(self, text: str) -> bytes:
        """Return `text` in this file's encoding, with its byte-order mark, or raise `ToolError`."""
        try:
            return self.bom + text.encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            character = text[error.start]
            raise ToolError(f"{character!r} cannot be written in {self.encoding}.") from None


def open_regular_file(path: str | Path) -> BinaryIO:
    """Open `path` for reading. Raise `OSError` for a pipe or device, which could block forever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(path, "rb")


def create_text_reader(file: BinaryIO, encoding: str | None = None) -> io.TextIOWrapper:
    """Wrap `file` in a reader that ends every line in LF. Raise `OSError` if it is binary."""
    text_format = _detect_text_format(file, encoding)
    return io.TextIOWrapper(file, encoding=text_format.encoding, errors="replace")


def resolve_encoding(name: str | None) -> str:
    """Return `name`, or UTF-8 by default. Raise `ToolError` if it is not a text encoding."""
    encoding = name or "utf-8"
    try:
        b"a".decode(encoding, "replace")
    except LookupError, ValueError:
        raise ToolError(f"There is no text encoding named {encoding!r}.") from None
    return encoding


def detect_bom(data: bytes) -> bytes:
    """Return the byte-order mark that `data` starts with, or empty bytes."""
    return next(filter(data.startswith, _ENCODINGS_BY_BOM), b"")


def normalize_newlines(text: str) -> str:
    """Return `text` with every CRLF and CR replaced by LF."""
    if "\r" not in text:
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the contents of `path` by a rename, so that no reader or crash sees a partial file.

    An existing file keeps its permissions, and its owner where possible.

    Raises:
        OSError: The file is read-only, or the write failed.
    """
    old_stat = path.stat() if path.exists() else None
    if old_stat and not (old_stat.st_mode & _WRITE_PERMISSIONS and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "The file is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".viewfinder-{os.urandom(8).hex()}")
    # A replacement stays private until it gets the old file's permissions.
    mode = 0o600 if old_stat else 0o666
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old_stat:
            with contextlib.suppress(PermissionError):  # Only root can set another owner.
                shutil.chown(temporary_path, old_stat.st_uid, old_stat.st_gid)
            shutil.copystat(path, temporary_path)
            os.utime(temporary_path)  # `copystat` also copied the old modification time.
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _detect_text_format(file: BinaryIO, encoding: str | None) -> _TextFormat:
    """Detect `file`'s format and seek past any byte-order mark, which overrides `encoding`."""
    head = file.read(BINARY_PROBE_BYTES)
    bom = detect_bom(head)
    file.seek(len(bom))
    encoding = _ENCODINGS_BY_BOM.get(bom) or resolve_encoding(encoding)
    if "\0" in head.decode(encoding, "replace"):
        raise OSError(errno.EINVAL, "A binary file, not text")
    return _TextFormat(bom, encoding)
