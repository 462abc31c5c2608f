"""The element that an agent renders: its instructions, its tools and its root component."""

from collections.abc import Awaitable, Callable, Sequence
from string.templatelib import Template
from typing import Any, Self

from viewfinder.prompt.timeline import Timeline
from viewfinder.records.content import Message
from viewfinder.records.errors import UsageError
from viewfinder.records.text import TextLike, render_text
from viewfinder.tools.tool import Tool, create_tool
from viewfinder.tree.component import Component, Element, Node
from viewfinder.tree.frame import Frame, copy_static_frame
from viewfinder.tree.instructions import build_instructions, create_text_element
from viewfinder.tree.nodes import System

type Role = TextLike | Callable[..., TextLike | Awaitable[TextLike | None] | None]
"""What an agent is, or a function that returns it on each render."""


class AgentTree:
    """An agent's top-level element.

    A tree of only text and tools runs none of the application's code, so its frame is rendered once
    and then reused with each conversation's messages.
    """

    def __init__(
        self,
        leading_nodes: Sequence[Node],
        root: Element | None,
        *,
        is_static: bool = False,
    ) -> None:
        self._leading_nodes = tuple(leading_nodes)
        self._root = root
        self._is_static = is_static
        self._static_frame: Frame | None = None
        if root and not leading_nodes:
            self.element = root
        else:
            self.element = _wrap_nodes([*leading_nodes, root or Timeline()])

    @classmethod
    def from_options(
        cls, root: Element | None, role: Role | None, instructions: Node, tools: Sequence[Any]
    ) -> Self:
        """Build the tree from the arguments of `Agent`."""
        leading_nodes: list[Node] = []
        if role or instructions:
            leading_nodes.append(System(_build_role_node(role), build_instructions(instructions)))
        tool_nodes = _build_tool_nodes(tools)
        if tools:
            leading_nodes.append(tool_nodes)
        is_static = (
            root is None
            and not callable(role)
            and isinstance(instructions, str | None)
            and all(isinstance(node, Tool) for node in tool_nodes)
        )
        return cls(leading_nodes, root, is_static=is_static)

    @property
    def is_default(self) -> bool:
        """Whether the agent was given no root component."""
        return self._root is None

    def add_nodes(self, nodes: Sequence[Node]) -> AgentTree:
        """Return a tree that also renders `nodes`, just before the root."""
        return AgentTree([*self._leading_nodes, *nodes], self._root)

    def get_cached_frame(self, messages: Sequence[Message]) -> Frame | None:
        """Return a copy of the cached frame with `messages`, or None if none is cached."""
        return copy_static_frame(self._static_frame, messages) if self._static_frame else None

    def cache_frame(self, frame: Frame) -> None:
        """Keep `frame` for later renders, if the tree is static."""
        if self._is_static:
            self._static_frame = copy_static_frame(frame, ())


def _wrap_nodes(nodes: list[Node]) -> Element:
    def Agent() -> Node:  # The name is part of each logged component path.
        return nodes

    return Element(Agent, (), {})


def _build_role_node(role: Role | None) -> Node:
    if not role:
        return None
    if isinstance(role, str | Template):
        return f"You are {render_text(role).rstrip('.')}."
    if not callable(role) or isinstance(role, Tool | Component):
        raise UsageError(
            f"role= takes text or a function that returns text, not {type(role).__name__}. Pass "
            "components in instructions=, and tools in tools=."
        )
    return create_text_element(role, _build_role_node)


def _build_tool_nodes(tools: Sequence[Any]) -> list[Node]:
    """Build each function's schema now, so that an error is raised where the agent is created."""
    nodes: list[Node] = []
    for item in tools:
        if isinstance(item, list | tuple):
            nodes += _build_tool_nodes(item)
        elif isinstance(item, Component):
            nodes.append(item())
        elif isinstance(item, Tool | Element):
            nodes.append(item)
        else:
            nodes.append(create_tool(item))
    return nodes
