"""Making a request fit the model's context window, by dropping old sections and by compaction."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from viewfinder.prompt.compaction import Overflow
from viewfinder.records.calls import Reply, Request
from viewfinder.records.content import Message
from viewfinder.records.errors import ModelError
from viewfinder.records.events import Compacted
from viewfinder.records.info import ConversationInfo
from viewfinder.records.model import Emit, LanguageModel
from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.middleware import Middleware, ModelCall, complete_model_call
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import ConversationState
from viewfinder.tree.frame import Frame

SMALL_REQUEST_TOKENS = 2000
"""Up to this size the context window is not looked up, which can take a slow import."""
_MAX_OVERFLOW_COMPACTIONS = 4

type Reduction = Literal["dropped_sections", "compacted"]
"""What made a request smaller. Both need a new layout, and `compacted` also needs a new render."""


class RequestSize(Struct, frozen=True):
    """A request that has been laid out for `model`."""

    frame: Frame
    model: LanguageModel
    token_count: int


class WindowFitter:
    """The attempts, during one tick, to make the request fit."""

    __slots__ = ("_context", "_has_compacted", "drops_old_sections", "overflow_count")

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._has_compacted = False
        self.drops_old_sections = False
        """Whether the layout must omit superseded versions of sections."""
        self.overflow_count = 0

    async def reduce_before_call(
        self, size: RequestSize, window: int | None, max_output_tokens: int
    ) -> Reduction | None:
        """Reduce a request that is over the compaction limit. None means: send it as it is."""
        capacity = self._get_capacity(size.model, window)
        compaction = self._context.config.agent.compaction
        if not (capacity and compaction) or self._has_compacted:
            return None
        limit = compaction.limit(capacity, max_output_tokens)
        if size.token_count <= limit:
            return None
        if not self.drops_old_sections:  # Superseded sections are dropped before any history is.
            self.drops_old_sections = True
            return "dropped_sections"
        self._has_compacted = await self._commit_compaction(size, limit, is_forced=False)
        return "compacted" if self._has_compacted else None

    async def reduce_after_overflow(
        self, size: RequestSize, window: int | None, error: ModelError
    ) -> Reduction:
        """Reduce a request that the provider has rejected with `error` as too long.

        Raises:
            ModelError: The request cannot be reduced further.
        """
        context = self._context
        capacity = self._get_capacity(size.model, window)
        rejected_tokens = min(size.token_count, capacity or size.token_count)
        if size.token_count > SMALL_REQUEST_TOKENS:
            context.local.set_overflow_tokens(size.model.name, rejected_tokens)
        self.overflow_count += 1

        can_drop_sections = not self.drops_old_sections and _has_old_sections(context.state)
        self.drops_old_sections = True
        if can_drop_sections:
            return "dropped_sections"

        self._has_compacted = True
        if self.overflow_count <= _MAX_OVERFLOW_COMPACTIONS and context.config.agent.compaction:
            limit = rejected_tokens * 2 // (2 * self.overflow_count + 1)  # 2/3, 2/5, 2/7, ...
            if await self._commit_compaction(size, limit, is_forced=True):
                return "compacted"
        raise ModelError(
            f"The request does not fit the context window of {size.model.name}, and compaction "
            "cannot make it fit. Send less, render less, or use a model with a larger window. "
            f"({error})",
            kind="overflow",
            status=error.status,
        ) from error

    def _get_capacity(self, model: LanguageModel, window: int | None) -> int | None:
        """An earlier overflow gives an upper bound for a window that is unknown or overstated."""
        overflow_tokens = self._context.local.get_overflow_tokens(model.name)
        if window and overflow_tokens:
            return min(window, overflow_tokens)
        return window or overflow_tokens

    async def _commit_compaction(self, size: RequestSize, limit: int, *, is_forced: bool) -> bool:
        context = self._context
        with context.writer.cancel_scope:
            event = await compact_history(
                context.config,
                context.state,
                size,
                middleware=context.middleware,
                deps=context.deps,
                limit=limit,
                is_forced=is_forced,
            )
        if event:
            await context.writer.append_events(event)
        return event is not None


class _CompactionModel(LanguageModel):
    """The model that a compactor is given: `model`, behind the conversation's middleware."""

    def __init__(
        self,
        model: LanguageModel,
        middleware: Sequence[Middleware],
        conversation: ConversationInfo,
        deps: Any,
    ) -> None:
        self.name = model.name
        self._model = model
        self._middleware = middleware
        self._conversation = conversation
        self._deps = deps

    def __getattr__(self, name: str) -> Any:
        """Expose the model's other attributes, such as `provider`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._model, name)

    @property
    def context_window(self) -> int | None:
        return self._model.context_window

    async def find_window(self) -> int | None:
        return await self._model.find_window()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        call = ModelCall(request, self._model, self._conversation, self._deps, "compaction")
        return await complete_model_call(self._middleware, call, emit)


async def compact_history(
    config: ConversationConfig,
    state: ConversationState,
    size: RequestSize,
    *,
    middleware: Sequence[Middleware],
    deps: Any,
    limit: int,
    is_forced: bool,
    keep_tokens: int | None = None,
) -> Compacted | None:
    """Return the event that brings the request under `limit` tokens, or None if there is none.

    Args:
        middleware: Wraps the compactor's model calls, which carry `deps`.
        keep_tokens: How much recent history stays verbatim. By default, the agent's setting, and
            at most a quarter of the tokens that `limit` leaves for the history.
    """
    compaction = config.agent.compaction
    assert compaction
    model = size.model
    if compaction.model:
        model = config.agent.model_cache.resolve_model(compaction.model)
    transcript = state.transcript
    rendered = _select_history_messages(size.frame, transcript.view)
    if keep_tokens is None:
        other_tokens = size.token_count - sum(message.tokens for message in rendered)
        keep_tokens = min(compaction.keep_tokens, max(limit - other_tokens, 0) // 4)
    overflow = Overflow(
        history=transcript.history,
        view=transcript.view,
        rendered=rendered,
        previous=transcript.compaction,
        model=_CompactionModel(model, middleware, state.info, deps),
        tokens=size.token_count,
        limit=limit,
        keep=keep_tokens,
        forced=is_forced,
    )
    event = await compaction.compact(overflow)
    # A custom strategy may return a changed copy of the previous, logged event.
    return copy.replace(event, seq=0, at=0.0) if event else None


def _select_history_messages(frame: Frame, view: list[Message]) -> list[Message]:
    """Return the frame's messages without those, such as examples, from other components."""
    view_ids = {id(message) for message in view}
    return [
        message
        for message in frame.messages
        if id(message) in view_ids
        or id(message) not in frame.sources
        or frame.sources[id(message)].startswith(frame.timeline or "")
    ]


def _has_old_sections(state: ConversationState) -> bool:
    notes = state.transcript.layout.notes
    return len({note.id for note in notes}) < len(notes)
