"""The modal screen that selects a conversation."""

from datetime import datetime
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import ModalScreen
from textual.widgets import OptionList

from viewfinder import ConversationInfo
from viewfinder.tui.entries import create_safe_text
from viewfinder.tui.text import truncate_line


class ConversationPicker(ModalScreen[str]):
    """Lists `conversations`. Its result is the selected id, or None if the user cancels."""

    DEFAULT_CSS = """
    ConversationPicker {
        align: center middle;
        & > OptionList, & > OptionList:focus {
            width: 90;
            max-width: 95%;
            max-height: 80%;
            padding: 1 2;
            border: round $primary;
            background: $background;
            background-tint: transparent;
        }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss", "Close")]

    def __init__(self, conversations: list[ConversationInfo]) -> None:
        super().__init__()
        self._conversations = conversations

    def compose(self) -> ComposeResult:
        options = OptionList(*map(_format_option, self._conversations))
        options.border_title = "Resume a conversation"
        yield options

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._conversations[event.option_index].id)


def _format_option(info: ConversationInfo) -> Text:
    timestamp = f"{datetime.fromtimestamp(info.updated_at):%Y-%m-%d %H:%M}  "
    title = create_safe_text(truncate_line(info.title) or "Untitled")
    status = "" if info.status == "idle" else f"  {info.status}"
    return Text.assemble((timestamp, "dim"), title, (status, "yellow"))
