"""The transcript widget. Its cost depends on the viewport's size, not on the conversation's."""

import io
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.theme import Theme
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from viewfinder.tui.entries import Entry, ToolCallEntry
from viewfinder.tui.markdown import MarkdownBlock
from viewfinder.tui.text import printable

_OVERSCAN_SCREENS = 2
"""How many screens of content are rendered above the viewport."""
_MIN_WIDTH = 4
_MARKDOWN_THEME = Theme(
    {
        "markdown.code": "cyan",
        "markdown.block_quote": "dim",
        "markdown.item.bullet": "blue",
        "markdown.item.number": "blue",
        "markdown.table.border": "dim",
        "markdown.table.header": "bold",
        **{f"markdown.h{level}": "bold blue" for level in range(1, 7)},
    }
)


class Transcript(ScrollView, can_focus=False):
    """A scrolling list of entries, which stays at its end until the user scrolls up.

    Only the last few screens are rendered. Earlier entries are rendered as the viewport nears them.
    """

    DEFAULT_CSS = """
    Transcript {
        height: 1fr;
        padding: 0 1;
        overflow: hidden scroll;
        scrollbar-size-vertical: 1;
        scrollbar-background: $background;
    }
    """

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._entries: Sequence[Entry] = ()
        self._first_rendered_index = 0
        self._lines: list[Strip] = []
        self._lines_by_entry: dict[Entry, list[Strip]] = {}
        self._is_pinned_to_end = True
        self._is_restoring_scroll = False
        self._entry_console = Console(file=io.StringIO(), theme=_MARKDOWN_THEME, width=1)

    @property
    def text(self) -> str:
        """The rendered entries, as plain text."""
        return "\n".join(line.text.rstrip() for line in self._lines)

    def show(self, entries: Sequence[Entry], *, follow: bool = False) -> None:
        """Display `entries`. With `follow`, scroll to the end even if the user has scrolled up."""
        self._entries = entries
        self._is_pinned_to_end |= follow
        self._rebuild_lines()

    def on_resize(self) -> None:
        self._rebuild_lines()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if self._is_restoring_scroll:
            return
        self._is_pinned_to_end = round(new_value) >= self.max_scroll_y
        if self._first_rendered_index > 0 and new_value < self.size.height:
            self._rebuild_lines()

    def render_line(self, y: int) -> Strip:
        line_index = y + self.scroll_offset.y
        line = self._lines[line_index] if line_index < len(self._lines) else Strip([])
        line = self._highlight_selection(line, line_index)
        line = line.adjust_cell_length(self.size.width).apply_style(self.rich_style)
        return line.apply_offsets(0, line_index)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract(self.text), "\n"

    def _rebuild_lines(self) -> None:
        """Render entries from the end backwards, until they fill the viewport and the overscan."""
        width, height = self.scrollable_content_region.size
        if width < _MIN_WIDTH:
            return
        # The cache is replaced on each pass, which evicts the entries that are no longer rendered.
        cache = self._lines_by_entry if width == self._entry_console.width else {}
        self._lines_by_entry = {}
        self._entry_console.width = width

        entry_count = len(self._entries)
        if self._is_pinned_to_end:
            first_index = entry_count
            viewport_top = -height
        else:
            first_index = min(self._first_rendered_index, entry_count)
            viewport_top = round(self.scroll_y)

        lines = []
        for index in range(first_index, entry_count):
            lines += self._get_entry_lines(index, cache)
        while first_index > 0 and viewport_top < _OVERSCAN_SCREENS * height:
            first_index -= 1
            entry_lines = self._get_entry_lines(first_index, cache)
            lines[:0] = entry_lines
            viewport_top += len(entry_lines)

        self._first_rendered_index = first_index
        self._lines = [*lines, Strip([])]
        self._restore_scroll_position(width, viewport_top)
        self.refresh()

    def _restore_scroll_position(self, width: int, viewport_top: int) -> None:
        """Resize the scrollable area to the lines, and keep the same content in the viewport."""
        self._is_restoring_scroll = True
        self.virtual_size = Size(width, len(self._lines))
        y = self.max_scroll_y if self._is_pinned_to_end else viewport_top
        self.scroll_to(y=y, animate=False, force=True, immediate=True)
        self._is_restoring_scroll = False

    def _get_entry_lines(self, index: int, cache: Mapping[Entry, list[Strip]]) -> list[Strip]:
        """Return the lines of the entry at `index`, with its top margin, and cache them."""
        entry = self._entries[index]
        lines = cache.get(entry) or self._render_entry(entry)
        self._lines_by_entry[entry] = lines
        return [Strip([]), *lines] if self._has_top_margin(index) else lines

    def _has_top_margin(self, index: int) -> bool:
        match self._entries[index]:
            case MarkdownBlock(is_continuation=True):
                return False
            case ToolCallEntry() if index > 0:
                return not isinstance(self._entries[index - 1], ToolCallEntry)
            case _:
                return True

    def _render_entry(self, entry: Entry) -> list[Strip]:
        # Sanitize again, because Markdown decodes an entity such as &#13; to a control character.
        lines = [
            Strip([Segment(printable(segment.text), segment.style) for segment in line])
            for line in self._entry_console.render_lines(entry, pad=False)
        ]
        # Rich pads some Markdown elements with blank lines. Those in a code block are content.
        if isinstance(entry, MarkdownBlock) and not entry.text.lstrip().startswith(("```", "~~~")):
            return _trim_blank_lines(lines)
        return lines

    def _highlight_selection(self, line: Strip, line_index: int) -> Strip:
        span = self.text_selection.get_span(line_index) if self.text_selection else None
        if span is None:
            return line
        start_offset, end_offset = span  # A negative `end_offset` means the end of the line.
        start_cell = cell_len(line.text[:start_offset])
        end_cell = line.cell_length if end_offset < 0 else cell_len(line.text[:end_offset])
        style = self.screen.get_component_rich_style("screen--selection")
        selected = line.crop(start_cell, end_cell).apply_style(style.background_style)
        return Strip.join([line.crop(0, start_cell), selected, line.crop(end_cell)])


def _trim_blank_lines(lines: list[Strip]) -> list[Strip]:
    """Remove leading and trailing blank lines. If all are blank, keep the first."""
    text_indexes = [index for index, line in enumerate(lines) if line.text.strip()]
    if not text_indexes:
        return lines[:1]
    return lines[text_indexes[0] : text_indexes[-1] + 1]
