"""Components, and the elements that calling a component creates."""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Never, Protocol, overload

from viewfinder.records.text import Opaque

type Node = Any
"""What a component returns: elements, nodes, messages, tools, text, data, None or lists of them."""
type _Key = str | int


class Element(Opaque):
    """A component and its props, before rendering."""

    __slots__ = ("args", "function", "key", "kwargs", "site")

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: object = None,
        site: object = None,
    ) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs
        self.key = key
        self.site = site
        """Identifies the expression that created the element."""

    def __repr__(self) -> str:
        return f"<{self.function.__name__}>"


class _HasFunction[F](Protocol):
    """A self type through which an overload infers the leading parameters of a component."""

    @property
    def function(self) -> F: ...


class Component[**P](Opaque):
    """A function that renders part of the context. Calling it returns an `Element`."""

    def __init__(self, function: Callable[P, Node | Awaitable[Node]]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    # A ParamSpec cannot be extended by a keyword parameter, only by leading ones. So there is one
    # overload for each number of positional props, with `key` after those props and the remaining
    # props after `key`. No argument matches `Never`, which makes the rest keyword-only in effect.
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Element: ...
    @overload
    def __call__(
        self, _: Never = ..., /, key: _Key = ..., *args: P.args, **kwargs: P.kwargs
    ) -> Element: ...
    @overload
    def __call__[A, **Rest](
        self: _HasFunction[Callable[Concatenate[A, Rest], Any]],
        first: A,
        _: Never = ...,
        /,
        key: _Key = ...,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Element: ...
    @overload
    def __call__[A, B, **Rest](
        self: _HasFunction[Callable[Concatenate[A, B, Rest], Any]],
        first: A,
        second: B,
        _: Never = ...,
        /,
        key: _Key = ...,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Element: ...
    @overload
    def __call__[A, B, C, **Rest](
        self: _HasFunction[Callable[Concatenate[A, B, C, Rest], Any]],
        first: A,
        second: B,
        third: C,
        _: Never = ...,
        /,
        key: _Key = ...,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Element: ...
    # With more than three positional props, only their minimum number is checked.
    @overload
    def __call__(
        self: _HasFunction[Callable[Concatenate[Any, Any, Any, Any, ...], Any]],
        first: Any,
        second: Any,
        third: Any,
        fourth: Any,
        /,
        *args: Any,
        key: _Key,
        **kwargs: Any,
    ) -> Element: ...
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Element:
        key = kwargs.pop("key", None)
        caller = sys._getframe(1)
        return Element(self.function, args, kwargs, key, (id(caller.f_code), caller.f_lasti))

    def __repr__(self) -> str:
        return f"<component {self.function.__name__}>"


def component[**P](function: Callable[P, Node | Awaitable[Node]]) -> Component[P]:
    """Make `function`, which may be async, a component. Its arguments are its props.

    A component renders on every tick. Pass `key=` to give an element's state a separate scope.
    """
    return Component(function)
