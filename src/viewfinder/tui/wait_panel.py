"""The widget that shows an open approval or question."""

from dataclasses import dataclass

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widgets import Button

from viewfinder import Answer, Pending
from viewfinder.tui.entries import create_safe_text
from viewfinder.tui.pager import Pager
from viewfinder.tui.text import format_value, truncate_line
from viewfinder.tui.waits import format_question, get_data_field, get_preview_diff

_MAX_SHORT_ARGUMENT_LENGTH = 200
_MAX_SCOPE_LENGTH = 60
# The first matching prefix applies, so the file headers come before "+" and "-".
_DIFF_STYLES = frozendict({"+++": "dim", "---": "dim", "+": "green", "-": "red", "@@": "blue"})


class WaitPanel(Vertical):
    """Shows an approval with its arguments and preview, or a question.

    It never takes the focus, so a keystroke that was meant for a message cannot approve a call.
    """

    DEFAULT_CSS = """
    WaitPanel {
        display: none;
        height: auto;
        padding: 0 1;
        border: round $warning;
        border-title-style: bold;
        border-subtitle-color: $foreground 50%;
        & > Horizontal { height: 1; margin-top: 1; }
        & Button { margin-right: 2; min-width: 11; }
    }
    """

    @dataclass
    class Answered(Message):
        """Posted when the user presses a button, which gives `answer` to `wait`."""

        wait: Pending
        answer: Answer

    wait: Pending | None = None
    """The wait that is displayed."""

    def compose(self) -> ComposeResult:
        yield Pager()
        with Horizontal():
            yield Button("Approve", variant="success", id="approve", compact=True)
            yield Button("Always", variant="primary", id="always", compact=True)
            yield Button("Reject", variant="error", id="reject", compact=True)

    def show(self, wait: Pending | None) -> None:
        """Display `wait`, or hide the panel if it is None."""
        if wait is self.wait:
            return
        self.wait = wait
        self.display = wait is not None
        if wait is None:
            return

        is_approval = wait.kind == "approval"
        if is_approval:
            title = f"Allow {wait.name}?"
            paragraphs = _format_approval(wait)
            remember_scope = get_data_field(wait, "remember")
        else:
            title = f"{wait.name} asks"
            paragraphs = [create_safe_text(format_question(wait))]
            remember_scope = None
        self.border_title = create_safe_text(title)
        self.border_subtitle = create_safe_text(_format_remember_scope(remember_scope))
        self.query_one(Pager).set_paragraphs(paragraphs)
        self.query_one("#approve").display = is_approval
        self.query_one("#always").display = bool(remember_scope)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        if self.wait:
            button_id = event.button.id
            answer = Answer(approve=button_id != "reject", remember=button_id == "always")
            self.post_message(self.Answered(self.wait, answer))


def _format_remember_scope(scope: object) -> str:
    if not scope:
        return ""
    return f"Always covers {truncate_line(format_value(scope), _MAX_SCOPE_LENGTH)}"


def _format_approval(wait: Pending) -> list[Text]:
    """Format the reason, every argument in full, and the preview.

    Long arguments come last, because the preview usually presents the same content more clearly.
    """
    summary: list[Text] = []
    if reason := get_data_field(wait, "reason"):
        summary.append(create_safe_text(format_value(reason), "yellow"))
    long_arguments: list[Text] = []
    for name, value in wait.arguments.items():
        label = create_safe_text(f"{name}: ", "dim")
        argument = Text.assemble(label, create_safe_text(format_value(value)))
        if "\n" in argument.plain or len(argument) > _MAX_SHORT_ARGUMENT_LENGTH:
            long_arguments.append(argument)
        else:
            summary.append(argument)

    paragraphs: list[Text] = []
    for group in (summary, _format_preview(wait), long_arguments):
        if paragraphs and group:
            paragraphs.append(Text())
        paragraphs += group
    return paragraphs


def _format_preview(wait: Pending) -> list[Text]:
    if diff := get_preview_diff(wait):
        lines = diff.rstrip("\n").split("\n")
        return [create_safe_text(line, _get_diff_style(line)) for line in lines]
    preview = get_data_field(wait, "preview")
    return [create_safe_text(format_value(preview))] if preview else []


def _get_diff_style(line: str) -> str:
    return next((style for prefix, style in _DIFF_STYLES.items() if line.startswith(prefix)), "")
