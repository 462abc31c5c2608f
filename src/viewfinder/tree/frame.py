"""The output of one render."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from viewfinder.records.calls import Settings
from viewfinder.records.content import Media, Message
from viewfinder.records.events import Mount, SystemText
from viewfinder.tools.tool import Tool
from viewfinder.tree.event_nodes import NewEvent
from viewfinder.tree.nodes import POSITIONS, Audience

_START_POSITION_INDEX = POSITIONS.index("start")


@dataclass(slots=True)
class Block:
    """A rendered section or ephemeral."""

    id: str
    text: str
    source: str
    """The path of the component that rendered it."""
    title: str | None = None
    media: tuple[Media, ...] = ()
    audience: Audience = "model"
    exact: bool = False
    ephemeral: bool = False
    rank: tuple[int, int] = (-1, 0)
    """The sort key: the index of an ephemeral's position, and its order. Sections sort first."""

    @property
    def leads(self) -> bool:
        """Whether the block belongs at the start of a request, rather than near the end."""
        return self.rank[0] <= _START_POSITION_INDEX


@dataclass(slots=True)
class Frame:
    """What a tree rendered. `on_frame` hooks and middleware may modify it."""

    system: list[SystemText] = field(default_factory=list)
    sections: dict[str, Block] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, Tool[..., Any]] = field(default_factory=dict)
    model: Any = None
    settings: Settings = field(default_factory=lambda: Settings())
    events: list[NewEvent] = field(default_factory=list)
    mounts: list[Mount] = field(default_factory=list)
    sources: dict[str | int, str] = field(default_factory=dict)
    """The path of the component that rendered each tool (by name) and message (by `id()`)."""
    timeline: str | None = None
    """The path of the component that read the history."""


def create_empty_frame(timeline: str | None) -> Frame:
    """Return `Frame(timeline=timeline)`, without the cost of the default factories."""
    return Frame(
        system=[],
        sections={},
        messages=[],
        tools={},
        settings={},
        events=[],
        mounts=[],
        sources={},
        timeline=timeline,
    )


def copy_static_frame(frame: Frame, messages: Sequence[Message]) -> Frame:
    """Copy a `frame` that has only system text, tools and a timeline, with other `messages`."""
    return Frame(
        system=frame.system.copy(),
        sections={},
        messages=[*messages],
        tools=frame.tools.copy(),
        settings={},
        events=[],
        mounts=frame.mounts.copy(),
        sources=frame.sources.copy(),
        timeline=frame.timeline,
    )
