"""Anthropic's Messages API."""

from viewfinder.models.anthropic.model import Anthropic

__all__ = ["Anthropic"]
