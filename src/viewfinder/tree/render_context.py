"""The data that the runtime passes to a render and to its hooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from viewfinder.records.calls import NO_USAGE, Reply, Usage
from viewfinder.records.content import Message, Record, ToolCall
from viewfinder.records.events import Recorded
from viewfinder.records.info import ConversationInfo
from viewfinder.records.text import TextLike, render_text


@dataclass(slots=True)
class Tick:
    """The tick that is being prepared."""

    number: int = 1
    """Counted from 1 in each run."""
    usage: Usage = NO_USAGE
    """The run's usage until now, including its sub-agents."""
    stopped: str | None = None
    """The reason that was first passed to `stop`."""

    def stop(self, reason: TextLike = "hook") -> None:
        """End the run with the status `stopped` and `reason`. No later hook overrides this."""
        self.stopped = self.stopped or str(render_text(reason))


@dataclass(slots=True, kw_only=True)
class TickEnd(Tick):
    """A tick whose model call and tool calls have finished."""

    reply: Reply
    results: Sequence[Message] = ()
    tools: Sequence[str] = ()
    """The names of the tools that ran since the hooks last ran, including those of sub-agents."""
    continues: bool = False
    """Whether another tick follows, unless a later hook changes that."""
    messages: list[str] = field(default_factory=list)
    """The messages that were passed to `keep_going`."""

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls of `reply`."""
        return self.reply.tool_calls

    def keep_going(self, message: TextLike | None = None) -> None:
        """Request another tick. The model receives `message` as an event."""
        self.continues = True
        if text := render_text(message or ""):
            self.messages.append(text)


class ContextInfo(Record, frozen=True):
    """The size of the model's context at its last call."""

    tokens: int = 0
    window: int | None = None
    usage: Usage = NO_USAGE
    """The total for the conversation."""

    @property
    def utilization(self) -> float | None:
        """`tokens` as a fraction of `window`, or None if the window is unknown."""
        return self.tokens / self.window if self.window else None


@dataclass(slots=True)
class RenderContext:
    """Everything that a render can read, other than state."""

    info: ConversationInfo
    history: Sequence[Message]
    tick: Tick
    context_info: ContextInfo
    records: Mapping[str, Sequence[Recorded]]
    deps: Any = None
    services: Any = None
    """What the runtime provides to its own hooks. The tree does not use it."""
    subagents: dict[str, Any] = field(default_factory=dict)
    """The sub-agents that components declare, by name."""
