"""The parameters that a callable leaves open, through any nesting of partials and wrappers.

`inspect.signature` shows a keyword that a partial binds, and follows `__wrapped__` past a partial.
Either would let the model override a bound argument, such as a customer's id.
"""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import MethodType
from typing import Any

_POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def get_unbound_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Return the parameters of `function` that no partial or method binds."""
    bound_names = _collect_bound_keywords(function)
    return [
        parameter for parameter in _read_parameters(function) if parameter.name not in bound_names
    ]


def _collect_bound_keywords(function: object) -> set[str]:
    """Return the keywords that the partials at and below `function` bind."""
    names: set[str] = set()
    visited: dict[int, object] = {}
    pending = [function]
    while pending:
        layer = pending.pop()
        if layer is None or id(layer) in visited:
            continue
        visited[id(layer)] = layer
        if isinstance(layer, functools.partial | functools.partialmethod):
            names.update(layer.keywords)
            pending.append(layer.func)
        elif isinstance(layer, MethodType):
            pending.append(layer.__func__)
        else:
            pending.append(inspect.getattr_static(type(layer), "__call__", None))
        pending += [getattr(layer, name, None) for name in ("__wrapped__", "__partialmethod__")]
    return names


def _read_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Return the parameters of `function`, without those that are bound by position."""
    if isinstance(function, MethodType):
        return _bind_arguments(_read_parameters(function.__func__), [function.__self__])
    wrapped = getattr(function, "__wrapped__", None)
    if isinstance(function, functools.partial):
        parameters = _bind_arguments(_read_parameters(function.func), function.args)
        if wrapped and any(parameter.kind in _VARIADIC_KINDS for parameter in parameters):
            return _read_parameters(wrapped)
        return _copy_annotations(_read_parameters(wrapped), parameters) if wrapped else parameters
    parameters = _read_own_parameters(function)
    if wrapped is None or hasattr(function, "__signature__"):
        return parameters
    wrapped_parameters = _read_parameters(wrapped)
    if any(parameter.kind in _VARIADIC_KINDS for parameter in parameters):
        return wrapped_parameters
    # A wrapper that lists its parameters supplies the omitted ones itself.
    names = {parameter.name for parameter in parameters}
    if names <= {parameter.name for parameter in wrapped_parameters}:
        return [parameter for parameter in wrapped_parameters if parameter.name in names]
    return wrapped_parameters


def _read_own_parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        signature = inspect.signature(
            function, follow_wrapped=False, annotation_format=Format.FORWARDREF
        )
    except ValueError:  # A wrapper that is implemented in C, such as `functools.cache`.
        if not hasattr(function, "__wrapped__"):
            raise
        return [Parameter("kwargs", Parameter.VAR_KEYWORD)]
    return list(signature.parameters.values())


def _bind_arguments(parameters: list[Parameter], arguments: Sequence[object]) -> list[Parameter]:
    """Return `parameters` without those that the positional `arguments` fill."""
    unbound: list[Parameter] = []
    for index, parameter in enumerate(parameters):
        if index >= len(arguments) or parameter.kind not in _POSITIONAL_KINDS:
            unbound.append(parameter)
        elif arguments[index] is functools.Placeholder:
            unbound.append(parameter.replace(kind=Parameter.POSITIONAL_ONLY))
    return unbound


def _copy_annotations(source: list[Parameter], parameters: list[Parameter]) -> list[Parameter]:
    """Return `parameters`, with each missing annotation taken from `source` by name."""
    annotations = {parameter.name: parameter.annotation for parameter in source}
    return [
        parameter.replace(annotation=annotations.get(parameter.name, Parameter.empty))
        if parameter.annotation is Parameter.empty
        else parameter
        for parameter in parameters
    ]
