"""Dynamic instructions: functions that give an agent's system text on each render."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from typing import Any

from viewfinder.records.errors import UsageError
from viewfinder.tools.callables import await_if_needed
from viewfinder.tools.tool import Tool
from viewfinder.tree.component import Component, Element, Node
from viewfinder.tree.scope import get_render_context

_INFO_ANNOTATION = re.compile(r"[\w.]*\b(ConversationInfo|Any|object)( \| None)?")


def build_instructions(value: Node) -> Node:
    """Return `value` with an element in place of each function or uncalled component in it.

    Raises:
        UsageError: `value` contains a tool, or a function whose arguments cannot be supplied.
    """
    if isinstance(value, list | tuple | Iterator):
        return [build_instructions(item) for item in value]
    if isinstance(value, Tool):
        raise UsageError(f"instructions= takes text. Pass the tool {value.spec.name!r} in tools=.")
    if isinstance(value, Component):
        if _get_required_parameters(value.function):
            raise UsageError(f"{value!r} has required props. Call it with them in instructions=.")
        return value()
    if callable(value) and not isinstance(value, type):
        return create_text_element(value, build_instructions)
    return value


def create_text_element(function: Callable[..., Any], to_node: Callable[[Any], Node]) -> Element:
    """Return an element that calls the sync or async `function`, and renders `to_node(result)`.

    Raises:
        UsageError: `function` requires an argument other than the conversation's info.
    """
    name = getattr(function, "__name__", "instructions")
    parameters = _get_required_parameters(function)
    if not is_text_function(function):
        raise UsageError(
            f"{name}() is called for its text, with no argument or one ConversationInfo, but it "
            f"requires ({', '.join(map(str, parameters))}). Call use_deps() in it to read the "
            "deps. If it is a tool, pass it in tools=."
        )

    async def render_text() -> Node:
        arguments = [get_render_context(name).info] if parameters else []
        return to_node(await await_if_needed(function(*arguments)))

    render_text.__name__ = name  # The name is part of the logged component path.
    return Element(render_text, (), {})


def is_text_function(function: Callable[..., Any]) -> bool:
    """Return whether `function` can be called with no argument, or with a `ConversationInfo`."""
    parameters = _get_required_parameters(function)
    return len(parameters) <= 1 and all(map(_accepts_info, parameters))


def _get_required_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:  # Some built-in functions have no signature.
        return []
    return [
        parameter
        for parameter in signature.parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _accepts_info(parameter: inspect.Parameter) -> bool:
    if parameter.kind is parameter.KEYWORD_ONLY:
        return False
    is_annotated = parameter.annotation is not parameter.empty
    return not is_annotated or bool(_INFO_ANNOTATION.fullmatch(str(parameter.annotation)))
