"""Attributes the tokens and the input cost of a request to its components."""

from collections.abc import Sequence

from msgspec import Struct, field

from viewfinder import Message, RequestPart, Usage
from viewfinder.models import cost

_LABELS_BY_KIND = frozendict(
    tool="tools", system="system", section="sections", superseded="superseded"
)
_LABELS_BY_ROLE = frozendict(tool="tool results", event="events")


class ContextShare(Struct):
    """The parts of one kind that one component added to a request. All figures are estimates."""

    source: str
    kind: str
    tokens: int = 0
    cached_tokens: float = field(name="cached", default=0)
    """How many of `tokens` are in the prefix that the provider read from its cache."""
    cost: float | None = None


def compute_context_shares(
    parts: Sequence[RequestPart], model_name: str, usage: Usage | None
) -> list[ContextShare]:
    """Group `parts` by component and kind, in order of first appearance.

    Args:
        parts: The parts of a request, in the order in which a prefix cache reads them.
        model_name: The model whose prices apply.
        usage: The provider's token counts. Without them, nothing is cached or priced.
    """
    total_tokens = sum(part.tokens for part in parts)
    if usage is None or not usage.input_tokens or not total_tokens:
        return _group_parts(parts, cached_tokens=0)
    # The provider's count is scaled to our estimates.
    cached_tokens = total_tokens * usage.cache_read_tokens / usage.input_tokens
    uncached_tokens = total_tokens - cached_tokens
    shares = _group_parts(parts, cached_tokens)

    input_cost = cost(model_name, _get_input_usage(usage))
    cached_cost = cost(model_name, _get_cached_usage(usage))
    if input_cost is None or cached_cost is None:
        return shares
    for share in shares:
        share.cost = _prorate_cost(cached_cost, share.cached_tokens, cached_tokens)
        share.cost += _prorate_cost(
            input_cost - cached_cost, share.tokens - share.cached_tokens, uncached_tokens
        )
    return shares


def _group_parts(parts: Sequence[RequestPart], cached_tokens: float) -> list[ContextShare]:
    """Sum the tokens of each group, counting the first `cached_tokens` of `parts` as cached."""
    shares: dict[tuple[str, str], ContextShare] = {}
    remaining_cached_tokens = cached_tokens
    for part in parts:
        label = _get_kind_label(part)
        share = shares.get((part.source, label))
        if share is None:
            share = ContextShare(source=part.source, kind=label)
            shares[part.source, label] = share
        share.tokens += part.tokens
        if remaining_cached_tokens > 0:
            share.cached_tokens += min(part.tokens, remaining_cached_tokens)
            remaining_cached_tokens -= part.tokens
    return list(shares.values())


def _get_kind_label(part: RequestPart) -> str:
    if part.kind == "message" and isinstance(part.content, Message):
        return _LABELS_BY_ROLE.get(part.content.role, part.content.role)
    return _LABELS_BY_KIND[part.kind]


def _get_input_usage(usage: Usage) -> Usage:
    return Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )


def _get_cached_usage(usage: Usage) -> Usage:
    return Usage(input_tokens=usage.cache_read_tokens, cache_read_tokens=usage.cache_read_tokens)


def _prorate_cost(total_cost: float, tokens: float, total_tokens: float) -> float:
    return total_cost * tokens / total_tokens if total_tokens else 0
