"""Parsers for the non-standard reasoning formats of Chat Completions servers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from viewfinder.records.content import Json

_OPENING_TAG = "<think>"
_CLOSING_TAG = "</think>"
_TEXT_FIELDS_BY_BLOCK_TYPE = frozendict(
    {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
)


class SplitContent(NamedTuple):
    """A content delta, separated into reasoning and answer text."""

    reasoning: str | None
    """None if the delta is outside the `<think>` element."""
    answer: str


class ThinkTagParser:
    """Separates a leading `<think>` element from the answer. A tag may span several deltas."""

    def __init__(self) -> None:
        self._buffer = ""  # Text that may be the start of a tag.
        self._is_opened = False
        self._is_closed = False

    def split_delta(self, delta: str) -> SplitContent:
        """Return the reasoning and the answer text that `delta` completes.

        Once the answer text is not empty, all later deltas are answer text, and must bypass this.
        """
        text = self._buffer + delta
        self._buffer = ""
        if not self._is_opened:
            stripped_text = text.lstrip()
            if _OPENING_TAG.startswith(stripped_text):
                self._buffer = text
                return SplitContent(None, "")
            if not stripped_text.startswith(_OPENING_TAG):
                return SplitContent(None, text)
            self._is_opened = True
            text = stripped_text.removeprefix(_OPENING_TAG)
        if self._is_closed:
            return SplitContent(None, text.lstrip())

        reasoning, closing_tag, answer = text.partition(_CLOSING_TAG)
        if closing_tag:
            self._is_closed = True
        else:
            possible_tag = reasoning[reasoning.rfind("<") :]
            if _CLOSING_TAG.startswith(possible_tag):
                self._buffer = possible_tag
                reasoning = reasoning.removesuffix(possible_tag)
        return SplitContent(reasoning, answer.lstrip())

    def get_buffered_answer(self) -> str:
        """Return the answer of a reply that ended while its text was still a prefix of the tag."""
        return "" if self._is_opened else self._buffer


@dataclass(slots=True)
class _SignedBlock:
    fields: Json
    text_chunks: list[str] = field(default_factory=list)

    def is_continued_by(self, delta: Json) -> bool:
        """Return whether `delta` belongs to this block. A signature ends a block."""
        return (
            self.fields.get("type") == delta.get("type")
            and self.fields.get("index") == delta.get("index")
            and not self.fields.get("signature")
        )

    def to_json(self) -> Json:
        text = "".join(self.text_chunks)
        if not text:
            return self.fields
        return self.fields | {_TEXT_FIELDS_BY_BLOCK_TYPE[self.fields["type"]]: text}


class SignedBlockAccumulator:
    """Reassembles the reasoning blocks that OpenRouter and LiteLLM stream, and require whole."""

    def __init__(self) -> None:
        self._blocks: list[_SignedBlock] = []

    def add_delta(self, delta: Json, *, is_complete: bool) -> None:
        """Merge `delta` into the last block, or start a new one, as always if `is_complete`."""
        text_field = _TEXT_FIELDS_BY_BLOCK_TYPE.get(delta.get("type", ""), "")
        can_merge = text_field and self._blocks and not is_complete
        if not (can_merge and self._blocks[-1].is_continued_by(delta)):
            self._blocks.append(_SignedBlock(delta))
        block = self._blocks[-1]
        text = delta.get(text_field) or ""
        # The delta with the signature may repeat the block's full text.
        is_repeated_text = delta.get("signature") and text == "".join(block.text_chunks)
        if not is_repeated_text:
            block.text_chunks.append(text)
        block.fields |= {name: value for name, value in delta.items() if value}

    def build_blocks(self) -> list[Json]:
        """Return the complete blocks, in the provider's format."""
        return [block.to_json() for block in self._blocks]
