"""Reducing the model's view of the history to fit the context window. The log is unchanged."""

import inspect
from annotationlib import Format
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from viewfinder.prompt.rounds import find_input_start, find_round_start, find_turn_start
from viewfinder.prompt.summary import Summary, summarize_messages, track_files, truncate_middle
from viewfinder.prompt.timeline import SUMMARY_EVENT_NAME
from viewfinder.records.calls import NO_USAGE
from viewfinder.records.content import BYTES_PER_TOKEN, Message, Text, count_tokens
from viewfinder.records.events import Compacted
from viewfinder.records.model import LanguageModel
from viewfinder.records.text import TextLike, render_text

_SUMMARY_PREFIX = "The earlier conversation was compacted. This is its summary:\n\n"
_FILES_HEADING = "\n\nFiles so far:"
_CLEARED_RESULT_TEXT = "[Cleared to save space. Call the tool again if you need this.]"
_MIN_CLEARED_TOKENS = 50
"""A result of at most this size is not cleared: it costs little more than the placeholder."""
_MIN_CLIP_LENGTH = 400

_RESERVE_PERCENT = 13
_MIN_RESERVE_TOKENS = 4096
_MAX_RESERVE_TOKENS = 16_384

# Fractions of the limit. Each step invalidates the prompt cache, so it must free enough tokens
# for the next step to be many ticks away.
_CLEARING_TARGET = 0.6
_CLIPPING_TARGET = 0.8


@dataclass(frozen=True, slots=True)
class Overflow:
    """The input of a compactor."""

    history: Sequence[Message]
    """The whole history, which the indexes of a `Compacted` refer to."""
    view: Sequence[Message]
    """The history after the last compaction. Its end is aligned with the end of `history`."""
    rendered: Sequence[Message]
    """The messages that the tree rendered from `view`. A summary must use only these."""
    previous: Compacted
    model: LanguageModel
    """The model that writes summaries. Its calls go through the agent's `request` middleware."""
    tokens: int
    """The estimated token count of the request."""
    limit: int
    """The token count that the request must not exceed."""
    keep: int
    """How many tokens of the newest messages to leave unchanged."""
    forced: bool = False
    """Whether the provider rejected the request, or the application called `compact`."""


@dataclass(frozen=True)
class Compaction:
    """The default compactor. It clears old tool results and, if that is not enough, summarizes.

    To replace it, subclass it and override `compact`.
    """

    reserve: int | None = None
    """The tokens of the window reserved for the reply. By default 13%, from 4,096 to 16,384, and
    at most a quarter."""
    keep_tokens: int = 20_000
    """The newest tokens that a summary leaves unchanged, up to a quarter of the limit."""
    keep_results: int = 5
    """How many of the newest tool results are never cleared."""
    model: Any = None
    """The model that writes summaries. By default, the conversation's model."""
    summarize: (
        Callable[[Sequence[Message], str], Awaitable[TextLike]]
        | Callable[[Sequence[Message], str, LanguageModel], Awaitable[TextLike]]
        | None
    ) = None
    """A custom summarizer. It receives the messages to remove, the previous summary and, if it
    requires a third argument, `Overflow.model`."""

    def limit(self, window: int, max_tokens: int = 0) -> int:
        """Return the token count of the largest request that is sent without compaction.

        Args:
            window: The model's context window.
            max_tokens: The call's `max_tokens` setting, or 0 if it has none.
        """
        if self.reserve:
            return window - self.reserve
        reserve = max(window * _RESERVE_PERCENT // 100, _MIN_RESERVE_TOKENS)
        reserve = min(reserve, _MAX_RESERVE_TOKENS, window // 4)
        return window - max(reserve, min(max_tokens, window // 2))

    async def compact(self, job: Overflow) -> Compacted | None:
        """Return the event that reduces the request of `job`, or None if nothing can be freed.

        Raises:
            ModelError: The model failed to write a summary.
        """
        if not job.forced and count_tokens(job.view) - job.keep < job.limit // 5:
            return None  # The history is only a small part of the request.
        previous = replace(job.previous, usage=NO_USAGE)
        step = self._clear_old_results(job, previous)
        if not job.forced and _estimate_request_tokens(job, step) <= job.limit * _CLEARING_TARGET:
            return step
        step = await self._summarize_old_messages(job, previous) or step
        step = _clip_results(job, step)
        if _estimate_request_tokens(job, step) < job.tokens or step.cut > previous.cut:
            return step
        return None

    def _clear_old_results(self, job: Overflow, previous: Compacted) -> Compacted:
        """Clear all but the newest `keep_results` results, and never those of the last round."""
        history = job.history
        result_indexes = [
            index for index in range(previous.cut, len(history)) if history[index].role == "tool"
        ]
        last_round_start = find_round_start(history, len(history) - 1)
        if not self.keep_results:
            cleared = last_round_start
        elif 0 < self.keep_results <= len(result_indexes):
            cleared = min(result_indexes[-self.keep_results], last_round_start)
        else:
            cleared = 0
        return replace(previous, cleared=max(previous.cleared, cleared))

    async def _summarize_old_messages(self, job: Overflow, previous: Compacted) -> Compacted | None:
        """Replace the older messages by a summary, or return None if there are none to replace."""
        cut = _find_cut(job, previous)
        if cut <= previous.cut:
            return None
        kept_ids = set(map(id, _slice_view(job, cut, len(job.history))))
        old_messages = [
            message
            for message in job.rendered
            if id(message) not in kept_ids and message != previous.summary
        ]
        earlier_summary = _extract_summary_text(previous.summary)
        if self.summarize:
            text = await _call_summarizer(self.summarize, old_messages, earlier_summary, job.model)
            summary = Summary(render_text(text), NO_USAGE)
        else:
            summary = await summarize_messages(job.model, old_messages, earlier_summary, job.limit)
        files = track_files(old_messages, previous.files)
        pinned = find_turn_start(job.history, cut)
        if pinned is not None and job.history[pinned].tokens > job.limit // 4:
            pinned = None
        return Compacted(
            cleared=previous.cleared,
            cut=cut,
            summary=_build_summary_message(summary.text, files),
            pinned=pinned,
            clip=previous.clip,
            files=files,
            usage=summary.usage,
        )


def build_compacted_view(history: Sequence[Message], step: Compacted) -> list[Message]:
    """Return `history` as the model sees it after `step`."""
    view = [step.summary] if step.summary else []
    if step.pinned is not None:
        view.append(history[step.pinned])
    clip_end, clip_length = step.clip or (0, 0)
    for index in range(step.cut, len(history)):
        message = history[index]
        if message.role == "tool":
            if index < step.cleared and message.tokens > _MIN_CLEARED_TOKENS:
                message = replace(message, parts=(Text(_CLEARED_RESULT_TEXT),))
            elif index < clip_end and message.tokens * BYTES_PER_TOKEN > clip_length:
                message = replace(
                    message, parts=(Text(truncate_middle(message.text, clip_length)),)
                )
        view.append(message)
    return view


def _call_summarizer(
    summarize: Callable[..., Awaitable[TextLike]],
    messages: Sequence[Message],
    earlier_summary: str,
    model: LanguageModel,
) -> Awaitable[TextLike]:
    """Call `summarize`, with `model` if it cannot be called without a third argument."""
    try:
        inspect.signature(summarize, annotation_format=Format.STRING).bind(
            messages, earlier_summary
        )
    except TypeError:
        return summarize(messages, earlier_summary, model)
    return summarize(messages, earlier_summary)


def _estimate_request_tokens(job: Overflow, step: Compacted) -> int:
    """Return the token count that the request would have after `step`."""
    new_view = build_compacted_view(job.history, step)
    return job.tokens - count_tokens(job.view) + count_tokens(new_view)


def _slice_view(job: Overflow, start: int, stop: int) -> Sequence[Message]:
    """Return the messages of `job.view` that correspond to `job.history[start:stop]`."""
    offset = len(job.history) - len(job.view)
    return job.view[start - offset : stop - offset]


def _find_cut(job: Overflow, previous: Compacted) -> int:
    """Return the history index from which whole rounds of at most `job.keep` tokens remain."""
    history = job.history
    # The unanswered input and the unread tool results always remain.
    cut = find_input_start(history)
    if cut == len(history) or cut <= previous.cut:
        cut = find_round_start(history, len(history) - 1)
    remaining_tokens = job.keep - count_tokens(_slice_view(job, cut, len(history)))
    while cut > previous.cut:
        round_start = find_round_start(history, cut - 1)
        remaining_tokens -= count_tokens(_slice_view(job, round_start, cut))
        if remaining_tokens < 0 or round_start <= previous.cut:
            break
        cut = round_start
    return cut


def _clip_results(job: Overflow, step: Compacted) -> Compacted:
    """Truncate the remaining tool results to equal lengths, if the request is still too large."""
    excess_tokens = _estimate_request_tokens(job, step) - job.limit * _CLIPPING_TARGET
    results = [message for message in job.history[step.cut :] if message.role == "tool"]
    if excess_tokens <= 0 or not results:
        return step
    token_budget = max(count_tokens(results) - excess_tokens, job.limit / 10)
    clip_length = max(_MIN_CLIP_LENGTH, int(token_budget * BYTES_PER_TOKEN / len(results)))
    return replace(step, clip=(len(job.history), clip_length))


def _build_summary_message(summary: str, files: dict[str, list[str]]) -> Message:
    text = _SUMMARY_PREFIX + summary
    file_lines = [f"{access}: {', '.join(paths)}" for access, paths in files.items() if paths]
    if file_lines:
        text += "\n".join([_FILES_HEADING, *file_lines])
    return Message.of("event", text, name=SUMMARY_EVENT_NAME)


def _extract_summary_text(message: Message | None) -> str:
    """Return the `summary` that `_build_summary_message` built `message` from."""
    if message is None:
        return ""
    return message.text.partition(_FILES_HEADING)[0].removeprefix(_SUMMARY_PREFIX)
