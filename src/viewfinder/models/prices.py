"""Prices and context windows, from the table that ships in `genai-prices`.

Importing the table takes a few tenths of a second, so it is deferred to the first lookup.
"""

import asyncio
import re
from functools import cache, lru_cache

lazy import genai_prices
lazy from genai_prices.data_snapshot import DataSnapshot, get_snapshot
lazy from genai_prices.types import ModelInfo, Provider

from viewfinder.records.calls import Usage

_SELF_HOSTED_PROVIDERS = ("local", "ollama", "vllm", "llamacpp")
_UNLISTED_CONTEXT_WINDOWS = frozendict(
    {
        r"google:gemini-((2\.5|3|3\.1)-pro(-preview.*)?|pro-latest)": 1_048_576,
        r"groq:llama-(3\.1-8b-instant|3\.3-70b-versatile)": 131_072,
        r"mistral:(mistral-(small|medium|large)|(magi|mini|dev)stral(-\w+)?)-latest": 256_000,
    }
)
"""The context windows of common models that the table lacks, by model name pattern."""


def cost(model_name: str, usage: Usage) -> float | None:
    """Return the list price of one model call.

    Args:
        model_name: A model's `name`, as in `Reply.model`.
        usage: The token counts of a single call. Long prompts can cost more per token, so do not
            pass the sum of several calls.

    Returns:
        The price in US dollars, or None if the model's price is unknown or `usage` is inconsistent.
    """
    entry = _find_table_entry(model_name)
    if entry is None:
        return None
    provider, model_info = entry
    token_counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        return float(model_info.calc_price(token_counts, provider).total_price)
    except ValueError:  # The server's token counts contradict each other.
        return None


async def preload_table() -> None:
    """Import the table in a thread, so that later lookups do not block the event loop."""
    if not _load_table.cache_info().currsize:
        await asyncio.to_thread(_load_table)


@lru_cache(maxsize=256)
def find_context_window(model_name: str) -> int | None:
    """Return the context window of `model_name` in tokens, or None if it is unknown."""
    entry = _find_table_entry(model_name)
    if entry is not None:
        _, model_info = entry
        if model_info.context_window:
            return model_info.context_window
    for name_pattern, context_window in _UNLISTED_CONTEXT_WINDOWS.items():
        if re.fullmatch(name_pattern, model_name):
            return context_window
    return None


@cache
def _load_table() -> DataSnapshot:
    return get_snapshot()


@lru_cache(maxsize=256)
def _find_table_entry(model_name: str) -> tuple[Provider, ModelInfo] | None:
    provider_id, _, model_id = model_name.partition(":")
    if not model_id or provider_id in _SELF_HOSTED_PROVIDERS:
        return None
    try:
        return _load_table().find_provider_model(
            model_id, provider=None, provider_id=provider_id, provider_api_url=None
        )
    except LookupError:
        return None
