"""Looks up, lists and validates a manifest's actions, for `Page` and for `Tabs`."""

from collections.abc import Sequence

from viewfinder import ToolError
from viewfinder.kit.page.protocol import PageAction
from viewfinder.kit.page.schemas import JsonObject, validate_arguments

DISCOVER_ACTIONS_DESCRIPTION = (
    "List the actions that the user's page offers now, with their parameters."
)
CALL_ACTION_DESCRIPTION = (
    "Run one action of the user's page. Find its name and parameters with discover_actions."
)
NO_PAGE_MESSAGE = "No page is connected. Ask the user to open the app."


def normalize_parameters(action: PageAction) -> JsonObject:
    """Return `action`'s schema as all providers accept it: with `properties`, and no `$schema`."""
    schema = {key: value for key, value in action.parameters.items() if key != "$schema"}
    return {"type": "object", "properties": {}, **schema}


def describe_actions(actions: Sequence[PageAction]) -> list[JsonObject]:
    """Return the listing of `actions` that `discover_actions` gives a model."""
    return [
        {
            "name": action.name,
            "description": action.description,
            "params": normalize_parameters(action),
        }
        for action in actions
    ]


def get_action(actions: Sequence[PageAction], name: str) -> PageAction:
    """Return the action called `name`, or raise a `ToolError` that lists `actions`."""
    for action in actions:
        if action.name == name:
            return action
    names = ", ".join(action.name for action in actions) or "none"
    raise ToolError(f"The page has no action named {name!r}. Its actions are: {names}.")


def validate_action_arguments(action: PageAction, arguments: JsonObject) -> JsonObject:
    """Return `arguments` if they match `action`'s schema, or raise `ToolError`."""
    return validate_arguments(action.parameters, arguments, lenient=action.lenient)
