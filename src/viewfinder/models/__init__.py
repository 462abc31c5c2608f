"""Language models. Each provider's model class is imported on first use, for a fast start-up."""

from viewfinder.models.prices import cost
from viewfinder.models.resolve import Fallback, ModelSpec, resolve_model
lazy from viewfinder.models.anthropic import Anthropic
lazy from viewfinder.models.chat import OpenAIChat
lazy from viewfinder.models.gemini import Gemini
lazy from viewfinder.models.litellm import LiteLLM
lazy from viewfinder.models.local import LocalModel
lazy from viewfinder.models.responses import OpenAIResponses

__all__ = [
    "Anthropic",
    "Fallback",
    "Gemini",
    "LiteLLM",
    "LocalModel",
    "ModelSpec",
    "OpenAIChat",
    "OpenAIResponses",
    "cost",
    "resolve_model",
]
