"""Google's generateContent API."""

from viewfinder.models.gemini.model import Gemini

__all__ = ["Gemini"]
