"""The history as part of the tree, with its filters and budgets."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypedDict, Unpack

from viewfinder.prompt.rounds import find_input_start, find_round_start, find_turn_start
from viewfinder.records.content import Message, Role, count_tokens
from viewfinder.records.errors import UsageError
from viewfinder.tree.component import Node, component
from viewfinder.tree.scope import get_scope

SUMMARY_EVENT_NAME = "summary"
"""The `name` of the event that replaces compacted history."""

_DEFAULT_SLACK = 0.4


class HistoryOptions(TypedDict, total=False):
    """Which messages to keep. The options apply in this order, and never to pending input."""

    roles: Collection[Role]
    filter: Callable[[Message], bool]
    limit: int
    """The maximum number of messages."""
    max_tokens: int
    """The maximum estimated token count, including pending input."""
    headroom: int
    """The number of tokens that is subtracted from `max_tokens`."""
    slack: float
    """The fraction of a limit that a cut frees (0.4), so that the next cut is many ticks away."""
    preserve: Callable[[Message], bool]
    """Selects the messages that no limit evicts."""
    strategy: Callable[[list[Message], int], Sequence[Message]]
    """Receives the messages and the token budget, and returns the messages to keep."""
    on_evict: Callable[[list[Message]], object]
    """Receives, on each render, the messages that the limits evicted."""


@dataclass(frozen=True, slots=True)
class History:
    """The part of the conversation that the model may see."""

    messages: list[Message]
    """The messages that were kept, up to the last reply or tool result."""
    pending: list[Message]
    """The input after those, which the model has not answered."""
    evicted: Sequence[Message] = ()
    budget: int | None = None

    @property
    def tokens(self) -> int:
        """The estimated token count of `messages` and `pending`."""
        return count_tokens(self.messages + self.pending)


@component
def Timeline(
    render: Callable[[History], Node] | None = None, **options: Unpack[HistoryOptions]
) -> Node:
    """The conversation: its history, followed by the pending input.

    Args:
        render: Receives the `History`, and returns the nodes to render instead of its messages.
        **options: See `HistoryOptions`.
    """
    if not (render or options):  # The common case needs no `History`.
        return _claim_history()
    history = use_history(**options)
    return render(history) if render else history.messages + history.pending


def use_history(**options: Unpack[HistoryOptions]) -> History:
    """Return the history, reduced by `options`. The model sees only the messages that you render.

    Raises:
        UsageError: An option is unknown.
    """
    messages = _claim_history()
    input_start = find_input_start(messages)
    pending = messages[input_start:]
    del messages[input_start:]
    if not options:
        return History(messages, pending)
    if unknown_keys := options.keys() - HistoryOptions.__optional_keys__:
        known_keys = ", ".join(HistoryOptions.__annotations__)
        raise UsageError(
            f"There is no option {min(unknown_keys)!r}. The options are: render, {known_keys}."
        )
    return _apply_limits(_filter_messages(messages, options), pending, options)


def _claim_history() -> list[Message]:
    """Return a copy of the history, and record the current component as the timeline."""
    scope = get_scope("use_history")
    scope.render_pass.claim_timeline(scope.path)
    return list(scope.render_pass.context.history)


def _filter_messages(messages: list[Message], options: HistoryOptions) -> list[Message]:
    """Apply `roles` and `filter`. A summary always passes, since it replaces other messages."""
    roles = options.get("roles")
    if roles is not None:
        messages = [
            message for message in messages if message.role in roles or _is_summary(message)
        ]
    if predicate := options.get("filter"):
        messages = [message for message in messages if _is_summary(message) or predicate(message)]
    return messages


def _is_summary(message: Message) -> bool:
    return message.name == SUMMARY_EVENT_NAME and message.role == "event"


def _apply_limits(
    messages: list[Message], pending: list[Message], options: HistoryOptions
) -> History:
    """Apply `limit` and `max_tokens`, and report the evicted messages to `on_evict`."""
    kept = messages
    limit = options.get("limit")
    if limit is not None:
        kept = _evict_oldest(kept, pending, options, sizes=[1] * len(kept), budget=limit)
    budget = options.get("max_tokens")
    if budget is not None:
        budget -= options.get("headroom", 0)
        pending_tokens = count_tokens(pending)
        if strategy := options.get("strategy"):
            kept = list(strategy(kept, budget - pending_tokens))
        else:
            sizes = [message.tokens for message in kept]
            kept = _evict_oldest(
                kept, pending, options, sizes=sizes, budget=budget, pending_size=pending_tokens
            )
    evicted: list[Message] = []
    if len(kept) < len(messages):
        kept_ids = set(map(id, kept))
        evicted = [message for message in messages if id(message) not in kept_ids]
        if on_evict := options.get("on_evict"):
            on_evict(evicted)
    return History(kept, pending, evicted=evicted, budget=budget)


def _evict_oldest(
    messages: list[Message],
    pending: list[Message],
    options: HistoryOptions,
    *,
    sizes: list[int],
    budget: int,
    pending_size: int = 0,
) -> list[Message]:
    """Remove the oldest messages, in whole rounds, until the `sizes` of the rest fit `budget`.

    The cut is computed by replaying the growth of the history. So it is the same in any process,
    and does not move between ticks until the budget is exceeded again.
    """
    preserved_indexes: list[int] = []
    if preserve := options.get("preserve"):
        preserved_indexes = [index for index, message in enumerate(messages) if preserve(message)]
        for index in preserved_indexes:
            budget -= sizes[index]
            sizes[index] = 0
    all_messages = messages + pending
    prefix_sums = list(accumulate([*sizes, pending_size], initial=0))
    size_after_cut = budget * (1 - options.get("slack", _DEFAULT_SLACK))
    # Without pending input the model is in a tool loop, and must see its latest round.
    max_cut = len(messages) if pending else find_round_start(messages, len(messages) - 1)
    cut = 0
    pinned_index = None  # The user message that the rounds after `cut` respond to.
    while cut < max_cut:
        pinned_size = 0 if pinned_index is None else sizes[pinned_index]
        overflow_index = bisect_right(prefix_sums, prefix_sums[cut] + budget - pinned_size)
        if overflow_index == len(prefix_sums):
            break
        previous_cut = cut
        cut = bisect_left(prefix_sums, prefix_sums[overflow_index] - size_after_cut)
        cut = min(max_cut, max(previous_cut + 1, cut))
        while cut < max_cut and all_messages[cut].role == "tool":
            cut += 1
        if all_messages[cut].role == "user":
            pinned_index = None
            continue
        turn_start = find_turn_start(all_messages[previous_cut : cut + 1], cut - previous_cut)
        if turn_start is not None:
            pinned_index = previous_cut + turn_start
    if pinned_index is not None and cut < len(messages):
        preserved_indexes.append(pinned_index)
    earlier_indexes = sorted({index for index in preserved_indexes if index < cut})
    return [messages[index] for index in earlier_indexes] + messages[cut:]
