"""A model whose replies are given by the test."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any, Self

from msgspec.structs import replace

from viewfinder import (
    Emit,
    LanguageModel,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    Text,
    TextLike,
    ToolCall,
    Usage,
    render_text,
    to_json,
)
from viewfinder.events import ReasoningDelta, TextDelta

_EXCERPT_LENGTH = 200


def call(name: str, arguments: dict[str, Any] | None = None, /, **named: Any) -> ToolCall:
    """Return a tool call for a script, as in `call("add", a=1, b=2)`.

    Args:
        name: The tool's name.
        arguments: Arguments as a dict, for keys that are not identifiers.
        **named: Further arguments.
    """
    return ToolCall(id="", name=name, arguments=to_json({**(arguments or {}), **named}))


@dataclass(frozen=True)
class Say:
    """A scripted reply with every option.

    Attributes:
        text: The text, or the chunks in which it is streamed.
        calls: The tool calls that follow the text.
        reasoning: Reasoning text, which is streamed first.
        delay: Seconds to wait before each chunk. Empty text counts as one chunk.
        error: An exception to raise after the chunks.
        stop: The reply's stop reason. By default "tool_calls" if there are calls, or else "end".
        usage: The reply's token counts. By default they are estimated.
    """

    text: TextLike | Sequence[TextLike] = ""
    calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    delay: float = 0
    error: Exception | None = None
    stop: Any = None
    usage: Usage | None = None


type _FixedStep = str | Template | ToolCall | Sequence[ToolCall] | Say | Exception
type Step = _FixedStep | Callable[[Request], _FixedStep | Awaitable[_FixedStep]]


class ScriptedModel(LanguageModel):
    """A model that answers each request with the next step of a script.

    A request that finds no step raises `AssertionError`. In a `with` block, so does leaving the
    block with an unused step.

    Args:
        *steps: Each is text, a call, a list of calls, a `Say`, an exception to raise, or a sync
            or async function from the request to one of those.
        context_window: The window size to report, in tokens.

    Attributes:
        steps: The steps that have not been used.
        requests: Every request so far, as a provider would receive it.
    """

    name = "scripted"

    def __init__(self, *steps: Step, context_window: int | None = None) -> None:
        self.steps: deque[Step] = deque(steps)
        self.requests: list[Request] = []
        self._context_window = context_window
        self._unexpected_request_count = 0

    @property
    def context_window(self) -> int | None:
        return self._context_window

    def add(self, *steps: Step) -> None:
        """Append `steps` to the script."""
        self.steps.extend(steps)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        self.requests.append(request)
        say = await _resolve_step(self._pop_step(request), request)
        chunks = _get_chunks(say)
        if say.reasoning:
            emit(ReasoningDelta(say.reasoning))
        for chunk in chunks:
            await asyncio.sleep(say.delay)
            if chunk:
                emit(TextDelta(chunk))
        if say.error:
            raise say.error
        return self._build_reply(say, "".join(chunks), request)

    def assert_done(self) -> None:
        """Assert that every step was used, and that every request found a step."""
        if self._unexpected_request_count:
            raise AssertionError(
                f"{self._unexpected_request_count} request(s) came after the script's end."
            )
        if self.steps:
            raise AssertionError(f"{len(self.steps)} reply(s) were never used: {self.steps[0]!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.assert_done()

    def _pop_step(self, request: Request) -> Step:
        if self.steps:
            return self.steps.popleft()
        self._unexpected_request_count += 1
        excerpt = request.messages[-1].text[:_EXCERPT_LENGTH] if request.messages else ""
        raise AssertionError(
            f"The script has no reply for request {len(self.requests)}, which ends: {excerpt!r}"
        )

    def _build_reply(self, say: Say, text: str, request: Request) -> Reply:
        parts: list[Part] = []
        if say.reasoning:
            parts.append(Reasoning(say.reasoning))
        if text:
            parts.append(Text(text))
        for index, tool_call in enumerate(say.calls):
            call_id = tool_call.id or f"call_{len(request.messages)}_{index}"
            parts.append(replace(tool_call, id=call_id))
        message = Message.of("assistant", parts, origin=self.name)
        return Reply(
            message=message,
            usage=say.usage or Usage(input_tokens=request.tokens, output_tokens=message.tokens),
            stop=say.stop or ("tool_calls" if say.calls else "end"),
            model=self.name,
        )


def _get_chunks(say: Say) -> Sequence[str]:
    chunks = [say.text] if isinstance(say.text, str | Template) else say.text
    return [render_text(chunk) for chunk in chunks]


async def _resolve_step(step: Step, request: Request) -> Say:
    """Call `step` if it is a function, and convert the result to a `Say`."""
    result = step(request) if callable(step) else step
    fixed_step = await result if inspect.isawaitable(result) else result
    match fixed_step:
        case Say():
            return fixed_step
        case str() | Template():
            return Say(text=fixed_step)
        case Exception():
            return Say(error=fixed_step)
        case ToolCall():
            return Say(calls=[fixed_step])
        case _:
            return Say(calls=fixed_step)
