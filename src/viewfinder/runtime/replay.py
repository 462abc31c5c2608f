"""Reconstruction of each tick's exact request from a log, with the component behind each part."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import msgspec

from viewfinder.prompt.layout import CacheBreak, Layout, RequestPart
from viewfinder.records.calls import Request
from viewfinder.records.content import Json, Record
from viewfinder.records.events import LogEvent, Mount
from viewfinder.runtime.state import CallState, ConversationState, RunState
from viewfinder.runtime.state.inputs import Inputs
from viewfinder.runtime.state.runs import RunHistory
from viewfinder.runtime.state.transcript import Transcript

_MUTABLE_CLASSES = (ConversationState, Inputs, Transcript, Layout, RunHistory, RunState, CallState)


@dataclass(frozen=True, slots=True)
class RequestView:
    """A request, with its parts and the tree and state that produced it."""

    request: Request
    model: str
    parts: list[RequestPart]
    tree: list[Mount]
    state: Json
    cache_break: CacheBreak | None


def build_request_view(state: ConversationState) -> RequestView:
    """Return the view of the latest request in `state`."""
    layout = state.transcript.layout
    return RequestView(
        request=state.build_request(),
        model=layout.model,
        parts=list(layout.iter_parts()),
        tree=list(layout.mounts),
        state=decode_component_state(state.component_state),
        cache_break=layout.cache_break,
    )


def decode_component_state(texts: Mapping[str, str]) -> Json:
    """Decode each stored JSON text."""
    return {key: msgspec.json.decode(text) for key, text in texts.items()}


class Replay:
    """Applies a log from its start. After a `prompted` event, it shows that event's request.

    Args:
        conversation: The conversation's id, which each request includes.
    """

    __slots__ = ("_state",)

    def __init__(self, conversation: str = "") -> None:
        self._state = ConversationState(conversation)

    @property
    def tokens(self) -> int:
        """The estimated token count of the latest request."""
        return self._state.transcript.layout.tokens

    @property
    def cache_break(self) -> CacheBreak | None:
        """Where the latest request stopped being an extension of the previous one, if it did."""
        return self._state.transcript.layout.cache_break

    def play(self, events: Iterable[LogEvent]) -> Iterator[LogEvent]:
        """Apply each of `events`, and then yield it."""
        for event in events:
            self._state.apply_event(event)
            yield event

    def copy(self) -> Self:
        """Return an independent replay at the same position."""
        clone = copy.copy(self)
        clone._state = cast(ConversationState, _clone_value(self._state, {}))
        return clone

    def request(self) -> Request:
        """Return the latest request, without its parts."""
        return self._state.build_request()

    def view(self) -> RequestView:
        """Return the latest request with its parts. This takes time in proportion to its length."""
        return build_request_view(self._state)


def _clone_value(value: Any, clones: dict[int, object]) -> object:
    """Return a deep copy that shares the frozen records, which are most of a state."""
    if id(value) in clones:
        return clones[id(value)]
    if type(value) is RunState and value.ending:  # A finished run never changes.
        return value
    clone: object
    if type(value) is list:
        has_frozen_items = value and isinstance(value[0], Record | str)
        clone = value.copy() if has_frozen_items else [_clone_value(item, clones) for item in value]
    elif type(value) is dict:
        clone = {key: _clone_value(item, clones) for key, item in value.items()}
    elif type(value) is tuple:
        clone = tuple(_clone_value(item, clones) for item in value)
    elif isinstance(value, _MUTABLE_CLASSES):
        clone = copy.copy(value)
        for name in value.__slots__:
            setattr(clone, name, _clone_value(getattr(value, name), clones))
    else:
        return value
    clones[id(value)] = clone
    return clone
