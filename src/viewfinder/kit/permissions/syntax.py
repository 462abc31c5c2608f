"""Parses the text of a rule, and refuses one that could not match what it appears to name."""

import difflib
import re
import shlex

from viewfinder import UsageError
from viewfinder.kit.coding import find_glob_error
from viewfinder.kit.permissions.commands import is_simple_command
from viewfinder.kit.permissions.hosts import is_host_pattern

_ACCESS_KINDS = ("read", "write", "shell", "network")
_TOOL_NAME_PATTERN = re.compile(r"[A-Za-z0-9_*-]+")
_FOREIGN_RULE_PATTERN = re.compile(r"(\w+)\s*[:(=]\s*(?:domain:)?(.+?)(?::\*| \*)?\)?")
"""Matches the rules of other tools, such as `Bash(rm:*)`, and those with a misspelt kind."""
_KINDS_BY_PREFIX = frozendict(
    {kind: kind for kind in _ACCESS_KINDS},
    bash="shell",
    command="shell",
    exec="shell",
    edit="write",
    file="read",
    path="read",
    host="network",
    webfetch="network",
)
_COMMAND_ADVICE = (
    "Give the first words of one command, with no wildcard, as in 'shell:git status'. Give each "
    "command its own rule. A tool's name alone covers all its calls."
)
_INVALID_PROGRAM_PATTERN = re.compile(r"^\s*$|^[!^]|[,:;&|<>(){}?[\]]|^[^/.~].*\s")
_INVALID_ARGUMENT_PATTERN = re.compile(r"#.*|\.{3}|\.\+|[^-].*[,:]|,")
_TYPOGRAPHIC_PATTERN = re.compile(r"[\u2010-\u2015\u2018-\u201f\u2026\u2212\uff0a\uff0c]")


def parse_rule(text: str, *, is_restrictive: bool) -> tuple[str, str]:
    """Return the kind of the rule `text`, which is `tool` for a tool name, and its pattern.

    Raises:
        UsageError: `text` is malformed, or could never match.
    """
    if not isinstance(text, str):
        raise UsageError(f"A rule is a string, as in 'read:*.pem', not {text!r}.")
    if _TOOL_NAME_PATTERN.fullmatch(text):
        return "tool", text
    kind, _, pattern = text.partition(":")
    pattern = pattern.strip()
    if kind not in _ACCESS_KINDS or not pattern:
        message = (
            f"{text!r} is not a rule. Write a tool's name, or one of read:GLOB, write:GLOB, "
            "shell:WORDS and network:HOST."
        )
        if suggestion := _suggest_rule(text.strip()):
            message += f" Did you mean {suggestion!r}?"
        raise UsageError(message)
    match kind:
        case "shell":
            error = _find_command_error(pattern, is_restrictive=is_restrictive)
        case "network" if is_host_pattern(pattern):
            error = None
        case "network":
            error = "Give one host alone, as in 'network:example.com' or 'network:*.example.com'."
        case _:
            error = find_glob_error(pattern)
    if error:
        raise UsageError(f"The rule {text!r} could never match what it names. {error}")
    return kind, pattern


def _find_command_error(pattern: str, *, is_restrictive: bool) -> str | None:
    if not pattern.replace("\t", " ").isprintable() or _TYPOGRAPHIC_PATTERN.search(pattern):
        return "Use ASCII spaces, hyphens and quotes, as in 'shell:rm -rf'."
    if "*" in pattern or not is_simple_command(pattern):
        return _COMMAND_ADVICE
    program, *arguments = shlex.split(pattern)
    if _INVALID_PROGRAM_PATTERN.search(program):
        return f"{program!r} is not the name of a program. {_COMMAND_ADVICE}"
    is_list = is_restrictive and ("," in pattern or not {"and", "or"}.isdisjoint(arguments))
    if is_list or any(map(_INVALID_ARGUMENT_PATTERN.fullmatch, arguments)):
        return _COMMAND_ADVICE
    return None


def _suggest_rule(text: str) -> str | None:
    """Return the rule that the malformed `text` most likely stands for."""
    if _TOOL_NAME_PATTERN.fullmatch(text):
        return text
    if match := _FOREIGN_RULE_PATTERN.fullmatch(text):
        prefixes = difflib.get_close_matches(match[1].lower(), _KINDS_BY_PREFIX, n=1)
        return f"{_KINDS_BY_PREFIX[prefixes[0]]}:{match[2]}" if prefixes else None
    if re.fullmatch(r"[\w-]+( [\w./-]+)+", text):
        return f"shell:{text}"
    if re.fullmatch(r"[*.~/]\S*|[\w-]+/\S*", text):
        return f"read:{text}"
    return None
