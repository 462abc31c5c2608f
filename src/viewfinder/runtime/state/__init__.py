"""The state of a conversation, which a reducer derives from its log."""

from viewfinder.runtime.state.reducer import ConversationState
from viewfinder.runtime.state.runs import REPAIR_MESSAGE_NAME, CallState, RunState

__all__ = ["REPAIR_MESSAGE_NAME", "CallState", "ConversationState", "RunState"]
