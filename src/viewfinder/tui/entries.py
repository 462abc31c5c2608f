"""The entries of a transcript. Each is an immutable, hashable Rich renderable."""

from dataclasses import dataclass
from typing import Literal

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from viewfinder.events import Outcome
from viewfinder.tui.markdown import MarkdownBlock
from viewfinder.tui.text import printable

_GUTTER_WIDTH = 2
_STATUS_ICONS = frozendict(
    running=Text("○", style="yellow"),
    waiting=Text("?", style="bold yellow"),
    pending=Text("…", style="yellow"),
    ok=Text("✓", style="green"),
    error=Text("✗", style="red"),
    denied=Text("✗", style="red"),
    skipped=Text("–", style="dim"),
    unknown=Text("!", style="yellow"),
)


def create_safe_text(text: str, style: str = "") -> Text:
    """Return untrusted `text` in `style`, with no markup or escape sequence interpreted."""
    return Text(printable(text), style)


@dataclass(frozen=True, slots=True)
class UserEntry:
    """A message or a command from the user."""

    text: str

    def __rich__(self) -> RenderableType:
        return _prefix_with_icon(Text("❯", "bold blue"), create_safe_text(self.text, "bold"))


@dataclass(frozen=True, slots=True)
class ToolCallEntry:
    """A tool call. `details` holds its latest progress lines, or the first lines of its result."""

    name: str
    arguments: str
    status: Literal["running", "waiting"] | Outcome = "running"
    details: tuple[str, ...] = ()

    def __rich__(self) -> RenderableType:
        name = create_safe_text(self.name, "cyan")
        heading = Text.assemble(name, " ", create_safe_text(self.arguments))
        details = [create_safe_text(line, "dim") for line in self.details]
        return _prefix_with_icon(_STATUS_ICONS[self.status], Group(heading, *details))


@dataclass(frozen=True, slots=True)
class NoticeEntry:
    """Any other text: an error, the output of a command, or the model's reasoning."""

    text: str
    style: str = "dim"

    def __rich__(self) -> RenderableType:
        return _prefix_with_icon(Text("·", self.style), create_safe_text(self.text, self.style))


type Entry = UserEntry | MarkdownBlock | ToolCallEntry | NoticeEntry


def _prefix_with_icon(icon: Text, body: RenderableType) -> Table:
    grid = Table.grid(expand=True)
    grid.add_column(width=_GUTTER_WIDTH)
    grid.add_column(ratio=1, overflow="fold")
    grid.add_row(icon, body)
    return grid
