"""The last request of a conversation, derived from its `Prompted` events."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, cast

from msgspec import Struct
from msgspec.structs import replace

from viewfinder.prompt.delta import apply_delta
from viewfinder.records.calls import Request, Settings
from viewfinder.records.changes import get_common_prefix_length
from viewfinder.records.content import (
    Json,
    Message,
    Part,
    Reasoning,
    Record,
    ToolSpec,
    estimate_tokens,
)
from viewfinder.records.events import Mount, Note, OfferedTool, Prompted, Span, SystemText


class RequestPart(Record, frozen=True):
    """A part of a request, and the path of the component that rendered it."""

    kind: Literal["tool", "system", "section", "superseded", "message"]
    source: str
    tokens: int
    """The estimated token count."""
    content: ToolSpec | str | Message


class CacheBreak(Record, frozen=True):
    """The first part of a request that differs from the previous request."""

    kind: Literal["model", "tool", "system", "section", "superseded", "message"]
    source: str


class _MessageEdit(Struct):
    """The decoded `messages` of a step: it keeps a prefix of the messages, and appends others."""

    kept_count: int
    added: list[Message]
    sources: dict[int, str]
    """The component path of each added message that the tree rendered, by its new index."""


class _Rewrite(NamedTuple):
    """A change to what the previous request contained."""

    cache_break: CacheBreak
    message_index: int
    """The index of the first message whose prefix has changed."""


class Layout:
    """What the last request contained. `plan_request` computes a step, and `apply_step` applies it.

    Attributes:
        tick: The number of requests in the conversation.
        notes: The versions of sections and ephemerals, in the order of the request.
        timeline: The path of the component that rendered the history.
        tokens: The estimated token count of the request.
        cache_break: The first difference from the previous request, unless this one extends it.
    """

    __slots__ = (
        "_message_sources",
        "_signed_indexes",
        "_stale_replies",
        "cache_break",
        "messages",
        "model",
        "mounts",
        "notes",
        "settings",
        "system",
        "tick",
        "timeline",
        "tokens",
        "tool_specs",
        "tools",
    )

    def __init__(self) -> None:
        self.tick = 0
        self.model = ""
        self.settings: Json = {}
        self.system: list[SystemText] = []
        self.tools: list[OfferedTool] = []
        self.tool_specs: list[ToolSpec] = []
        self.messages: list[Message] = []
        self.notes: list[Note] = []
        self.mounts: list[Mount] = []
        self.timeline = ""
        self.tokens = 0
        self.cache_break: CacheBreak | None = None
        self._message_sources: dict[int, str] = {}
        """By index, the component path of each message that is not from the history."""
        self._stale_replies: dict[int, Message] = {}
        """By index, copies with `stale=True` of the signed replies whose prefix has changed."""
        self._signed_indexes: list[int] = []
        """The indexes of the signed replies that are not stale, in ascending order."""

    def apply_step(self, step: Prompted, history: Sequence[Message]) -> None:
        """Advance to the request that `step` encodes. Its spans may refer to `history`."""
        system = apply_delta(self.system, step.system)
        tools = apply_delta(self.tools, step.tools)
        notes = apply_delta(self.notes, step.notes)
        edit = self._decode_message_edit(step, history)
        self.timeline = step.timeline or self.timeline

        is_first_request = self.tick == 0
        rewrite = None if is_first_request else self._find_preamble_rewrite(system, tools)
        rewrite = rewrite or self._find_message_rewrite(edit, notes)
        if not is_first_request and step.model != self.model:
            self.cache_break = CacheBreak("model", "")
        else:
            self.cache_break = rewrite.cache_break if rewrite else None

        self._apply_message_edit(edit)
        if is_first_request:  # Imported replies were generated after an unknown prefix.
            self._mark_replies_stale(0)
        elif rewrite:
            self._mark_replies_stale(rewrite.message_index)

        if step.tools is not None:
            self.tool_specs = [tool.spec for tool in tools]
        self.tick += 1
        self.system = system
        self.tools = tools
        self.notes = notes
        self.mounts = apply_delta(self.mounts, step.tree)
        self.model = step.model
        self.settings = step.settings
        self.tokens = step.tokens

    def build_request(self, conversation: str, new_input: int | None) -> Request:
        """Return the request. `conversation` and `new_input` become the fields of those names."""
        messages = self.messages.copy()
        for index, message in self._stale_replies.items():
            messages[index] = message
        for note in reversed(self.notes):
            messages.insert(note.at, note.message)
        settings = dict(self.settings)
        output_schema = settings.pop("output", None)
        return Request(
            messages=messages,
            system="\n\n".join([part.text for part in self.system]),
            tools=self.tool_specs.copy(),
            settings=cast(Settings, settings),
            output=output_schema,
            conversation=conversation,
            new_input=new_input,
        )

    def iter_parts(self) -> Iterator[RequestPart]:
        """Yield the parts of the request in the order in which a prefix cache reads them."""
        for tool in self.tools:
            yield RequestPart("tool", tool.source, tool.spec.tokens, tool.spec)
        for part in self.system:
            yield RequestPart("system", part.source, estimate_tokens(part.text), part.text)
        newest_notes = {note.id: note for note in self.notes}
        remaining_notes = self.notes[::-1]
        for index in range(len(self.messages) + 1):
            while remaining_notes and remaining_notes[-1].at == index:
                note = remaining_notes.pop()
                yield RequestPart(
                    kind="section" if newest_notes[note.id] is note else "superseded",
                    source=note.source,
                    tokens=note.message.tokens,
                    content=note.message,
                )
            if index < len(self.messages):
                message = self.messages[index]
                source = self._message_sources.get(index, self.timeline)
                yield RequestPart("message", source, message.tokens, message)

    def _decode_message_edit(self, step: Prompted, history: Sequence[Message]) -> _MessageEdit:
        if step.messages is None:
            return _MessageEdit(kept_count=len(self.messages), added=[], sources={})
        kept_span, *items = step.messages
        assert isinstance(kept_span, Span)
        edit = _MessageEdit(kept_count=kept_span.stop, added=[], sources={})
        for item in items:
            if isinstance(item, Span):
                edit.added += (history if item.history else self.messages)[item.start : item.stop]
            else:
                edit.sources[edit.kept_count + len(edit.added)] = item.source
                edit.added.append(item.message)
        return edit

    def _find_preamble_rewrite(
        self, system: list[SystemText], tools: list[OfferedTool]
    ) -> _Rewrite | None:
        """Return the first change to the tools or the system text, which precede all messages."""
        if tools is not self.tools:
            tool = _find_first_change(self.tools, tools, key=lambda tool: tool.spec)
            if tool:
                return _Rewrite(CacheBreak("tool", tool.source), 0)
        if system is not self.system:
            part = _find_first_change(self.system, system, key=lambda part: part.text)
            if part:
                return _Rewrite(CacheBreak("system", part.source), 0)
        return None

    def _find_message_rewrite(self, edit: _MessageEdit, notes: list[Note]) -> _Rewrite | None:
        """Return the first change to the messages or to the notes between them."""
        old_notes = self.notes
        kept_count = edit.kept_count
        rewrite = None
        if kept_count < len(self.messages):
            source = edit.sources.get(kept_count) or self._message_sources.get(kept_count)
            rewrite = _Rewrite(CacheBreak("message", source or self.timeline), kept_count)
        if notes is old_notes:
            return rewrite
        common_count = get_common_prefix_length(old_notes, notes)
        if common_count < len(old_notes):
            removed = old_notes[common_count]
            index = removed.at
            if common_count < len(notes):
                index = min(index, notes[common_count].at)
            if rewrite is None or index <= kept_count:
                is_superseded = any(note.id == removed.id for note in old_notes[common_count + 1 :])
                cache_break = CacheBreak(
                    "superseded" if is_superseded else "section", removed.source
                )
                return _Rewrite(cache_break, index)
        elif common_count < len(notes) and notes[common_count].at < kept_count:
            inserted = notes[common_count]
            return _Rewrite(CacheBreak("section", inserted.source), inserted.at)
        return rewrite

    def _apply_message_edit(self, edit: _MessageEdit) -> None:
        kept_count = edit.kept_count
        if kept_count < len(self.messages):
            self._message_sources = _filter_indexes_below(self._message_sources, kept_count)
            self._stale_replies = _filter_indexes_below(self._stale_replies, kept_count)
            del self._signed_indexes[bisect_left(self._signed_indexes, kept_count) :]
        self.messages[kept_count:] = edit.added
        self._message_sources |= edit.sources
        for index, message in enumerate(edit.added, kept_count):
            if message.origin and any(map(_is_signed, message.parts)):
                self._signed_indexes.append(index)

    def _mark_replies_stale(self, start: int) -> None:
        """Mark the signed replies from the index `start` on, which a provider would now reject."""
        while self._signed_indexes and self._signed_indexes[-1] >= start:
            index = self._signed_indexes.pop()
            self._stale_replies[index] = replace(self.messages[index], stale=True)


def _filter_indexes_below[T](items: dict[int, T], limit: int) -> dict[int, T]:
    return {index: item for index, item in items.items() if index < limit}


def _is_signed(part: Part) -> bool:
    return type(part) is Reasoning or part.provider is not None


def _find_first_change[T](old: list[T], new: list[T], key: Callable[[T], object]) -> T | None:
    """Return the first item that was changed, added or removed, comparing only `key(item)`."""
    old_keys = [key(item) for item in old]
    new_keys = [key(item) for item in new]
    if old_keys == new_keys:
        return None
    index = get_common_prefix_length(old_keys, new_keys)
    is_removed = index == len(new) or new_keys[index] in old_keys[index + 1 :]
    return old[index] if is_removed else new[index]
