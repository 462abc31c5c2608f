"""Text normalization, dedenting and t-string rendering."""

import functools
import inspect
import itertools
import re
from collections.abc import Iterator
from string.templatelib import Interpolation, Template, convert
from typing import ClassVar

type TextLike = str | Template

_LEADING_NEWLINES = re.compile(r"\n+([ \t]*)")
_CLOSING_INDENT = re.compile(r"\n([ \t]+)\Z")
_LINE_INDENT = re.compile(r"\n([ \t]+)\S")
_UNINDENTED_LINE = re.compile(r"\n\S")
_MAX_CLOSING_INDENT = 200
_MIN_SOURCE_INDENT = 4
_NESTED_SOURCE_INDENT = 8
_PRIVATE_USE_START = 0xE000


class Formatted:
    """The interface of a formatting node, for the layers below the tree."""

    __slots__ = ()

    def markdown(self) -> str:
        """Return the node as Markdown, without rendering a tree."""
        raise NotImplementedError

    def __str__(self) -> str:
        return self.markdown()

    def __format__(self, format_spec: str) -> str:
        return format(self.markdown(), format_spec)


class NonText:
    """The base of objects that a t-string rejects, since `str()` would not give their content."""

    __slots__ = ()

    _interpolation_fix: ClassVar[str] = "Put it beside the t-string or f-string, not inside it."


class Opaque(NonText):
    """The base of objects that `str()`, `%s` and f-strings reject too. `repr()` still works."""

    __slots__ = ()

    def __str__(self) -> str:
        raise TypeError(
            f"A {type(self).__name__} cannot be converted to text. {self._interpolation_fix}"
        )

    def __format__(self, format_spec: str) -> str:
        return str(self)


class ValueHolder(Opaque):
    """The base of states, signals and refs, whose content is their `value`."""

    __slots__ = ()

    _interpolation_fix = "Interpolate its .value."


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which neither JSON nor any provider accepts, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def render_text(text: TextLike) -> str:
    """Return a string unchanged, or the text of a t-string.

    The literal parts of a t-string are dedented. Its values are formatted as in an f-string and
    inserted verbatim. A nested t-string gives its text, and a formatting node its Markdown.

    Raises:
        TypeError: A value is a state, a signal, a function, media or a node without text.
    """
    if not isinstance(text, Template):
        return text
    return "".join([_to_plain_text(part) for part in iter_template_parts(text)])


def iter_template_parts(template: Template) -> Iterator[str | Formatted]:
    """Yield the parts of `render_text(template)`, but leave formatting nodes unrendered."""
    literals = _dedent_literals(template.strings)
    for literal, interpolation in zip(literals, template.interpolations, strict=False):
        yield literal
        yield from _iter_value_parts(interpolation)
    yield literals[-1]


def _iter_value_parts(interpolation: Interpolation[object]) -> Iterator[str | Formatted]:
    value = interpolation.value
    if not (interpolation.conversion or interpolation.format_spec):
        if isinstance(value, Template):
            yield from iter_template_parts(value)
            return
        if isinstance(value, Formatted):
            yield value
            return
    if isinstance(value, Template | Formatted):
        value = _to_plain_text(value)
    elif isinstance(value, NonText) and interpolation.conversion not in ("r", "a"):
        raise TypeError(
            f"A t-string cannot interpolate {{{interpolation.expression}}}, of type "
            f"{type(value).__name__}. {value._interpolation_fix}"
        )
    elif inspect.isroutine(value) and interpolation.conversion not in ("r", "a"):
        raise TypeError(
            f"A t-string cannot interpolate the function {{{interpolation.expression}}}. Call it."
        )
    yield format(convert(value, interpolation.conversion), interpolation.format_spec)


def _to_plain_text(value: TextLike | Formatted) -> str:
    return value.markdown() if isinstance(value, Formatted) else render_text(value)


@functools.lru_cache(1024)
def _dedent_literals(literals: tuple[str, ...]) -> tuple[str, ...]:
    """Dedent a t-string's literal parts as one text, with one character for each value."""
    literal_text = "".join(literals)
    candidates = map(chr, itertools.count(_PRIVATE_USE_START))
    placeholder = next(character for character in candidates if character not in literal_text)
    text = placeholder.join(literals)
    margin = _find_margin(text, assume_literal=True)
    if margin is None:
        return literals
    return tuple(_remove_margin(text, margin).split(placeholder))


def dedent_text(text: str, *, assume_literal: bool) -> str:
    """Remove the source indentation of a triple-quoted string. Other text is unchanged.

    Args:
        text: A string that counts as triple-quoted if it starts with a newline or ends with an
            indented blank line.
        assume_literal: Also dedent if the lines after the first look like the continuation of a
            literal whose quotes are on its first and last lines. Data can have that shape too.
    """
    margin = _find_margin(text, assume_literal=assume_literal)
    return text if margin is None else _remove_margin(text, margin)


def _find_margin(text: str, *, assume_literal: bool) -> str | None:
    """Return the source indentation of `text`, or None if it is not a triple-quoted string."""
    closing = _CLOSING_INDENT.search(text, max(0, len(text) - _MAX_CLOSING_INDENT))
    if opening := _LEADING_NEWLINES.match(text):
        # A line that is indented less than both the first line and the closing quotes is part of
        # a value that an f-string inserted.
        min_width = min(len(opening[1]), len(closing[1])) if closing else 0
        return _find_min_indent(text, min_width) if opening[1] else ""
    if closing:
        return min(_find_min_indent(text) or closing[1], closing[1], key=len)
    return _find_continuation_margin(text) if assume_literal else None


def _find_continuation_margin(text: str) -> str | None:
    """Return the margin of the lines after the first, or None if it may be deliberate."""
    # After a final newline the closing quotes are in column 0, so any indentation is content.
    if text.endswith("\n") or _UNINDENTED_LINE.search(text):
        return None
    margin = _find_min_indent(text)
    if len(margin) >= _NESTED_SOURCE_INDENT:
        return margin
    # One level of indentation is also that of a list, or of code, below its first line.
    return margin if len(margin) >= _MIN_SOURCE_INDENT and _is_prose(text) else None


def _is_prose(text: str) -> bool:
    """Return whether `text` consists of sentences, and has no line that introduces a block."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    has_block = any(line.endswith(":") or not line[0].isalpha() for line in lines)
    return not has_block and lines[-1].endswith((".", "!", "?"))


def _find_min_indent(text: str, min_width: int = 0) -> str:
    """Return the shortest indent of at least `min_width`. Unindented lines are ignored."""
    indents = [indent for indent in _LINE_INDENT.findall(text) if len(indent) >= min_width]
    return min(indents, key=len, default="")


def _remove_margin(text: str, margin: str) -> str:
    # The first line is indented too if a backslash follows the opening quotes.
    return text.removeprefix(margin).replace("\n" + margin, "\n").lstrip("\n").rstrip()
