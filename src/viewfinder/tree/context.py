"""Values that a component provides to its descendants, such as the text format."""

from collections.abc import Sequence
from typing import Any, Literal

from viewfinder.records.text import Opaque
from viewfinder.tree.component import Node

type FormatName = Literal["markdown", "xml"]


class Context[T]:
    """A value that a component provides, and that its descendants read with `use_context`.

    Args:
        name: The name that error messages use.
        *default: The value where no ancestor provides one. Without it, that is an error.
    """

    def __init__(self, name: str, *default: T) -> None:
        self.name = name
        self.default = default

    def provide(self, value: T, *children: Node) -> Provider:
        """Return a node that renders `children` with this context set to `value`."""
        return Provider(self, value, children)


class Provider(Opaque):
    """The node that `Context.provide` returns."""

    __slots__ = ("children", "context", "value")

    def __init__(self, context: Context[Any], value: Any, children: Sequence[Node]) -> None:
        self.context = context
        self.value = value
        self.children = children


FORMAT: Context[FormatName] = Context("format", "markdown")


def Markdown(*children: Node) -> Provider:
    """Format `children` as Markdown, which is the default."""
    return FORMAT.provide("markdown", *children)


def XML(*children: Node) -> Provider:
    """Format `children` as XML, with their text escaped."""
    return FORMAT.provide("xml", *children)
