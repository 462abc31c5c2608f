"""A scrolling widget for text of any length, which renders only the visible rows."""

from collections.abc import Iterator, Sequence

from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

_MAX_HEIGHT_PERCENT = 40
_TAB_SIZE = 4


class Pager(ScrollView):
    """Wraps its paragraphs, and grows with them up to 40% of the screen's height."""

    DEFAULT_CSS = """
    Pager {
        height: auto;
        overflow: hidden auto;
        scrollbar-size-vertical: 1;
        scrollbar-gutter: stable;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self._paragraphs: Sequence[Text] = ()
        self._rows: list[Text] = []
        self._wrap_width = 0
        """The width that `_rows` are wrapped to, or 0 if they are not wrapped yet."""

    def set_paragraphs(self, paragraphs: Sequence[Text]) -> None:
        """Display `paragraphs`, each starting on a new row, and scroll to the top."""
        self._paragraphs = paragraphs
        self._wrap_width = 0
        self._rebuild_rows()
        self.scroll_home(animate=False)

    def on_resize(self) -> None:
        self._rebuild_rows()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        # With CSS `max-height` instead, a parent with `height: auto` would grow with the text.
        max_height = max(viewport.height * _MAX_HEIGHT_PERCENT // 100, 1)
        return min(len(self._rows), max_height)

    def render_line(self, y: int) -> Strip:
        row_index = y + self.scroll_offset.y
        row = self._rows[row_index] if row_index < len(self._rows) else Text()
        # `Text.render` ignores the base style, which `Text.assemble` converts to a span.
        strip = Strip(Text.assemble(row).render(self.app.console))
        return strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _rebuild_rows(self) -> None:
        width = self.scrollable_content_region.width
        if width > 1 and width != self._wrap_width:
            self._wrap_width = width
            self._rows = [row for text in self._paragraphs for row in self._wrap_paragraph(text)]
        elif not self._wrap_width:
            # The widget is hidden. Textual assigns it a width only once it has a height.
            self._rows = [Text()]
        self.virtual_size = Size(self._wrap_width, len(self._rows))
        self.refresh(layout=True)

    def _wrap_paragraph(self, paragraph: Text) -> Iterator[Text]:
        # `Text.split` and `Text.wrap` are slow, and most paragraphs need neither.
        lines = paragraph.split(allow_blank=True) if "\n" in paragraph.plain else [paragraph]
        for line in lines:
            if "\t" in line.plain or line.cell_len > self._wrap_width:
                yield from line.wrap(
                    self.app.console, self._wrap_width, overflow="fold", tab_size=_TAB_SIZE
                )
            else:
                yield line
