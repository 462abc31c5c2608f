"""Splits Markdown into small blocks, so that a streaming reply re-renders only its last block."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.padding import Padding
from rich.syntax import Syntax

from viewfinder.tui.text import printable

_MAX_BLOCK_LENGTH = 3000
_MAX_NESTED_BLOCK_LENGTH = 3 * _MAX_BLOCK_LENGTH
"""The limit before an indented line, where a split would lose the nesting."""
_MAX_TABLE_HEADER_LENGTH = _MAX_BLOCK_LENGTH // 2
_MAX_FENCE_LINE_LENGTH = 80
_INDENT = 2

# A piece of an overlong line, which ends at a newline or else at a space, if there is one.
_LINE_CHUNK = re.compile(
    rf".{{0,{_MAX_BLOCK_LENGTH}}}\n|.{{1,{_MAX_BLOCK_LENGTH}}} |.{{1,{_MAX_BLOCK_LENGTH}}}"
)
_CODE_FENCE = re.compile(r" *(?P<marker>`{3,}(?!.*`)|~{3,})(?P<info>.*)")
_LIST_ITEM_START = re.compile(r"[-*+\d]")
_TABLE_DELIMITER_ROW = re.compile(r"\|?[ :]*-[-:| ]*\|[-:| ]*\r?\n")
# HTML is disabled because Rich would drop it, and a model's <tags> must be shown as text.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


@dataclass(frozen=True, slots=True)
class MarkdownBlock:
    """One block of a reply."""

    text: str
    is_continuation: bool = False
    """Whether it continues the previous block, so that no blank line separates the two."""

    def __rich__(self) -> Padding:
        return Padding(_Markdown(printable(self.text)), (0, 0, 0, _INDENT))


def split_markdown(text: str, *, is_continuation: bool = False) -> list[MarkdownBlock]:
    """Split `text` at each paragraph, and wherever a block exceeds the maximum length.

    A code block or a table that is split repeats its opening fence or header in the next block.

    Args:
        text: The Markdown source.
        is_continuation: The value of `is_continuation` for the first block.

    Returns:
        At least one block.
    """
    blocks = []
    block_text = ""
    context = _BlockContext()
    for line in _split_lines(text):
        if context.should_split_before(line, block_length=len(block_text)):
            blocks.append(MarkdownBlock(block_text, is_continuation))
            block_text = context.repeated_header
            is_continuation = not context.is_at_paragraph_break
        context.consume_line(line)
        block_text += line
    blocks.append(MarkdownBlock(block_text, is_continuation))
    return blocks


def _split_lines(text: str) -> Iterator[str]:
    """Yield each line with its line ending, and an overlong line in several chunks."""
    for line in text.splitlines(keepends=True):
        if len(line) > _MAX_BLOCK_LENGTH:
            yield from _LINE_CHUNK.findall(line)
        else:
            yield line


class _BlockContext:
    """Tracks the code block or table that is open after the lines consumed so far."""

    def __init__(self) -> None:
        self.repeated_header = ""
        """The opening fence or the table header that a block must start with after a split."""
        self._fence_marker = ""
        self._previous_line = ""

    @property
    def is_at_paragraph_break(self) -> bool:
        return self._previous_line.isspace() and not self._fence_marker

    def should_split_before(self, line: str, block_length: int) -> bool:
        if line[0].isspace() and not self._fence_marker:
            return block_length > _MAX_NESTED_BLOCK_LENGTH
        starts_paragraph = self.is_at_paragraph_break and not _LIST_ITEM_START.match(line)
        return starts_paragraph or block_length > _MAX_BLOCK_LENGTH

    def consume_line(self, line: str) -> None:
        fence = _CODE_FENCE.match(line)
        if self._fence_marker:
            if fence and self._is_closing_fence(fence):
                self._fence_marker = ""
                self.repeated_header = ""
        elif fence:
            self._fence_marker = fence["marker"]
            self.repeated_header = line[:_MAX_FENCE_LINE_LENGTH].rstrip() + "\n"
        elif _TABLE_DELIMITER_ROW.fullmatch(line):
            table_header = self._previous_line + line
            if len(table_header) < _MAX_TABLE_HEADER_LENGTH:
                self.repeated_header = table_header
        elif line.isspace():
            self.repeated_header = ""
        self._previous_line = line

    def _is_closing_fence(self, fence: re.Match[str]) -> bool:
        return fence["marker"].startswith(self._fence_marker) and not fence["info"].strip()


class _LeftAlignedHeading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _AnsiCodeBlock(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, _INDENT))


class _Markdown(Markdown):
    elements: ClassVar = Markdown.elements | {
        "heading_open": _LeftAlignedHeading,
        "fence": _AnsiCodeBlock,
        "code_block": _AnsiCodeBlock,
    }

    def __init__(self, text: str) -> None:
        # Without terminal hyperlinks, Rich prints each link's URL, so a label cannot disguise it.
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
