"""The base class of formatting nodes."""

from collections.abc import Sequence
from typing import ClassVar

from viewfinder.records.content import Media, Text
from viewfinder.records.errors import UsageError
from viewfinder.records.text import Formatted
from viewfinder.tools.results import to_text
from viewfinder.tree.component import Element, Node
from viewfinder.tree.context import FormatName, Provider
from viewfinder.tree.nodes import Container


class Markup(Formatted, Container):
    """The base class of formatting nodes. A subclass sets `children` and implements `write`."""

    __slots__ = ()

    inline: ClassVar[bool] = False
    """Whether the node joins its neighbours without a line break."""

    def write(self, texts: list[str], format: FormatName) -> str:
        """Return this node's text in `format`.

        Args:
            texts: The text of each child. In XML it is already escaped.
            format: `markdown` or `xml`.
        """
        raise NotImplementedError

    def markdown(self) -> str:
        """Return the node as Markdown, without rendering a tree.

        Raises:
            UsageError: A descendant is a component, media, `Tag` or `XML`.
        """
        return self.write([_render_standalone(child) for child in self.children], "markdown")


class InterpolatedText(Markup):
    """A t-string that has formatting nodes among its values, which the tree's format applies to."""

    __slots__ = ()

    def __init__(self, parts: Sequence[str | Formatted]) -> None:
        self.children = [Text(part) if isinstance(part, str) else part for part in parts]

    def write(self, texts: list[str], format: FormatName) -> str:
        return "".join(texts)


def _render_standalone(child: Node) -> str:
    if isinstance(child, Element | Provider | Media):
        raise UsageError(
            "Tag, XML, media and components need a tree. In a prompt or a tool's result, a "
            "formatting node can contain only text, data and other formatting nodes."
        )
    if isinstance(child, list | tuple):
        return "\n".join(filter(None, map(_render_standalone, child)))
    if child is None or type(child) is bool:
        return ""
    return child.text if type(child) is Text else to_text(child)
