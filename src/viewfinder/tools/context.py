"""The interface between a running tool and the runtime."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from viewfinder.records.content import Json, Source
from viewfinder.records.events import Answer
from viewfinder.records.info import ConversationInfo
from viewfinder.records.interchange import Prompt
from viewfinder.records.result import RunResult
from viewfinder.records.text import TextLike


@dataclass(frozen=True, slots=True)
class Wait:
    """Return this from a tool to suspend the run until it is answered, from any process.

    The answer's `value` becomes the result. With `rerun`, the tool is called again instead, and
    reads the answer from `context.answer`.
    """

    kind: str = "question"
    data: Any = None
    """JSON for the user who answers."""
    timeout: float | None = None
    """Seconds until the wait expires."""
    role: str | None = None
    """The role that may answer. None means the conversation's owner."""
    rerun: bool = False


class Suspended(BaseException):
    """Unwinds a tool whose sub-agent is waiting. Do not catch it: the tool is rerun later."""


class ToolContext[Deps = Any](ABC):
    """Annotate a tool's parameter with this to receive it. The model does not see the parameter."""

    call_id: str
    """The call's id. It is unique and stable across a crash: use it as an idempotency key."""
    name: str
    arguments: Json
    conversation: ConversationInfo
    deps: Deps
    answer: Answer | None
    """The latest answer to this call's `Wait(rerun=True)`."""

    @abstractmethod
    def progress(self, text: TextLike = "", data: Any = None) -> None:
        """Send `text` and the JSON `data` to subscribers as a live event. This is thread-safe."""

    @abstractmethod
    def cite(self, *sources: Source) -> None:
        """Attach `sources` to the result. Clients show them with the answer."""

    @abstractmethod
    def share(self, data: Any) -> None:
        """Send the JSON `data` to clients, which do not receive the result itself."""

    @abstractmethod
    def stop(self, reason: TextLike = "tool") -> None:
        """End the run with the status `done` and `reason` after this tick's calls finish."""

    @abstractmethod
    async def spawn(
        self, agent: Any, prompt: Prompt, *, key: str = "", model: Any = None
    ) -> RunResult[str]:
        """Run a sub-agent in a separate conversation, and return its result.

        If the sub-agent waits, this call is suspended, and the tool's function is called again
        after the answer. So spawn before any side effect, and declare the tool `idempotent`.

        Args:
            agent: The sub-agent.
            prompt: Its input.
            key: Identifies the sub-agent within this call, so a finished one never runs twice.
            model: Overrides the sub-agent's model.
        """

    @abstractmethod
    async def spawn_background(
        self, agent: Any, prompt: Prompt, *, key: str = "", model: Any = None
    ) -> str:
        """Start a sub-agent, and return its conversation's id without waiting.

        Its answer arrives as a follow-up input. The parameters are those of `spawn`.
        """
