"""Middleware: one interface for wrapping runs, frames, model calls and tool calls."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from viewfinder.records.calls import Reply, Request
from viewfinder.records.errors import ModelError, UsageError
from viewfinder.records.info import ConversationInfo
from viewfinder.records.live import ModelEvent, Retrying
from viewfinder.records.model import Emit, LanguageModel
from viewfinder.records.redaction import VERBATIM_SETTINGS, redact_message
from viewfinder.records.result import RunResult
from viewfinder.tools.context import ToolContext
from viewfinder.tree.frame import Frame

type ConversationHandle = Any
"""A `viewfinder.Conversation`. That class is in a higher layer, and a protocol in its place would
make a type checker reject an override that is annotated with `Conversation`."""

type Handler[Argument, Result] = Callable[[Argument], Awaitable[Result]]
type MiddlewareMethod[Argument, Result] = Callable[
    [Argument, Handler[Argument, Result]], Awaitable[Result]
]


@dataclass(frozen=True, slots=True)
class ModelCall:
    """A model call that is about to be made. Change it with `copy.replace`."""

    request: Request
    model: LanguageModel
    conversation: ConversationInfo
    deps: Any = None
    purpose: Literal["reply", "compaction"] = "reply"
    """`compaction` for a call that summarizes the history. Its reply is not shown to anyone."""


class Middleware:
    """Override any of these methods.

    The first middleware in an agent's list is outermost. Sub-agents inherit the whole list.
    """

    async def run(
        self, chat: ConversationHandle, proceed: Handler[ConversationHandle, RunResult[str]]
    ) -> RunResult[str]:
        """Wrap one execution of a run: from when this process takes it until it ends or waits.

        Args:
            chat: The `Conversation` of the run.
            proceed: Takes `chat`, executes the run, and returns its result.
        """
        return await proceed(chat)

    async def frame(self, frame: Frame, conversation: ConversationInfo) -> None:
        """Change the rendered `frame` of `conversation` in place, before it is laid out."""

    async def request(self, call: ModelCall, proceed: Handler[ModelCall, Reply]) -> Reply:
        """Wrap a model call, including one for compaction, and return its reply.

        The log keeps the request as it was before.

        Args:
            call: The request and the model.
            proceed: Takes `call` or a changed copy, and returns the model's reply.
        """
        return await proceed(call)

    async def tool(self, call: ToolContext, proceed: Handler[ToolContext, Any]) -> Any:
        """Wrap a permitted tool call, and return its result.

        Args:
            call: The tool's context. To change the arguments, assign to `call.arguments`.
            proceed: Takes `call`, runs the tool, and returns what the tool returns.
        """
        return await proceed(call)


async def complete_model_call(
    middleware: Sequence[Middleware],
    call: ModelCall,
    emit: Emit,
    on_attempt: Callable[[ModelCall], None] | None = None,
) -> Reply:
    """Make `call` through the `request` methods of `middleware`. Every model call takes this path.

    Args:
        emit: Receives the model's deltas.
        on_attempt: Receives the final call, each time that the middleware proceeds to the model.
    """

    async def send_call(final_call: ModelCall) -> Reply:
        if on_attempt:
            on_attempt(final_call)
        return await call_provider(final_call.model, final_call.request, emit)

    return await chain_handlers([layer.request for layer in middleware], send_call)(call)


def call_provider(model: LanguageModel, request: Request, emit: Emit) -> Awaitable[Reply]:
    """Call `model`, and hide the request's credentials in any error that quotes them."""
    if request.settings.keys().isdisjoint(VERBATIM_SETTINGS):
        # Returning the awaitable avoids one more coroutine frame to resume for every chunk.
        return model.complete(request, emit)
    return _complete_with_redacted_errors(model, request, emit)


async def _complete_with_redacted_errors(
    model: LanguageModel, request: Request, emit: Emit
) -> Reply:
    def emit_redacted(event: ModelEvent) -> None:
        if type(event) is Retrying:
            event = copy.replace(event, error=redact_message(event.error, request.settings))
        emit(event)

    try:
        return await model.complete(request, emit_redacted)
    except (ModelError, UsageError) as error:
        error.args = (redact_message(str(error), request.settings),)
        raise


def chain_handlers[Argument, Result](
    methods: Sequence[MiddlewareMethod[Argument, Result]],
    innermost: Handler[Argument, Result],
) -> Handler[Argument, Result]:
    """Return a handler that calls the middleware `methods` in order, and then `innermost`."""
    handler = innermost
    for method in reversed(methods):
        handler = _bind_next_handler(method, handler)
    return handler


def _bind_next_handler[Argument, Result](
    method: MiddlewareMethod[Argument, Result], next_handler: Handler[Argument, Result]
) -> Handler[Argument, Result]:
    return lambda argument: method(argument, next_handler)
