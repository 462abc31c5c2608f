"""Formatting nodes, written as Markdown or XML. Text inside a node cannot break out of it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import batched, chain
from string.templatelib import Template
from typing import Any, Literal

import msgspec

from viewfinder.records.content import Media, Text
from viewfinder.records.errors import UsageError
from viewfinder.records.text import TextLike, render_text
from viewfinder.tools.results import to_json, to_text
from viewfinder.tree.component import Element, Node
from viewfinder.tree.context import XML, FormatName, Provider
from viewfinder.tree.markup import Markup
from viewfinder.tree.nodes import Container, check_choice

type Alignment = Literal["left", "center", "right"]

_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x85\u2028\u2029]")
_BACKTICK_RUN = re.compile("`+")
_XML_NAME = re.compile(r"[^\W\d][\w.-]*")
_NODE_TYPES = (Container, Element, Media, Provider, Text, Template)
_POSITIONAL_ROW_TYPES = (list, tuple)
_ROW_TYPES = (dict, list, tuple, Mapping)  # `dict` is a fast path for the abstract `Mapping`.
_CONSTANT_TEXTS = frozendict({True: "true", False: "false", None: ""})
_CHECKBOXES = frozendict({True: "[x] ", False: "[ ] ", None: ""})
_ALIGNMENT_MARKERS = frozendict({None: "---", "left": ":---", "center": ":---:", "right": "---:"})


def _build_fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    longest_run = max(map(len, _BACKTICK_RUN.findall(text)), default=0)
    return "`" * max(min_length, longest_run + 1)


def _format_element(name: str, content: str, /, **attributes: Any) -> str:
    """Return an XML element. `content` is already escaped, and None attributes are omitted."""
    if not attributes:
        return f"<{name}>{content}</{name}>"
    attribute_text = "".join(
        f' {key}="{escape(to_text(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{name}{attribute_text}>{content}</{name}>"


def _join_block_lines(lines: Iterable[str]) -> str:
    """Join `lines`, with a line break before the first and after the last."""
    return "\n".join(["", *lines, ""])


def _format_data(value: Any) -> str | None:
    """Return the exact text of data, including False, 0 and indentation, or None for a node."""
    value_type = type(value)
    if value_type is str or value_type is int:
        return str(value)
    if value_type is bool or value is None:
        return _CONSTANT_TEXTS[value]
    if isinstance(value, _NODE_TYPES):
        return None
    if isinstance(value, list | tuple) and any(
        isinstance(item, Container | Element) for item in value
    ):
        return None
    return to_text(value)


class _CellMarkup(Markup):
    """Markup with many values. Only nodes become children, since data needs no render."""

    def __init__(self, values: list[Any]) -> None:
        self._data_texts = [*map(_format_data, values)]
        self.children = [
            value for value, text in zip(values, self._data_texts, strict=True) if text is None
        ]

    def _merge_texts(self, child_texts: list[str], format: FormatName) -> list[str]:
        """Return the text of each value, taking those of the nodes from `child_texts`."""
        data_texts = self._data_texts
        if format == "xml":
            data_texts = [text and escape(text, quote=False) for text in data_texts]
        remaining_child_texts = iter(child_texts)
        return [next(remaining_child_texts) if text is None else text for text in data_texts]


class _WrapperMarkup(Markup):
    """Markup whose only arguments are its children."""

    __slots__ = ()

    def __init__(self, *children: Node) -> None:
        self.children = children


class Paragraph(_WrapperMarkup):
    """A paragraph, whose children are concatenated without separators."""

    def write(self, texts: list[str], format: FormatName) -> str:
        text = "".join(texts)
        return _format_element("p", text) if format == "xml" else text


class Bold(_WrapperMarkup):
    """Bold text."""

    inline = True

    def write(self, texts: list[str], format: FormatName) -> str:
        text = "".join(texts)
        return _format_element("b", text) if format == "xml" else f"**{text}**"


class Italic(_WrapperMarkup):
    """Italic text."""

    inline = True

    def write(self, texts: list[str], format: FormatName) -> str:
        text = "".join(texts)
        return _format_element("i", text) if format == "xml" else f"*{text}*"


class InlineCode(_WrapperMarkup):
    """Code within a line."""

    inline = True

    def write(self, texts: list[str], format: FormatName) -> str:
        text = _LINE_BREAK.sub(" ", "".join(texts))
        if format == "xml":
            return _format_element("code", text)
        fence = _build_fence(text, min_length=1)
        padding = " " if "`" in text else ""
        return f"{fence}{padding}{text}{padding}{fence}"


class Heading(Markup):
    """A heading whose `level` is from 1 to 6."""

    def __init__(self, *children: Node, level: int = 2) -> None:
        self.children = children
        self.level = check_choice(level, range(1, 7), "A heading's level")

    def write(self, texts: list[str], format: FormatName) -> str:
        text = _LINE_BREAK.sub(" ", "".join(texts))
        if format == "xml":
            return _format_element(f"h{self.level}", text)
        return f"{'#' * self.level} {text}"


class Code(Markup):
    """A block of `code` in `language`. A string is kept exactly."""

    def __init__(self, code: TextLike, language: str | None = None) -> None:
        self.children = [Text(render_text(code))]
        self.language = language and re.sub(r"[\s`]", "", language)

    def write(self, texts: list[str], format: FormatName) -> str:
        text = texts[0].removesuffix("\n")
        if format == "xml":
            return _format_element("code", _join_block_lines([text]), language=self.language)
        fence = _build_fence(text, min_length=3)
        return f"{fence}{self.language or ''}\n{text}\n{fence}"


def Json(value: Any, indent: int = 0) -> Code:
    """A block of JSON.

    Args:
        value: Any data, such as a dict, a dataclass or a Pydantic model.
        indent: The number of spaces per level. With 0, the JSON is one line.
    """
    encoded = msgspec.json.format(msgspec.json.encode(to_json(value)), indent=indent)
    return Code(encoded.decode(), "json")


class List(_CellMarkup):
    """A list.

    Args:
        items: Data or nodes. An item that is a `List` is nested under the previous item.
        ordered: Number the items.
        tasks: Each item is a pair of its content and whether it is done.
        title: A line above the items.
    """

    def __init__(
        self,
        items: Iterable[Any],
        *,
        ordered: bool = False,
        tasks: bool = False,
        title: TextLike | None = None,
    ) -> None:
        if isinstance(items, str | Template):
            raise UsageError("List takes a list of items, as in List(['a', 'b']).")
        pairs = [item if tasks and type(item) is not List else (item, None) for item in items]
        super().__init__([title, *(content for content, _ in pairs)])
        self.nested = [type(content) is List for content, _ in pairs]
        self.done = [None if is_done is None else bool(is_done) for _, is_done in pairs]
        self.ordered = ordered

    def write(self, texts: list[str], format: FormatName) -> str:
        title, *items = self._merge_texts(texts, format)
        if format == "xml":
            return self._write_xml(title, items)
        return self._write_markdown(title, items)

    def _write_xml(self, title: str, items: list[str]) -> str:
        lines = [_format_element("title", title)] if title else []
        for item, is_done in zip(items, self.done, strict=True):
            lines.append(_format_element("li", item, done=is_done))
        return _format_element("ol" if self.ordered else "ul", _join_block_lines(lines))

    def _write_markdown(self, title: str, items: list[str]) -> str:
        lines = [_LINE_BREAK.sub(" ", title)] if title else []
        number = 0
        indent = ""
        for item, is_nested, is_done in zip(items, self.nested, self.done, strict=True):
            if is_nested:
                prefix = indent
            else:
                number += 1
                marker = f"{number}. " if self.ordered else "- "
                indent = " " * len(marker)
                prefix = marker + _CHECKBOXES[is_done]
            lines.append(prefix + _LINE_BREAK.sub("\n" + indent, item))
        return "\n".join(lines)


class Table(_CellMarkup):
    """A table.

    Args:
        rows: Lists, mappings, dataclasses or Pydantic models.
        headers: The column titles. For rows with named fields, they also select the columns.
        align: The alignment of each column.
    """

    def __init__(
        self,
        rows: Iterable[Any],
        headers: Sequence[TextLike] | None = None,
        *,
        align: Sequence[Alignment | None] = (),
    ) -> None:
        rows = [row if isinstance(row, _ROW_TYPES) else to_json(row) for row in rows]
        if not all(isinstance(row, _ROW_TYPES) for row in rows):
            raise UsageError("A table's rows are lists, dicts, dataclasses or Pydantic models.")
        if headers is None:
            named_rows = (row for row in rows if not isinstance(row, _POSITIONAL_ROW_TYPES))
            headers = [*dict.fromkeys(chain.from_iterable(named_rows))]
        field_names = [render_text(header) for header in headers]
        grid: list[Sequence[Any]] = [headers]
        for row in rows:
            is_positional = isinstance(row, _POSITIONAL_ROW_TYPES)
            grid.append(row if is_positional else [*map(row.get, field_names)])
        self.width = max(map(len, grid))
        self.align = [
            check_choice(alignment, [*_ALIGNMENT_MARKERS], "A column's alignment")
            for alignment in align
        ]
        cells: list[Any] = []
        for row in grid:
            cells += row
            cells += [None] * (self.width - len(row))
        super().__init__(cells)

    def write(self, texts: list[str], format: FormatName) -> str:
        if not self.width:
            return ""
        cells = self._merge_texts(texts, format)
        return self._write_xml(cells) if format == "xml" else self._write_markdown(cells)

    def _write_xml(self, cells: list[str]) -> str:
        header, *rows = batched(cells, self.width, strict=True)
        lines = ["".join(_format_element("th", cell) for cell in header)] if any(header) else []
        lines += ["".join(_format_element("td", cell) for cell in row) for row in rows]
        content = _join_block_lines(_format_element("tr", line) for line in lines)
        return _format_element("table", content)

    def _write_markdown(self, cells: list[str]) -> str:
        all_text = "".join(cells)  # Most tables need no escaping, which one scan determines.
        if "\\" in all_text or "|" in all_text or _LINE_BREAK.search(all_text):
            cells = [cell.replace("\\", "\\\\").replace("|", "\\|") for cell in cells]
            cells = [_LINE_BREAK.sub("<br>", cell) for cell in cells]
        header, *rows = batched(cells, self.width, strict=True)
        alignments = [*self.align, *[None] * self.width][: self.width]
        delimiter_row = [_ALIGNMENT_MARKERS[alignment] for alignment in alignments]
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, delimiter_row, *rows])


class Tag(Markup):
    """The XML element `name`, in either format. Its `children` and `attributes` are escaped."""

    def __init__(self, name: str, /, *children: Node, **attributes: Any) -> None:
        for xml_name in [name, *attributes]:
            if not _XML_NAME.fullmatch(xml_name):
                raise UsageError(f"{xml_name!r} is not an XML name. Use letters, digits, - and _.")
        self.name = name
        self.attributes = attributes
        self.children = [XML(*children)]

    def write(self, texts: list[str], format: FormatName) -> str:
        content = _join_block_lines(texts) if "\n" in texts[0] else texts[0]
        return _format_element(self.name, content, **self.attributes)
