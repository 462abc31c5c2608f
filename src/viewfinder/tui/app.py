"""The full-screen app."""

from typing import ClassVar

from rich.color import parse_rgb_hex
from rich.terminal_theme import TerminalTheme
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from viewfinder.tui.composer import Composer
from viewfinder.tui.types import AnyAgent, AnyConversation
from viewfinder.tui.view import ChatView

_THEME_NAME = "tokyo-night"
# The widgets use only the eight ANSI colors, so that they suit any app. These match the theme.
_ANSI_COLORS = ("414868", "f7768e", "9ece6a", "e0af68", "7aa2f7", "bb9af7", "7dcfff", "c0caf5")
_ANSI_THEME = TerminalTheme(
    background=parse_rgb_hex("1a1b26"),
    foreground=parse_rgb_hex("c0caf5"),
    normal=[parse_rgb_hex(color) for color in _ANSI_COLORS],
)


class ChatApp(App[None]):
    """The app that `viewfinder chat` runs. `--ui` takes a subclass, or any app with its signature.

    Args:
        agent: A local agent, or a remote one behind a gateway.
        conversation: The conversation to open. By default, a new one.
    """

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "handle_interrupt", priority=True)]

    def __init__(self, agent: AnyAgent, conversation: AnyConversation | None = None) -> None:
        super().__init__()
        self.view = ChatView(agent, conversation)
        self.title = "Viewfinder"
        self.theme = _THEME_NAME
        self.ansi_theme_dark = _ANSI_THEME

    def compose(self) -> ComposeResult:
        yield self.view

    def action_handle_interrupt(self) -> None:
        """Do the first that applies: copy the selection, abort the run, clear the input, quit."""
        composer = self.view.query_one(Composer)
        selected_text = self.screen.get_selected_text() or composer.selected_text
        if selected_text:
            self.copy_to_clipboard(selected_text)
            self.screen.clear_selection()
            composer.move_cursor(composer.cursor_location)  # Clears the composer's selection.
        elif self.view.state.status == "running":
            self.view.action_abort_run()
        elif composer.text:
            composer.clear()
        else:
            self.exit()
