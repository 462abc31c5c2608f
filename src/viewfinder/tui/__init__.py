"""Terminal interfaces to a conversation: a full-screen app, its widgets, and a plain line mode."""

from viewfinder.tui.errors import format_error
from viewfinder.tui.lines import Lines
from viewfinder.tui.text import format_call, printable
from viewfinder.tui.types import AnyAgent, AnyConversation

# Textual and Rich are slow to import, and the plain line mode needs neither.
lazy from viewfinder.tui.app import ChatApp
lazy from viewfinder.tui.composer import Composer
lazy from viewfinder.tui.context_gauge import ContextGauge
lazy from viewfinder.tui.conversation_picker import ConversationPicker
lazy from viewfinder.tui.state import ChatState
lazy from viewfinder.tui.transcript import Transcript
lazy from viewfinder.tui.view import ChatView
lazy from viewfinder.tui.wait_panel import WaitPanel

__all__ = [
    "AnyAgent",
    "AnyConversation",
    "ChatApp",
    "ChatState",
    "ChatView",
    "Composer",
    "ContextGauge",
    "ConversationPicker",
    "Lines",
    "Transcript",
    "WaitPanel",
    "format_call",
    "format_error",
    "printable",
]
