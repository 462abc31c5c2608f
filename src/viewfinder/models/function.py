"""The adapter that makes a function of a `Request` a model."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from string.templatelib import Template

from msgspec.structs import replace

from viewfinder.models.identifiers import assign_unique_call_ids
from viewfinder.records.calls import Reply, Request
from viewfinder.records.content import Message, Part, Reasoning, Text
from viewfinder.records.errors import UsageError
from viewfinder.records.live import ReasoningDelta, TextDelta
from viewfinder.records.model import Emit, LanguageModel
from viewfinder.records.text import TextLike, render_text

type ModelOutput = TextLike | Part | Message | Reply | Sequence[TextLike | Part]
type ModelFunction = Callable[
    [Request], ModelOutput | Awaitable[ModelOutput] | AsyncIterator[ModelOutput]
]


class FunctionModel(LanguageModel):
    """A model whose reply is what `function` returns or, as an async generator, yields.

    A synchronous function runs in a thread.
    """

    def __init__(self, function: ModelFunction) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self._function = function
        is_coroutine_function = inspect.iscoroutinefunction(function)
        self._is_async = is_coroutine_function or inspect.isasyncgenfunction(function)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Call the function with `request`, and return its reply, passing deltas to `emit`.

        Raises:
            UsageError: The function returned or yielded something other than a `ModelOutput`.
        """
        if self._is_async:
            result = self._function(request)
        else:
            result = await asyncio.to_thread(self._function, request)
        builder = _ReplyBuilder(self.name, emit)
        if isinstance(result, AsyncGenerator):
            async with aclosing(result) as outputs:
                async for output in outputs:
                    builder.add_output(output)
        else:
            builder.add_output(await result if inspect.isawaitable(result) else result)
        return builder.build_reply()


class _ReplyBuilder:
    """Accumulates the outputs of a model function, and emits them as deltas."""

    def __init__(self, model_name: str, emit: Emit) -> None:
        self._model_name = model_name
        self._emit = emit
        self._parts: list[Part] = []
        self._text_chunks: list[str] = []  # Consecutive strings, which become one `Text` part.
        self._complete_reply: Reply | None = None

    def add_output(self, output: object) -> None:
        if isinstance(output, Message | Reply):
            # A complete reply replaces everything that was streamed before it.
            self._complete_reply = output if isinstance(output, Reply) else Reply(output)
            if not (self._parts or self._text_chunks):
                self.add_output(self._complete_reply.message.parts)
        elif isinstance(output, list | tuple):
            for item in output:
                self.add_output(item)
        elif isinstance(output, str):
            self._emit_delta(output)
            self._text_chunks.append(output)
        elif isinstance(output, Template):
            self.add_output(render_text(output))
        elif isinstance(output, Part):
            self._emit_delta(output)
            self._flush_text()
            self._parts.append(output)
        else:
            raise UsageError(
                f"The model function {self._model_name} gave a {type(output).__name__}. It must "
                "return or yield text, a ToolCall, a list of these, a Message or a Reply."
            )

    def build_reply(self) -> Reply:
        self._flush_text()
        reply = self._complete_reply or Reply(Message("assistant", tuple(self._parts)))
        parts = assign_unique_call_ids(reply.message.parts)
        message = Message.of("assistant", parts, origin=reply.message.origin)
        stop = "tool_calls" if reply.stop == "end" and message.tool_calls else reply.stop
        return replace(reply, message=message, stop=stop, model=reply.model or self._model_name)

    def _emit_delta(self, output: str | Part) -> None:
        (part,) = Message.of("assistant", output).parts  # This replaces lone surrogates.
        if isinstance(part, Text) and part.text:
            self._emit(TextDelta(part.text))
        elif isinstance(part, Reasoning) and part.text:
            self._emit(ReasoningDelta(part.text))

    def _flush_text(self) -> None:
        text = "".join(self._text_chunks)
        if text:
            self._parts.append(Text(text))
        self._text_chunks.clear()
