"""The message input widget."""

from dataclasses import dataclass

from textual.events import Key, Paste
from textual.message import Message
from textual.widgets import TextArea

from viewfinder.tui.text import printable


class Composer(TextArea):
    """The message input. Enter submits it, and Shift+Enter or Ctrl+J inserts a newline."""

    DEFAULT_CSS = """
    Composer, Composer:focus {
        height: auto;
        max-height: 10;
        border: round $primary 50%;
        background: $background;
        scrollbar-size-vertical: 1;
    }
    """

    @dataclass
    class Submitted(Message):
        """Posted when the user submits `text`, which is never blank."""

        text: str

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(highlight_cursor_line=False, id=id, classes=classes)

    def on_key(self, event: Key) -> None:
        match event.key:
            case "enter":
                self._submit_text()
            case "shift+enter" | "ctrl+j":
                self.insert("\n")
            case "tab" if self.suggestion:
                self.insert(self.suggestion)
            case _:
                return
        event.prevent_default()
        event.stop()

    def on_paste(self, event: Paste) -> None:
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))

    def _submit_text(self) -> None:
        if self.text.strip():
            self.post_message(self.Submitted(self.text))
            self.clear()
