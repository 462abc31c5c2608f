"""One pass over the tree: call every component, and build a frame from what they return."""

import asyncio
from collections.abc import Iterator, Sequence
from operator import countOf
from string.templatelib import Template
from types import CoroutineType, FunctionType
from typing import Any

from msgspec import Struct

from viewfinder.records.content import Media, Message, Text
from viewfinder.records.errors import RenderError, UsageError
from viewfinder.records.text import ValueHolder, iter_template_parts, replace_surrogates
from viewfinder.tools.callables import is_async
from viewfinder.tools.results import to_text
from viewfinder.tools.tool import Tool, create_tool
from viewfinder.tree.component import Component, Element, Node
from viewfinder.tree.context import FORMAT, Provider
from viewfinder.tree.errors import raise_render_error
from viewfinder.tree.event_nodes import NewEvent
from viewfinder.tree.frame import Frame
from viewfinder.tree.frame_builder import ExpandedNode, Item, build_frame
from viewfinder.tree.instructions import is_text_function
from viewfinder.tree.markup import InterpolatedText, Markup
from viewfinder.tree.mounts import build_mounts
from viewfinder.tree.nodes import Container, Last, Model
from viewfinder.tree.scope import ContextValues, RenderPass, Scope, current_scope
from viewfinder.tree.siblings import SiblingGroups, SiblingMatcher
from viewfinder.tree.state_keys import build_key_prefix

_MAX_DEPTH = 100
_MAX_QUOTED_PATH_LENGTH = 120
_LEAF_TYPES = frozenset({str, Text, Media, Message, NewEvent, Model, Tool})
_BULK_TYPES = (Message, Tool, FunctionType)


class _PendingComponent(Struct):
    """A component that is not called yet, and the list for its output."""

    scope: Scope
    output: list[Item]


class _LastChildren(Struct):
    """The children of a `Last` node, and the list for their output."""

    children: Node
    scope: Scope
    context_values: ContextValues
    output: list[Item]
    is_content: bool


async def render_tree(
    root: Element, render_pass: RenderPass, previous_siblings: SiblingGroups
) -> Frame:
    """Render `root` once. Its hooks read from and register with `render_pass`."""
    expander = _TreeExpander(render_pass, previous_siblings)
    token = current_scope.set(None)
    try:
        items = await expander.expand_root(root)
    finally:
        render_pass.mark_finished()
        current_scope.reset(token)
    frame = build_frame(items, render_pass.timeline)
    frame.mounts += build_mounts(render_pass.scopes, frame)
    return frame


class _TreeExpander:
    """Calls the components of a tree.

    Sync components are called depth first, once all their siblings are known. A component or a
    `Last` node reserves an empty list in the output, which is filled later, so the output is always
    in tree order.
    """

    __slots__ = ("_async_components", "_found", "_last_children", "_matcher", "_render_pass")

    def __init__(self, render_pass: RenderPass, previous_siblings: SiblingGroups) -> None:
        self._render_pass = render_pass
        self._matcher = SiblingMatcher(previous_siblings) if previous_siblings else None
        self._found: list[_PendingComponent | _LastChildren] = []
        """Those in the node that is being expanded."""
        self._async_components: list[_PendingComponent] = []
        """Those that the current synchronous expansion has found."""
        self._last_children: list[_LastChildren] = []

    async def expand_root(self, root: Element) -> list[Item]:
        items: list[Item] = []
        scope = Scope(self._render_pass, root, path="", key_prefix="", context_values={}, depth=0)
        self._expand_subtree(root, scope, {}, items)
        while self._async_components or self._last_children:
            await self._run_async_components()
            deferred = self._last_children
            self._last_children = []
            for last in deferred:
                self._expand_last_children(last)
        return items

    def _expand_last_children(self, last: _LastChildren) -> None:
        current_scope.set(last.scope)
        try:
            self._expand_subtree(
                last.children, last.scope, last.context_values, last.output, last.is_content
            )
        except Exception as error:
            raise_render_error(error, last.scope.path)

    def _expand_subtree(
        self,
        node: Node,
        scope: Scope,
        context_values: ContextValues,
        output: list[Item],
        is_content: bool = False,
    ) -> None:
        """Expand `node`, which the component of `scope` returned, and mount the elements in it."""
        self._found = []
        self._expand_node(node, scope, context_values, output, is_content)
        found = self._found
        if found and self._matcher:
            children = [item.scope for item in found if isinstance(item, _PendingComponent)]
            self._matcher.assign_instance_ids(children)
        for item in found:
            if isinstance(item, _PendingComponent):
                self._mount_component(item)
            else:
                self._last_children.append(item)

    def _expand_node(
        self,
        node: Node,
        scope: Scope,
        context_values: ContextValues,
        output: list[Item],
        is_content: bool = False,
    ) -> None:
        """Append `node` to `output`. `is_content` is whether a node that takes text contains it."""
        node_type = type(node)
        if node_type in _LEAF_TYPES:
            output.append(ExpandedNode(node, scope.path, context_values.get(FORMAT, "markdown")))
        elif node_type is list or node_type is tuple:
            # A long history or a large set of tools is one item, which saves a call for each.
            is_bulk = node and not is_content and type(node[0]) in _BULK_TYPES
            if is_bulk and _has_one_item_type(node):
                items = map(create_tool, node) if type(node[0]) is FunctionType else node
                output.append(ExpandedNode(tuple(items), scope.path))
            else:
                for child in node:
                    self._expand_node(child, scope, context_values, output, is_content)
        elif node_type is Element:
            child_scope = _create_child_scope(scope, node, context_values)
            self._found.append(_PendingComponent(child_scope, _reserve_output(output)))
        elif node_type is FunctionType and not is_content:
            output.append(ExpandedNode(create_tool(node), scope.path))
        elif isinstance(node, Container):
            children: list[Item] = []
            format = context_values.get(FORMAT, "markdown")
            output.append(ExpandedNode(node, scope.path, format, children))
            if isinstance(node, Markup):  # It receives a separate text for each child.
                for child in node.children:
                    child_output = _reserve_output(children)
                    self._expand_node(child, scope, context_values, child_output, is_content=True)
            else:
                for child in node.children:
                    self._expand_node(child, scope, context_values, children, is_content=True)
        elif node_type is Provider:
            provided_values = {**context_values, node.context: node.value}
            self._expand_node(node.children, scope, provided_values, output, is_content)
        elif node_type is Last:
            last = _LastChildren(
                node.children, scope, context_values, _reserve_output(output), is_content
            )
            self._found.append(last)
        elif isinstance(node, Tool):
            output.append(ExpandedNode(node, scope.path))
        elif node is not None and node_type is not bool:
            converted = _to_node(node, is_content=is_content)
            self._expand_node(converted, scope, context_values, output, is_content)

    def _mount_component(self, component: _PendingComponent) -> None:
        scope = component.scope
        element = scope.element
        self._render_pass.scopes.append(scope)
        if is_async(element.function):
            self._async_components.append(component)
            return
        try:
            current_scope.set(scope)
            node = element.function(*element.args, **element.kwargs)
            self._expand_subtree(node, scope, scope.context_values, component.output)
        except Exception as error:
            raise_render_error(error, scope.path)

    async def _run_async_components(self) -> None:
        """Run the async components just found concurrently. A failure cancels the others."""
        components = self._async_components
        self._async_components = []
        if len(components) == 1:
            await self._run_async_component(components[0])
        elif components:
            try:
                async with asyncio.TaskGroup() as group:
                    for component in components:
                        group.create_task(self._run_async_component(component))
            except ExceptionGroup as errors:
                first_error = errors.exceptions[0]
                raise first_error from first_error.__cause__

    async def _run_async_component(self, component: _PendingComponent) -> None:
        scope = component.scope
        element = scope.element
        try:
            current_scope.set(scope)
            node = await element.function(*element.args, **element.kwargs)
            self._expand_subtree(node, scope, scope.context_values, component.output)
        except Exception as error:
            self._async_components.clear()  # Otherwise a sibling would run this subtree's.
            raise_render_error(error, scope.path)
        await self._run_async_components()


def _has_one_item_type(items: Sequence[Node]) -> bool:
    return countOf(map(type, items), type(items[0])) == len(items)


def _reserve_output(output: list[Item]) -> list[Item]:
    """Append an empty list to `output`, and return it."""
    reserved: list[Item] = []
    output.append(reserved)
    return reserved


def _create_child_scope(parent: Scope, element: Element, context_values: ContextValues) -> Scope:
    """Return the scope of `element`, with a path that is unique among its siblings."""
    name = element.function.__name__
    key_prefix = parent.key_prefix
    if element.key is not None:
        key = replace_surrogates(str(element.key))
        if parent.count_occurrence(("key", name, key)) > 1:
            raise RenderError(
                f"Two {name} elements have the key {key!r}. Give each a different key.", parent.path
            )
        name = f"{name}[{key}]"
        key_prefix += build_key_prefix([key])
    else:
        occurrence = parent.count_occurrence(name)
        if occurrence > 1:
            name = f"{name}#{occurrence}"
    path = f"{parent.path} > {name}" if parent.path else name
    if parent.depth >= _MAX_DEPTH:
        raise RenderError(
            f"Components nest more than {_MAX_DEPTH} deep. Give the recursion a base case.",
            f"{path[:_MAX_QUOTED_PATH_LENGTH]} … {name}",
        )
    depth = parent.depth + 1
    instance_id = f"{parent.instance_id} > {name}"
    return Scope(
        parent.render_pass,
        element,
        path,
        key_prefix,
        context_values,
        depth,
        parent.instance_id,
        instance_id,
    )


def _to_node(value: Any, *, is_content: bool) -> Node:
    """Convert a t-string, an iterator, a function or data to a node."""
    if isinstance(value, Template):
        parts = list(iter_template_parts(value))
        texts = [part for part in parts if isinstance(part, str)]
        return Text("".join(texts)) if len(texts) == len(parts) else InterpolatedText(parts)
    if isinstance(value, Component) or (isinstance(value, type) and issubclass(value, Container)):
        name = getattr(value, "__name__", "")
        raise UsageError(f"{name} was rendered without being called. Write {name}().")
    if isinstance(value, CoroutineType):
        value.close()
        raise UsageError(f"{value.__name__}() was not awaited. Await it in an async component.")
    if isinstance(value, ValueHolder):
        name = type(value).__name__.lower()
        raise UsageError(f"A {name} was rendered instead of its value. Write {name}.value.")
    if isinstance(value, Iterator):
        return list(value)
    if callable(value) and is_content and is_text_function(value):
        name = getattr(value, "__name__", type(value).__name__)
        raise UsageError(
            f"The function {name} is inside a node that takes text. Call it for its text. To offer "
            "it as a tool, put it beside the node or decorate it with @tool."
        )
    if callable(value):
        return create_tool(value)
    if isinstance(value, set | frozenset):  # Their iteration order differs between processes.
        return sorted(map(to_text, value))
    return Text(to_text(value))
