"""The request to a model, and its reply."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypedDict

from viewfinder.records.content import (
    Json,
    Message,
    Record,
    Source,
    ToolCall,
    ToolSpec,
    count_tokens,
)
from viewfinder.records.errors import UsageError

Stop = Literal["end", "tool_calls", "length", "refusal", "pause"]
"""Why a reply ended. After `pause`, the provider expects the request again in order to continue."""


class Settings(TypedDict, total=False):
    """Call settings. A call's settings override the tree's, the agent's and the model's."""

    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    presence_penalty: float
    frequency_penalty: float
    stop: Sequence[str]
    seed: int
    tool_choice: str
    """`auto`, `none`, `required`, or the name of a tool."""
    parallel_tool_calls: bool
    reasoning: str | int
    """An effort level such as `low` or `high`, or a budget in tokens."""
    provider_tools: Sequence[str | Json]
    """Tools that the provider runs: `web_search`, or a definition in the provider's format."""
    extra: Json
    """Fields that are added to the request body verbatim."""
    headers: Mapping[str, str]
    max_retries: int
    timeout: float
    """The number of seconds without response data after which a request fails."""


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise `UsageError` if `settings` has an unknown key, which would otherwise be ignored."""
    if not settings:
        return
    if unknown_keys := settings.keys() - Settings.__optional_keys__:
        known_keys = ", ".join(Settings.__annotations__)
        raise UsageError(
            f"Unknown option {min(unknown_keys)!r}. The call settings are: {known_keys}."
        )


class Usage(Record, frozen=True):
    """Token counts. Input includes cached tokens, and output includes reasoning tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """The sum of input and output tokens."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = Usage()


class Request(Record, frozen=True):
    """One model call, in a provider-independent format.

    Every tool call in `messages` is followed by its result. A `context` message appears first,
    directly before user messages, or last.
    """

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    settings: Settings = {}
    output: Json | None = None
    """The JSON Schema that the final answer must match. Its root is an object."""
    conversation: str | None = None
    """The conversation's id, from which a model can derive a cache key."""
    new_input: int | None = None
    """How many of the last user messages belong to this run. None means all unanswered ones."""

    @property
    def text(self) -> str:
        """The system text and the text of every message, for inspection and assertions."""
        texts = [self.system, *(message.text for message in self.messages)]
        return "\n\n".join(filter(None, texts))

    @property
    def tokens(self) -> int:
        """The estimated token count of the whole prompt."""
        return count_tokens([Message.of("user", self.system), *self.messages, *self.tools])


class Reply(Record, frozen=True):
    """A model's complete response to one request."""

    type: ClassVar[Literal["reply"]] = "reply"
    message: Message
    usage: Usage = NO_USAGE
    stop: Stop = "end"
    model: str = ""
    """The `name` of the model that responded."""
    sources: tuple[Source, ...] = ()

    @property
    def text(self) -> str:
        """The text of `message`."""
        return self.message.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls of `message`."""
        return self.message.tool_calls
