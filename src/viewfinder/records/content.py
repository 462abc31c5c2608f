"""Messages and their parts."""

import hashlib
from collections.abc import Iterable
from string.templatelib import Template
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from viewfinder.records.text import NonText, TextLike, render_text, replace_surrogates

Json = dict[str, Any]
MediaKind = Literal["image", "document", "audio", "video"]
Role = Literal["user", "assistant", "tool", "event", "context"]
"""`event` is an application event, which the history keeps. `context` is a section as placed in a
request, and is never in the history. Providers receive both as user input."""

BYTES_PER_TOKEN = 4
_TOKENS_PER_MEDIA_PART = 1200
_MESSAGE_OVERHEAD_TOKENS = 4


def estimate_tokens(text: TextLike) -> int:
    """Return the estimated token count of `text`: one token per four UTF-8 bytes, rounded up."""
    if type(text) is not str:
        text = render_text(text)
    byte_count = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return (byte_count + BYTES_PER_TOKEN - 1) // BYTES_PER_TOKEN


class Record(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """A frozen value that a store can serialize.

    JSON has no reference cycles, so records are exempt from garbage collector traversal.
    """


class Blob:
    """The bytes of a file. A store keeps them outside the log, keyed by `hash` (SHA-256)."""

    __slots__ = ("data", "hash")

    def __init__(self, data: bytes, hash: str | None = None) -> None:
        self.data = data
        self.hash = hash or hashlib.sha256(data).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob) and self.hash == other.hash

    def __hash__(self) -> int:
        return hash(self.hash)

    def __repr__(self) -> str:
        return f"<Blob of {len(self.data)} bytes>"


class Source(Record, frozen=True):
    """A document or page that an answer cites."""

    title: str
    url: str | None = None
    id: str | None = None


# A part's `provider` field holds provider-specific data, such as a signature, verbatim. Only the
# provider API that the message's `origin` names reads it.


class Text(Record, NonText, frozen=True, tag="text", tag_field="type"):
    """Plain text, which is never dedented."""

    text: str
    provider: Json | None = None

    def __post_init__(self) -> None:
        if type(self.text) is not str:
            force_setattr(self, "text", render_text(self.text))


class Reasoning(Record, frozen=True, tag="reasoning", tag_field="type"):
    """A model's reasoning. `text` is empty if the provider does not disclose it."""

    text: str = ""
    provider: Json | None = None


class Media(Record, NonText, frozen=True, tag="media", tag_field="type"):
    """An image, document, audio clip or video. Either `blob` or `url` is set."""

    kind: MediaKind
    media_type: str
    blob: Blob | None = None
    url: str | None = None
    name: str | None = None
    provider: Json | None = None


class ToolCall(Record, frozen=True, tag="tool_call", tag_field="type"):
    """A model's request to run a tool. `invalid` holds arguments that were not a JSON object."""

    id: str
    name: str
    arguments: Json = {}
    invalid: str | None = None
    provider: Json | None = None


class Opaque(Record, frozen=True, tag="opaque", tag_field="type"):
    """A provider-specific block, such as a web search that the provider ran."""

    provider: Json


Part = Text | Reasoning | Media | ToolCall | Opaque


class _DerivedValueCache:
    """Slots for values derived from a frozen record. They are never serialized or compared."""

    __slots__ = ("_encoded", "_encoder", "_token_count")

    def get_cached_encoding(self, encoder: object) -> Any:
        """Return the encoding that `encoder` cached, or None if the cache holds no such entry."""
        if getattr(self, "_encoder", None) is encoder:
            return self._encoded  # type: ignore[attr-defined]
        return None

    def cache_encoding(self, encoder: object, encoded: Any) -> None:
        """Cache `encoded` for `encoder`, replacing the entry of any other encoder."""
        # Invalidate first, so that another thread cannot pair the old encoder with the new value.
        _set_encoder(self, None)
        _set_encoded(self, encoded)
        _set_encoder(self, encoder)

    def clear_cached_encoding(self) -> None:
        """Release the cached encoding."""
        self.cache_encoding(None, None)


# A frozen struct rejects `setattr`, so the slots are written through their descriptors.
_set_encoded = vars(_DerivedValueCache)["_encoded"].__set__
_set_encoder = vars(_DerivedValueCache)["_encoder"].__set__
_set_token_count = vars(_DerivedValueCache)["_token_count"].__set__


class ToolSpec(Record, _DerivedValueCache, frozen=True):
    """The definition of a tool that the model receives. `parameters` is a JSON Schema object."""

    name: str
    description: str
    parameters: Json

    @property
    def tokens(self) -> int:
        """The estimated number of tokens that this tool adds to a request."""
        token_count = getattr(self, "_token_count", None)
        if token_count is None:
            token_count = len(msgspec.json.encode(self)) // BYTES_PER_TOKEN
            _set_token_count(self, token_count)
        return token_count


class Message(Record, _DerivedValueCache, frozen=True):
    """One message. Each tool result is a separate message with the role `tool`."""

    role: Role
    parts: tuple[Part, ...] = ()
    call_id: str | None = None
    """For a tool result: the `ToolCall.id` that it answers."""
    name: str | None = None
    """The tool name of a result, the kind of an event, or the id of a section."""
    is_error: bool = False
    origin: str | None = None
    """For a reply: the provider API and the model that generated it."""
    stale: bool = False
    """For a reply in a request: whether its prefix has changed since the model generated it."""

    @classmethod
    def of(
        cls, role: Role, content: TextLike | Part | Iterable[TextLike | Part], **fields: Any
    ) -> Message:
        """Build a message.

        Args:
            role: The message's role.
            content: A string, a t-string, a part, or an iterable of these.
            **fields: Other fields, such as `call_id`.
        """
        if isinstance(content, str):
            return cls(role, (Text(replace_surrogates(content)),), **fields)
        if isinstance(content, (Template, Part)):
            return cls(role, (_to_part(content),), **fields)
        return cls(role, tuple(map(_to_part, content)), **fields)

    @property
    def text(self) -> str:
        """The concatenated text parts, excluding reasoning."""
        return "".join([part.text for part in self.parts if type(part) is Text])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool call parts, in order."""
        return [part for part in self.parts if type(part) is ToolCall]

    @property
    def media(self) -> list[Media]:
        """The media parts, in order."""
        return [part for part in self.parts if type(part) is Media]

    @property
    def tokens(self) -> int:
        """The estimated token count of the text, reasoning, tool arguments and media."""
        token_count = getattr(self, "_token_count", None)
        if token_count is None:
            token_count = _MESSAGE_OVERHEAD_TOKENS + sum(map(_count_part_tokens, self.parts))
            _set_token_count(self, token_count)
        return token_count


def count_tokens(items: Iterable[Message | ToolSpec]) -> int:
    """Return the total estimated token count of `items`."""
    return sum([item.tokens for item in items])


def _to_part(item: TextLike | Part) -> Part:
    if isinstance(item, (str, Template)):
        return Text(replace_surrogates(render_text(item)))
    if isinstance(item, Text) and not item.text.isascii():
        return Text(replace_surrogates(item.text), item.provider)
    return item


def _count_part_tokens(part: Part) -> int:
    if type(part) is Text or type(part) is Reasoning:
        return estimate_tokens(part.text)
    if not isinstance(part, Media):
        return len(msgspec.json.encode(part)) // BYTES_PER_TOKEN
    if part.blob and part.media_type.startswith("text/"):
        return len(part.blob.data) // BYTES_PER_TOKEN
    return _TOKENS_PER_MEDIA_PART
