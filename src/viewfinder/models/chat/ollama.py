"""Overflow detection for Ollama, which truncates a long prompt without reporting an error."""

import re

from viewfinder.models.encoding import encode_json
from viewfinder.models.transport import Endpoint
from viewfinder.records.calls import Request
from viewfinder.records.errors import ModelError

MAX_SAFE_PROMPT_TOKENS = 1500
"""The estimated size up to which a prompt fits Ollama's smallest default context window."""
_MIN_WINDOW_UTILIZATION = 0.75
"""The fraction of the context window that a prompt must exceed to be considered truncated."""
_MIN_TOKENS_PER_WORD = 0.9
# Chinese and Japanese have no spaces, so four of their characters count as one word.
_WORD_PATTERN = re.compile(r"[A-Za-z0-9\x80-\u1fff\uac00-\ud7af]+|[\u3040-\u9fff]{1,4}")


async def fetch_context_window(endpoint: Endpoint, model: str) -> int | None:
    """Return the context window with which the server loaded `model`, or None if it is unknown."""
    server_url = endpoint.url.parent.parent.parent  # Without `/v1/chat/completions`.
    match await endpoint.fetch_json(server_url / "api/ps"):
        case {"models": list(loaded_models)}:
            for loaded_model in loaded_models:
                match loaded_model:
                    case {"name": name, "context_length": int(context_window)}:
                        if context_window > 0 and name in (model, f"{model}:latest"):
                            return context_window
    return None


def check_prompt_not_truncated(
    request: Request, input_tokens: int, context_window: int | None
) -> None:
    """Raise an overflow `ModelError` if the reported `input_tokens` are too few for `request`.

    A token estimate can be twice the real count, so the lower bound is the number of words: each
    takes at least one token.
    """
    word_count = _count_words(request)
    # Some versions omit cached tokens from `input_tokens`, so a short prompt proves nothing.
    min_overflow_size = (context_window or 0) * _MIN_WINDOW_UTILIZATION
    may_overflow = max(word_count, request.tokens) > min_overflow_size
    if may_overflow and 0 < input_tokens < word_count * _MIN_TOKENS_PER_WORD:
        raise ModelError(
            f"Ollama truncated the prompt: it read {input_tokens} tokens of at least {word_count}. "
            "For a larger context window, start it with OLLAMA_CONTEXT_LENGTH.",
            kind="overflow",
        )


def _count_words(request: Request) -> int:
    """Count the words in `request`, except tools and reasoning, which a chat template may omit."""
    texts = [request.system]
    for message in request.messages:
        texts.append(message.text)
        texts += [encode_json(call.arguments).decode() for call in message.tool_calls]
    return sum(len(_WORD_PATTERN.findall(text)) for text in texts)
