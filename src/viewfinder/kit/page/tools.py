"""Builds the tools through which a model calls a page's actions."""

import functools
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from viewfinder import Tool, ToolContext, ToolError, Wait
from viewfinder.kit.page.actions import (
    CALL_ACTION_DESCRIPTION,
    DISCOVER_ACTIONS_DESCRIPTION,
    NO_PAGE_MESSAGE,
    describe_actions,
    get_action,
    normalize_parameters,
    validate_action_arguments,
)
from viewfinder.kit.page.options import PageOptions
from viewfinder.kit.page.protocol import PageAction
from viewfinder.kit.page.schemas import JsonObject, validate_arguments

type CallOpener = Callable[[PageAction, JsonObject], Awaitable[Wait]]
"""Takes an action and its arguments, and returns the wait that the tab answers."""

_MAX_TOOL_NAME_LENGTH = 64
_NUMBER_SUFFIX_LENGTH = 4
_CALL_ACTION_PARAMETERS = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "params": {"type": "object"}},
    "required": ["name"],
}


def build_action_tools(
    actions: Sequence[PageAction], options: PageOptions, open_call: CallOpener
) -> list[Tool[..., Any]]:
    """Return one tool for each of `actions`."""
    return [
        _build_action_tool(name, action, options, open_call)
        for name, action in _assign_tool_names(actions).items()
    ]


def build_discovery_tools(
    actions: Sequence[PageAction] | None, options: PageOptions, open_call: CallOpener
) -> list[Tool[..., Any]]:
    """Return `discover_actions` and `call_action`. `actions` is None if there is no page."""

    def require_actions() -> Sequence[PageAction]:
        if actions is None:
            raise ToolError(NO_PAGE_MESSAGE)
        return actions

    async def discover_actions(arguments: JsonObject, context: ToolContext) -> list[JsonObject]:
        return describe_actions(require_actions())

    def validate_call(arguments: JsonObject) -> JsonObject:
        available_actions = require_actions()
        validate_arguments(_CALL_ACTION_PARAMETERS, arguments)
        action = get_action(available_actions, arguments["name"])
        validate_action_arguments(action, arguments.get("params", {}))
        return arguments

    def is_approval_required(arguments: JsonObject) -> bool:
        return options.is_approval_required(get_action(require_actions(), arguments["name"]))

    async def call_action(arguments: JsonObject, context: ToolContext) -> Wait:
        action = get_action(require_actions(), arguments["name"])
        return await open_call(action, arguments.get("params", {}))

    return [
        Tool.from_schema(
            {"type": "object", "properties": {}},
            discover_actions,
            name="discover_actions",
            description=DISCOVER_ACTIONS_DESCRIPTION,
            idempotent=True,
        ),
        Tool.from_schema(
            _CALL_ACTION_PARAMETERS,
            call_action,
            validate_call,
            name="call_action",
            description=CALL_ACTION_DESCRIPTION,
            requires_approval=is_approval_required,
            approval_scope=lambda arguments: arguments["name"],
            idempotent=True,
            intent="action",
        ),
    ]


def _build_action_tool(
    name: str, action: PageAction, options: PageOptions, open_call: CallOpener
) -> Tool[..., Any]:
    async def call_action(arguments: JsonObject, context: ToolContext) -> Wait:
        return await open_call(action, arguments)

    return Tool.from_schema(
        normalize_parameters(action),
        call_action,
        functools.partial(validate_action_arguments, action),
        name=name,
        description=action.description,
        requires_approval=options.is_approval_required(action),
        # A remembered approval must not apply to a server tool of the same name.
        approval_scope=lambda _: "page",
        # The tool only opens the wait. The claim makes the action run at most once.
        idempotent=True,
        gives_way=True,
        intent="action",
    )


def _assign_tool_names(actions: Sequence[PageAction]) -> dict[str, PageAction]:
    """Map a unique, valid tool name to each action. An action with a valid name keeps it."""
    actions_by_tool_name: dict[str, PageAction] = {}
    for action in sorted(actions, key=lambda action: _to_tool_name(action.name) != action.name):
        name = _to_tool_name(action.name)
        stem = name[: _MAX_TOOL_NAME_LENGTH - _NUMBER_SUFFIX_LENGTH]
        number = 1
        while name in actions_by_tool_name:
            number += 1
            name = f"{stem}_{number}"
        actions_by_tool_name[name] = action
    return actions_by_tool_name


def _to_tool_name(action_name: str) -> str:
    """Return `action_name` with the characters and length that every provider accepts."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", action_name)[:_MAX_TOOL_NAME_LENGTH]
