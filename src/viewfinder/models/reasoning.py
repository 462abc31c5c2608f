"""Reasoning constants that several provider APIs share."""

THINKING_BUDGETS = frozendict(none=0, minimal=1024, low=2048, medium=8192, high=16384)
"""The token budget for each reasoning effort, for models that accept only a budget."""

PLACEHOLDER_THOUGHT_SIGNATURE = "skip_thought_signature_validator"
"""The signature that Gemini accepts on a tool call that another model generated."""
