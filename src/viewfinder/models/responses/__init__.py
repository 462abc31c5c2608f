"""OpenAI's Responses API."""

from viewfinder.models.responses.model import OpenAIResponses

__all__ = ["OpenAIResponses"]
