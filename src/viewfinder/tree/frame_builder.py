"""Conversion of an expanded tree to a frame."""

from collections.abc import Sequence
from html import escape
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from viewfinder.records.content import Media, Message, Part, Text
from viewfinder.records.errors import RenderError
from viewfinder.records.events import SystemText
from viewfinder.records.text import dedent_text, replace_surrogates
from viewfinder.tools.tool import Tool
from viewfinder.tree.context import FormatName
from viewfinder.tree.frame import Block, Frame, create_empty_frame
from viewfinder.tree.markup import InterpolatedText, Markup
from viewfinder.tree.nodes import POSITIONS, Ephemeral, MessageNode, Model, Section, System


class ExpandedNode(Struct):
    """A node whose descendant components have been called."""

    node: Any
    """A leaf, a container, or a non-empty tuple of only messages or only tools."""
    path: str
    """The path of the component that returned it."""
    format: FormatName = "markdown"
    children: Sequence[Item] = ()


type Item = ExpandedNode | list[Item]
"""A list holds one child of a formatting node, or output that is filled in later."""

# How text is separated from its neighbours. Between two texts, the higher value applies.
_LINE, _INLINE, _PARAGRAPH = range(3)
_SEPARATORS = ("\n", "", "\n\n")


class _Content:
    """The text and media of one container."""

    __slots__ = ("_last_spacing", "_texts", "media")

    def __init__(self, media: list[Media]) -> None:
        self.media = media
        self._texts: list[str] = []
        self._last_spacing = _LINE

    def add_text(self, text: str, spacing: int) -> None:
        if self._texts:
            self._texts.append(_SEPARATORS[max(self._last_spacing, spacing)])
        self._texts.append(text)
        self._last_spacing = spacing

    def join_text(self) -> str:
        return replace_surrogates("".join(self._texts))


def build_frame(items: Sequence[Item], timeline: str | None) -> Frame:
    """Return the frame of `items`. `timeline` is the path of the component that read the history.

    Raises:
        RenderError: Tool names or section ids conflict, or media is outside a node that takes it.
    """
    frame = create_empty_frame(timeline)
    _add_items(frame, items, None, is_system=True)
    return frame


def _add_items(
    frame: Frame, items: Sequence[Item], content: _Content | None, *, is_system: bool
) -> None:
    """Add text and media to `content`, which is None at the top level, and the rest to `frame`."""
    for item in items:
        if isinstance(item, list):
            _add_items(frame, item, content, is_system=is_system)
            continue
        node = item.node
        node_type = type(node)
        if node_type is str:
            text = dedent_text(node, assume_literal=is_system) if "\n" in node else node
            _add_text(frame, content, _escape_text(text, item.format), _LINE, item.path)
        elif node_type is Section:
            if content is not None and node.audience == "model":
                content.add_text(_render_subsection(frame, item, content.media), _PARAGRAPH)
            else:
                _add_section(frame, item)
        elif node_type is System:
            _add_system_text(frame, item)
        elif node_type is tuple and type(node[0]) is Message:
            frame.messages += node
            if item.path != frame.timeline:
                frame.sources.update(dict.fromkeys(map(id, node), item.path))
        elif node_type is tuple:
            _add_tools(frame, node, item.path)
        elif isinstance(node, Tool):
            _add_tools(frame, (node,), item.path)
        elif node_type is Text:
            _add_text(frame, content, _escape_text(node.text, item.format), _LINE, item.path)
        elif node_type is Media:
            _add_media(content, [node], item.path)
        elif isinstance(node, Markup):
            _add_markup(frame, content, item)
        elif node_type is Message:
            _add_message(frame, node, item.path)
        elif node_type is MessageNode:
            _add_message(frame, _render_message(frame, item), item.path)
        elif node_type is Ephemeral:
            _add_ephemeral(frame, item)
        elif node_type is Model:
            frame.model = node.model or frame.model
            frame.settings.update(node.settings)
        else:
            frame.events.append(node)


def _render_content(
    frame: Frame, items: Sequence[Item], media: list[Media], *, is_system: bool = False
) -> str:
    """Return the joined text of `items`, and append their media to `media`."""
    if len(items) == 1:
        # The most common content is one string that needs no dedenting or escaping.
        item = items[0]
        if type(item) is ExpandedNode and item.format == "markdown":
            if type(item.node) is Text:
                return replace_surrogates(item.node.text)
            if type(item.node) is str and "\n" not in item.node:
                return replace_surrogates(item.node)
    content = _Content(media)
    _add_items(frame, items, content, is_system=is_system)
    return content.join_text()


def _escape_text(text: str, format: FormatName) -> str:
    return escape(text, quote=False) if format == "xml" else text


def _add_text(frame: Frame, content: _Content | None, text: str, spacing: int, path: str) -> None:
    if content is not None:
        content.add_text(text, spacing)
    elif text.strip():  # Top-level text is system text, so that nothing rendered is dropped.
        frame.system.append(SystemText(replace_surrogates(text), path))


def _add_media(content: _Content | None, media: list[Media], path: str) -> None:
    if content is not None:
        content.media += media
    elif media:
        raise RenderError(f"Put the {media[0].kind} inside a Section, Ephemeral or User.", path)


def _add_markup(frame: Frame, content: _Content | None, item: ExpandedNode) -> None:
    node: Markup = item.node
    media: list[Media] = []
    texts = [
        _render_content(frame, child if isinstance(child, list) else [child], media)
        for child in item.children
    ]
    text = node.write(texts, item.format)
    _add_media(content, media, item.path)
    _add_text(frame, content, text, _get_spacing(node), item.path)


def _get_spacing(node: Markup) -> int:
    if type(node) is InterpolatedText:
        return _LINE  # Like any other string.
    return _INLINE if node.inline else _PARAGRAPH


def _add_system_text(frame: Frame, item: ExpandedNode) -> None:
    media: list[Media] = []
    text = _render_content(frame, item.children, media, is_system=True)
    _add_media(None, media, item.path)
    _add_text(frame, None, text, _PARAGRAPH, item.path)


def _add_section(frame: Frame, item: ExpandedNode) -> None:
    node: Section = item.node
    media: list[Media] = []
    text = _render_content(frame, item.children, media)
    block = Block(
        node.id,
        text,
        item.path,
        title=node.title,
        media=tuple(media),
        audience=node.audience,
        exact=node.exact,
    )
    _add_block(frame, block)


def _render_subsection(frame: Frame, item: ExpandedNode, media: list[Media]) -> str:
    """Return the text of a section that is part of another node's content."""
    node: Section = item.node
    text = _render_content(frame, item.children, media)
    title = " ".join((node.title or "").split())
    if item.format == "xml":
        title_attribute = f' title="{escape(title)}"' if title else ""
        return f'<section id="{escape(node.id)}"{title_attribute}>\n{text}\n</section>'
    return f"## {title}\n\n{text}" if title else text


def _add_ephemeral(frame: Frame, item: ExpandedNode) -> None:
    node: Ephemeral = item.node
    media: list[Media] = []
    text = _render_content(frame, item.children, media)
    if not (text or media):
        return
    component_name = item.path.rpartition(" > ")[2]
    block_id = node.id or component_name
    suffix = 1
    while node.id is None and block_id in frame.sections:
        suffix += 1
        block_id = f"{component_name}.{suffix}"
    block = Block(
        block_id,
        text,
        item.path,
        title=node.title,
        media=tuple(media),
        ephemeral=True,
        rank=(POSITIONS.index(node.position), node.order),
    )
    _add_block(frame, block)


def _add_block(frame: Frame, block: Block) -> None:
    """Add `block`, or join it to the earlier block that has its id."""
    first = frame.sections.setdefault(block.id, block)
    if first is block:
        return
    if first.audience != block.audience or first.ephemeral != block.ephemeral:
        raise RenderError(
            f"{first.source} uses the id {block.id!r} for another audience or kind of node, and "
            "their texts would be joined. Give this one a different id.",
            block.source,
        )
    first.text = "\n".join(filter(None, [first.text, block.text]))
    first.media += block.media
    first.exact |= block.exact


def _render_message(frame: Frame, item: ExpandedNode) -> Message:
    node: MessageNode = item.node
    media: list[Media] = []
    text = _render_content(frame, item.children, media)
    text_parts: list[Part] = [Text(text)] if text else []
    return replace(node.message, parts=(*text_parts, *media, *node.calls))


def _add_message(frame: Frame, message: Message, path: str) -> None:
    frame.messages.append(message)
    frame.sources[id(message)] = path


def _add_tools(frame: Frame, tools: tuple[Tool[..., Any], ...], path: str) -> None:
    for tool in tools:
        name = tool.spec.name
        if existing := frame.tools.get(name):
            if tool.options.get("gives_way"):
                continue
            if existing.function != tool.function and not existing.options.get("gives_way"):
                raise RenderError(
                    f"A tool named {name!r} is already rendered by {frame.sources[name]}. Give "
                    "each a different name, with @tool(name=...).",
                    path,
                )
        frame.tools[name] = tool
        frame.sources[name] = path
