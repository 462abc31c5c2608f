"""Slash commands: the built-in ones, and the agent's tools whose audience is the user."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from viewfinder import Conversation, ToolSpec, UsageError, to_json
from viewfinder.tui.text import format_value, truncate_line
from viewfinder.tui.types import AnyConversation

COMMON_COMMANDS = frozendict(
    help="List the commands",
    retry="Go on after a failure, a stop or an abort",
    compact="Summarise the history now",
    quit="Leave",
)
"""The description of each built-in command that both the app and the line mode have."""

_COMMAND_PATTERN = re.compile(r"/(?P<name>[\w-]+)(?:\s+(?P<argument_text>.*))?", re.DOTALL)


class SlashCommand(NamedTuple):
    """An input line of the form `/name argument_text`."""

    name: str
    argument_text: str


def parse_command(line: str) -> SlashCommand | None:
    """Parse `line`. Return None if it is not a command, as for a path such as /etc/hosts."""
    match = _COMMAND_PATTERN.fullmatch(line.strip())
    if match is None:
        return None
    return SlashCommand(name=match["name"], argument_text=match["argument_text"] or "")


def build_menu(tools: Iterable[ToolSpec], builtin_commands: Mapping[str, str]) -> dict[str, str]:
    """Map the usage of each command, such as `/stock ITEM COUNT`, to its description.

    A name in `builtin_commands` shadows the same name in `tools`.
    """
    menu = {}
    for tool in tools:
        if tool.name not in builtin_commands:
            placeholders = [name.upper() for name in _get_parameter_schemas(tool)]
            usage = " ".join([f"/{tool.name}", *placeholders])
            menu[usage] = truncate_line(tool.description)
    for name, description in builtin_commands.items():
        menu[f"/{name}"] = description
    return menu


async def execute_command(
    conversation: AnyConversation, command: SlashCommand, builtin_commands: Mapping[str, str]
) -> str:
    """Execute a command that starts no run: `/compact`, `/help` or a tool.

    Args:
        conversation: The conversation to act on.
        command: The parsed input line.
        builtin_commands: The descriptions, by name, that `/help` lists after the tools.

    Returns:
        The output to show.

    Raises:
        UsageError: The command is unknown or unavailable, or its arguments are invalid.
    """
    if command.name == "compact":
        return await _compact_history(conversation)
    tools = {tool.name: tool for tool in await conversation.commands()}
    if command.name == "help":
        return _format_menu(build_menu(tools.values(), builtin_commands))
    if command.name not in tools:
        raise UsageError(f"There is no command /{command.name}. Type /help for the list.")
    arguments = _parse_arguments(tools[command.name], command.argument_text)
    result = await conversation.dispatch(command.name, arguments)
    return "Done." if result is None else format_value(to_json(result))


async def _compact_history(conversation: AnyConversation) -> str:
    if not isinstance(conversation, Conversation):
        raise UsageError("/compact needs a local agent. A gateway compacts automatically.")
    return "Compacted." if await conversation.compact() else "There is nothing to compact."


def _format_menu(menu: Mapping[str, str]) -> str:
    usage_width = max(map(len, menu))
    return "\n".join(f"{usage:{usage_width}}  {description}" for usage, description in menu.items())


def _get_parameter_schemas(tool: ToolSpec) -> dict[str, Any]:
    return dict(tool.parameters.get("properties", {}))


def _parse_arguments(tool: ToolSpec, argument_text: str) -> dict[str, Any]:
    """Parse positional and `name=value` arguments. A single parameter takes the whole text."""
    schemas = _get_parameter_schemas(tool)
    if argument_text and len(schemas) == 1:
        tokens = [argument_text]
    else:
        try:
            tokens = shlex.split(argument_text)
        except ValueError as error:
            raise UsageError(f"Could not parse the arguments of /{tool.name}: {error}.") from None

    arguments: dict[str, Any] = {}
    for token in tokens:
        name, separator, value = token.partition("=")
        is_keyword_argument = bool(separator) and name in schemas
        if not is_keyword_argument:
            name = next((parameter for parameter in schemas if parameter not in arguments), "")
            value = token
        if not name:
            raise UsageError(
                f"Too many arguments for /{tool.name}, which takes {len(schemas)}. "
                "Quote a value that contains spaces."
            )
        arguments[name] = _parse_value(schemas[name], value)
    return arguments


def _parse_value(schema: dict[str, Any], text: str) -> Any:
    """Decode `text` as JSON, unless `schema` accepts a string or `text` is not valid JSON."""
    variants = schema.get("anyOf", [schema])
    if any(variant.get("type") == "string" for variant in variants):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text
