"""OpenAI's Chat Completions API, which most other servers also implement."""

from viewfinder.models.chat.model import OpenAIChat

__all__ = ["OpenAIChat"]
