"""Knobs: state that the model can read and set."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any, NoReturn, TypedDict, Unpack, overload

import msgspec

from viewfinder import (
    Last,
    Node,
    Section,
    State,
    Text,
    TextLike,
    ToolError,
    UsageError,
    component,
    render_text,
    tool,
    use_collection,
    use_state,
)

_TYPE_DESCRIPTIONS: Mapping[type, str] = frozendict(
    {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
)
_LISTED_OPTIONS = ("options", "min", "max", "step", "max_length", "pattern")


class KnobOptions(TypedDict, total=False):
    """The keyword arguments of `knob` and `use_knob`."""

    description: TextLike
    group: str
    """The model can set all the knobs of a group at once."""
    options: Sequence[Any]
    min: float
    max: float
    step: float
    """A hint, which is not enforced."""
    max_length: int
    pattern: str
    """A regular expression that must match somewhere in the value."""
    validate: Callable[[Any], object]
    """Returns a truthy value to accept a value, or a falsy value or a string to reject it."""
    resolve: Callable[[Any], Any]
    """Maps the value to the knob's `resolved`."""
    momentary: bool
    """Reset to the default when the run ends."""
    inline: bool
    """Omit the knob from the list, because its component describes it. It can still be set."""


@dataclass(frozen=True)
class KnobSpec[T: (bool, int, float, str)]:
    """A reusable description of a knob. Create one with `knob`."""

    default: T
    options: KnobOptions


def knob[T: (bool, int, float, str)](default: T, **options: Unpack[KnobOptions]) -> KnobSpec[T]:
    """Describe a knob once, to pass to several calls of `use_knob`.

    Args:
        default: The initial value, which also determines the knob's type.
        options: See `KnobOptions`.

    Raises:
        UsageError: `default` is not a bool, int, float or str, or an option is unknown.
    """
    if type(default) not in _TYPE_DESCRIPTIONS:
        raise UsageError(
            f"A knob holds text, a number or a bool, got {type(default).__name__}. Map it to "
            "other types with resolve=."
        )
    if unknown_names := options.keys() - KnobOptions.__optional_keys__:
        known = ", ".join(KnobOptions.__annotations__)
        raise UsageError(f"A knob has no option {min(unknown_names)!r}. The options are: {known}.")
    return KnobSpec(default, options)


class Knob[T: (bool, int, float, str)]:
    """A mounted knob, as `use_knob` returns it."""

    def __init__(self, name: str, spec: KnobSpec[T], state: State[T]) -> None:
        self.name = name
        self.default: T = spec.default
        self.options = spec.options
        self._state: State[T] = state

    def __str__(self) -> NoReturn:
        raise TypeError(
            f"The knob {self.name!r} cannot be converted to text. Interpolate its .value."
        )

    def __format__(self, format_spec: str) -> str:
        return str(self)

    @property
    def value(self) -> T:
        """The current value."""
        return self._state.value

    @property
    def resolved(self) -> Any:
        """The result of the `resolve` option for the current value, or else the value."""
        resolve = self.options.get("resolve")
        return resolve(self.value) if resolve else self.value

    @property
    def kind(self) -> str:
        """`toggle`, `select`, `text`, `range` or `number`."""
        if isinstance(self.default, bool):
            return "toggle"
        if "options" in self.options:
            return "select"
        if isinstance(self.default, str):
            return "text"
        return "range" if self.options.keys() & {"min", "max"} else "number"

    def set(self, value: T) -> None:
        """Set the knob to `value`. Unlike a value from the model, it is not validated."""
        self._state.set(value)

    def format_list_item(self) -> str:
        """Return this knob's line in the default list."""
        options: Mapping[str, object] = self.options
        hints = [self.kind]
        hints += [
            f"{name}: {_encode_json(options[name])}" for name in _LISTED_OPTIONS if name in options
        ]
        if options.get("momentary"):
            hints.append("resets when you finish")
        line = f"- {self.name} ({'; '.join(hints)}) = {_encode_json(self.value)}"
        if "description" not in self.options:
            return line
        return f"{line}: {render_text(self.options['description'])}"


@overload
def use_knob[T: (bool, int, float, str)](
    name: str, default: KnobSpec[T], **options: Unpack[KnobOptions]
) -> Knob[T]: ...
@overload
def use_knob[T: (bool, int, float, str)](
    name: str, default: T, **options: Unpack[KnobOptions]
) -> Knob[T]: ...
def use_knob(name: str, default: Any, **options: Unpack[KnobOptions]) -> Knob[Any]:
    """Mount durable state that the model can set, if `Knobs()` is in the tree.

    Args:
        name: The knob's name, which must be unique in the whole tree.
        default: The initial value, which also determines the knob's type, or a `KnobSpec`.
        options: See `KnobOptions`. They override those of a `KnobSpec`.

    Raises:
        UsageError: `default` has an unsupported type, or an option is unknown.
    """
    if isinstance(default, KnobSpec):
        options = default.options | options
        default = default.default
    spec = knob(default, **options)
    is_momentary = spec.options.get("momentary")
    state = use_state(name, spec.default, lifetime="run" if is_momentary else "conversation")
    mounted_knob = Knob(name, spec, state)
    use_collection(Knob).append(mounted_knob)
    return mounted_knob


def Knobs(render: Callable[[list[Knob[Any]]], Node] | None = None) -> Node:
    """Render the `set_knob` tool and a list of the tree's knobs.

    Args:
        render: Takes the knobs that are not `inline`, and returns a replacement for the list.
    """
    return Last(KnobPanel(render))


@component
def KnobPanel(render: Callable[[list[Knob[Any]]], Node] | None) -> Node:
    """The body of `Knobs`. If a tree has several, only the first renders anything."""
    knobs_by_name = _index_knobs(use_collection(Knob))
    rendered_panels = use_collection(KnobPanel)
    if rendered_panels or not knobs_by_name:
        return None
    rendered_panels.append(True)

    @tool(idempotent=True)
    async def set_knob(
        value: bool | int | float | str, name: str | None = None, group: str | None = None
    ) -> str:
        """Set one knob by its name, or every knob of a group."""
        targets = _select_knobs(knobs_by_name, name, group)
        for target in targets:  # Validate every knob before setting any.
            if violation := _find_violation(target, value):
                raise ToolError(f"The knob {target.name!r} {violation}. Nothing was changed.")
        for target in targets:
            target.set(type(target.default)(value))
        return f"Set {', '.join(target.name for target in targets)} to {_encode_json(value)}."

    listed_knobs = [knob for knob in knobs_by_name.values() if not knob.options.get("inline")]
    render_list = render or _render_knob_list
    return [set_knob, render_list(listed_knobs)]


def _index_knobs(knobs: Sequence[Knob[Any]]) -> dict[str, Knob[Any]]:
    """Return `knobs` by name, or raise `UsageError` if two share a name."""
    knobs_by_name: dict[str, Knob[Any]] = {}
    for mounted_knob in knobs:
        if mounted_knob.name in knobs_by_name:
            raise UsageError(
                f"Two knobs are named {mounted_knob.name!r}, but the model identifies a knob by "
                "its name alone. Make the names unique, for example by including the key."
            )
        knobs_by_name[mounted_knob.name] = mounted_knob
    return knobs_by_name


def _select_knobs(
    knobs_by_name: Mapping[str, Knob[Any]], name: str | None, group: str | None
) -> list[Knob[Any]]:
    """Return the knob `name` or the members of `group`, or raise `ToolError`."""
    if bool(name) == bool(group):
        raise ToolError("Give exactly one of name and group.")
    if name:
        if name not in knobs_by_name:
            names = ", ".join(knobs_by_name)
            raise ToolError(f"There is no knob {name!r}. The knobs are: {names}.")
        return [knobs_by_name[name]]
    members = [knob for knob in knobs_by_name.values() if knob.options.get("group") == group]
    if not members:
        raise ToolError(f"No knob is in the group {group!r}.")
    if len({type(member.default) for member in members}) > 1:
        raise ToolError(f"The knobs of {group!r} are of different types. Set each by its name.")
    return members


def _find_violation(target: Knob[Any], value: Any) -> str | None:
    """Return a clause that names the first constraint of `target` that `value` violates."""
    options = target.options
    expected_type = type(target.default)
    is_int_for_float = expected_type is float and type(value) is int
    if type(value) is not expected_type and not is_int_for_float:
        return f"takes {_TYPE_DESCRIPTIONS[expected_type]}"
    if "options" in options and value not in options["options"]:
        return f"takes one of {_encode_json(options['options'])}"
    if "min" in options and value < options["min"]:
        return f"must be at least {options['min']}"
    if "max" in options and value > options["max"]:
        return f"must be at most {options['max']}"
    if "max_length" in options and len(value) > options["max_length"]:
        return f"takes at most {options['max_length']} characters"
    if "pattern" in options and not re.search(options["pattern"], value):
        return f"must match {options['pattern']}"
    if "validate" in options:
        verdict = options["validate"](value)
        if isinstance(verdict, Template):
            verdict = render_text(verdict)
        if isinstance(verdict, str) or not verdict:
            return f"refused it: {verdict or 'not valid'}"
    return None


def _render_knob_list(knobs: list[Knob[Any]]) -> Node:
    """Return the default list: the ungrouped knobs, and then each group under its name."""
    if not knobs:
        return None
    items_by_group: dict[str, list[str]] = {}
    for listed_knob in knobs:
        group = listed_knob.options.get("group", "")
        items_by_group.setdefault(group, []).append(listed_knob.format_list_item())
    lines = items_by_group.pop("", [])
    for group, items in items_by_group.items():
        lines += [f"Group {group}:", *items]
    title = "Knobs, which you can change with set_knob"
    return Section(Text("\n".join(lines)), id="knobs", title=title)


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
