"""Live events, which subscribers receive as they occur and which are never logged."""

from typing import Any, ClassVar, Literal

from viewfinder.records.content import Record


class Live(Record, frozen=True, tag_field="type"):
    """An event that is not logged, and therefore has no `seq`."""

    seq: ClassVar[None] = None


class TickStarted(Live, frozen=True, tag="tick_started"):
    """The model is about to be called. Ticks count from 1 in each run."""

    type: ClassVar[Literal["tick_started"]] = "tick_started"
    tick: int


class TextDelta(Live, frozen=True, tag="text_delta"):
    """The next chunk of the reply's text."""

    type: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


class ReasoningDelta(Live, frozen=True, tag="reasoning_delta"):
    """The next chunk of the model's reasoning."""

    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str


class TextReset(Live, frozen=True, tag="text_reset"):
    """The reply restarts. Discard the text and reasoning that were streamed for it."""

    type: ClassVar[Literal["text_reset"]] = "text_reset"


class Retrying(Live, frozen=True, tag="retrying"):
    """A model call failed, and is retried in `delay` seconds."""

    type: ClassVar[Literal["retrying"]] = "retrying"
    attempt: int
    delay: float
    error: str


class PartialOutput(Live, frozen=True, tag="partial_output"):
    """The part of a typed answer that has arrived, as unvalidated JSON values."""

    type: ClassVar[Literal["partial_output"]] = "partial_output"
    value: Any


class ToolProgress(Live, frozen=True, tag="tool_progress"):
    """A progress notification from a running tool, for clients. The model never receives it."""

    type: ClassVar[Literal["tool_progress"]] = "tool_progress"
    call: str
    name: str
    text: str = ""
    data: Any = None


class ChannelMessage(Live, frozen=True, tag="channel_message"):
    """A message published on one of the conversation's named channels."""

    type: ClassVar[Literal["channel_message"]] = "channel_message"
    channel: str
    data: Any = None


class ChildEvent(Live, frozen=True, tag="child_event"):
    """A sub-agent's event. A nested sub-agent's is wrapped in one `ChildEvent` per level."""

    type: ClassVar[Literal["child_event"]] = "child_event"
    call: str
    conversation: str
    agent: str
    event: Any


ModelEvent = TextDelta | ReasoningDelta | TextReset | Retrying
LiveEvent = ModelEvent | TickStarted | PartialOutput | ToolProgress | ChannelMessage | ChildEvent
