"""The structural nodes: system text, sections, ephemerals, messages and the model."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, get_args

from viewfinder.records.calls import Settings, check_settings
from viewfinder.records.content import Message, ToolCall
from viewfinder.records.errors import UsageError
from viewfinder.records.text import Opaque, TextLike
from viewfinder.tools.results import to_text
from viewfinder.tree.component import Node

type Audience = Literal["model", "user", "all"]
type Position = Literal["after_system", "start", "before_user", "end"]

_AUDIENCES: tuple[Audience, ...] = get_args(Audience.__value__)
POSITIONS: tuple[Position, ...] = get_args(Position.__value__)


def check_choice[T](value: T, choices: Sequence[T], subject: str) -> T:
    """Return `value` if it is in `choices`. Otherwise raise a `UsageError` about `subject`."""
    if value not in choices:
        listed_choices = ", ".join(map(str, choices))
        raise UsageError(f"{subject} cannot be {value!r}. Use one of: {listed_choices}.")
    return value


class Container(Opaque):
    """The base of nodes whose children are their content."""

    __slots__ = ("children",)

    children: Sequence[Node]


class System(Container):
    """System text. It is always sent exactly, so a change invalidates the whole prompt cache."""

    __slots__ = ()

    def __init__(self, *children: Node) -> None:
        self.children = children


class Section(Container):
    """Named context that can change between ticks without invalidating the prompt cache.

    A new version is appended near the end of the request, and older ones are removed later.

    Args:
        *children: The content.
        id: Identifies the section across ticks. Sections with the same id are joined.
        title: A title that is shown with the content.
        audience: `"user"` shows the section only to clients, and `"all"` to them and the model.
        exact: Never send an older version, at the cost of the prompt cache.
    """

    __slots__ = ("audience", "exact", "id", "title")

    def __init__(
        self,
        *children: Node,
        id: TextLike,
        title: TextLike | None = None,
        audience: Audience = "model",
        exact: bool = False,
    ) -> None:
        if audience != "model":
            check_choice(audience, _AUDIENCES, "A section's audience")
        self.children = children
        self.id = id if type(id) is str and id.isascii() else to_text(id)
        self.title = to_text(title) if title else None
        self.audience = audience
        self.exact = exact


class Ephemeral(Container):
    """Context for the current run only. It never enters the history.

    Args:
        *children: The content.
        id: Identifies the ephemeral across ticks. The default is the component's name.
        title: A title that is shown with the content.
        position: Its position in the request.
        order: The sort key among ephemerals that have the same position.
    """

    __slots__ = ("id", "order", "position", "title")

    def __init__(
        self,
        *children: Node,
        id: TextLike | None = None,
        title: TextLike | None = None,
        position: Position = "end",
        order: int = 0,
    ) -> None:
        self.children = children
        self.id = None if id is None else to_text(id)
        self.title = to_text(title) if title else None
        self.position = check_choice(position, POSITIONS, "An ephemeral's position")
        self.order = order


def Grounding(
    *children: Node,
    id: TextLike | None = None,
    title: TextLike | None = None,
    position: Position = "start",
    order: int = 0,
) -> Ephemeral:
    """Facts about the current environment: an `Ephemeral` whose default position is `start`."""
    return Ephemeral(*children, id=id, title=title, position=position, order=order)


class MessageNode(Container):
    """A message whose content is not rendered yet."""

    __slots__ = ("calls", "message")

    def __init__(
        self, message: Message, children: Sequence[Node], calls: Sequence[ToolCall] = ()
    ) -> None:
        self.message = message
        self.children = children
        self.calls = calls


def User(*children: Node) -> MessageNode:
    """A user message whose content is `children`, such as the input of an example."""
    return MessageNode(Message("user"), children)


def Assistant(*children: Node, calls: Sequence[ToolCall] = ()) -> MessageNode:
    """An assistant message whose content is `children`, followed by the tool calls `calls`."""
    return MessageNode(Message("assistant"), children, calls)


def ToolResult(
    *children: Node, call_id: str, name: str | None = None, error: bool = False
) -> MessageNode:
    """The result of the call `call_id` to the tool `name`. `error` marks it as a failure."""
    return MessageNode(Message("tool", call_id=call_id, name=name, is_error=error), children)


class Model:
    """Overrides the agent's `model` and call `settings` for this tick. The last one applies."""

    __slots__ = ("model", "settings")

    def __init__(self, model: Any = None, **settings: Unpack[Settings]) -> None:
        check_settings(settings)
        self.model = model
        self.settings = settings


class Last(Opaque):
    """Renders `children` after the rest of the tree, but keeps their position in the output.

    With `use_collection`, this lets one component list what the others have declared.
    """

    __slots__ = ("children",)

    def __init__(self, *children: Node) -> None:
        self.children = children
