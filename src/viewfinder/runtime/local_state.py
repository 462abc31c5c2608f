"""What one process knows about a conversation besides its log."""

from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.local_inputs import LocalInputs


class LocalState:
    """Data that cannot be logged, or that another process can derive again."""

    __slots__ = ("_overflow_tokens", "inputs", "subagent_config")

    def __init__(self) -> None:
        self.inputs = LocalInputs()
        self.subagent_config: ConversationConfig | None = None
        """For a sub-agent's conversation, once this process has spawned it or looked it up."""
        self._overflow_tokens: dict[str, int] = {}

    def set_subagent_config(self, config: ConversationConfig) -> None:
        self.subagent_config = config

    def get_overflow_tokens(self, model_name: str) -> int | None:
        """Return the size of the smallest request that the model has rejected as too long."""
        return self._overflow_tokens.get(model_name)

    def set_overflow_tokens(self, model_name: str, token_count: int) -> None:
        self._overflow_tokens[model_name] = token_count
