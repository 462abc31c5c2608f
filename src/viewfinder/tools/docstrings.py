"""Tool and parameter descriptions from a docstring."""

import inspect
from typing import NamedTuple

lazy import docstring_parser


class Docstring(NamedTuple):
    """The parts of a docstring that the model receives."""

    description: str
    parameter_descriptions: dict[str, str]


def parse_docstring(docstring: str | None) -> Docstring:
    """Split `docstring`. If it documents no parameter, all of it is the description."""
    text = inspect.cleandoc(docstring or "")
    if "\n" not in text:
        return Docstring(text, {})
    parsed = docstring_parser.parse(text)
    if not parsed.params:
        return Docstring(text, {})
    description = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        description += f"\n\nReturns: {parsed.returns.description}"
    parameter_descriptions = {
        parameter.arg_name: parameter.description
        for parameter in parsed.params
        if parameter.description
    }
    return Docstring(description, parameter_descriptions)
