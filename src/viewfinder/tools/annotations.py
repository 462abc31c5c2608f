"""Evaluation of a tool's annotations.

Only the types of the parameters that the model passes must exist at run time. The return type and
the `ToolContext` parameter may use names that are imported under `TYPE_CHECKING`.
"""

import ast
import functools
import sys
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, SimpleNamespace
from typing import Annotated, Any, Literal, TypeAliasType, TypeVar, Union, get_args, get_origin

from viewfinder.tools.cache_keys import iter_opaque_values
from viewfinder.tools.context import ToolContext


def get_parameter_annotations(function: FunctionType) -> dict[str, Any]:
    """Return the annotations by parameter name, with a `ForwardRef` for each unavailable name."""
    try:
        annotations = function.__annotations__.copy()
    except Exception:  # An undefined name, or a lazy import that fails.
        annotations = get_annotations(function, format=Format.FORWARDREF)
    annotations.pop("return", None)
    return annotations


class AnnotationScope:
    """The names that the string annotations and forward references of one callable can use."""

    __slots__ = ("_local_names", "_owner")

    def __init__(self, owner: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self._owner = owner
        self._local_names = local_names

    @property
    def global_names(self) -> dict[str, Any]:
        """The namespace of the module that defines the callable."""
        owner = self._owner
        return getattr(owner, "__globals__", None) or vars(sys.modules[owner.__module__])

    @property
    def local_names(self) -> Mapping[str, Any]:
        """The local variables of the caller of `tool`, and the type parameters in scope."""
        type_parameters = _find_type_parameters(self._owner)
        if not type_parameters:
            return self._local_names
        return {
            **self._local_names,
            **{parameter.__name__: parameter for parameter in type_parameters},
        }

    def evaluate_string(self, annotation: str) -> Any:
        """Evaluate a string annotation, with a `ForwardRef` for each unavailable name."""
        try:
            # `ForwardRef` compiles on each use, which is too slow for a tool in a component.
            value = eval(_compile_annotation(annotation), self.global_names, self.local_names)
        except NameError, ImportError, AttributeError:
            return self._evaluate_reference(ForwardRef(annotation), Format.FORWARDREF)
        # A quoted annotation is quoted twice under `from __future__ import annotations`.
        return self.evaluate_string(value) if type(value) is str else value

    def resolve_references(self, annotation: Any) -> Any:
        """Return `annotation` with every forward reference replaced by its value.

        Raises:
            NameError: A name is not defined.
            ImportError: A lazy import fails.
            AttributeError: A module lacks an attribute, such as a submodule that is not imported.
        """
        references = list(iter_forward_references(annotation))
        if not references:
            return annotation
        for reference in references:  # `get_type_hints` skips those that are not types.
            self._evaluate_reference(reference, Format.VALUE)
        annotated_object = SimpleNamespace(__annotations__={"value": annotation})
        hints = typing.get_type_hints(
            annotated_object, self.global_names, self.local_names, include_extras=True
        )
        return hints["value"]

    def is_tool_context(self, annotation: Any) -> bool:
        """Return whether `annotation` is `ToolContext`, or an alias or a union that includes it."""
        annotation = expand_alias(annotation, Format.FORWARDREF)
        if isinstance(annotation, ForwardRef):
            annotation = annotation.__forward_arg__
        if isinstance(annotation, str):
            return self._is_tool_context_expression(ast.parse(annotation, mode="eval").body)
        origin = get_origin(annotation) or annotation
        if origin is Annotated:
            return self.is_tool_context(get_args(annotation)[0])
        if origin is Union:
            return any(map(self.is_tool_context, get_args(annotation)))
        return isinstance(origin, type) and issubclass(origin, ToolContext)

    def _is_tool_context_expression(self, expression: ast.expr) -> bool:
        """Like `is_tool_context`, for an expression that cannot be evaluated as a whole."""
        match expression:
            case ast.BinOp(left, ast.BitOr(), right):
                return any(map(self._is_tool_context_expression, [left, right]))
            case ast.Subscript(
                ast.Name("Optional" | "Union" | "Annotated")
                | ast.Attribute(attr="Optional" | "Union" | "Annotated"),
                arguments,
            ):
                members = arguments.elts if isinstance(arguments, ast.Tuple) else [arguments]
                return any(map(self._is_tool_context_expression, members))
            case ast.Subscript(generic_type):
                return self._is_tool_context_expression(generic_type)
            case ast.Name(name) | ast.Attribute(attr=name):
                value = self.evaluate_string(ast.unparse(expression))
                if isinstance(value, ForwardRef):
                    return name == ToolContext.__name__
                return self.is_tool_context(value)
        return False

    def _evaluate_reference(self, reference: ForwardRef, format: Format) -> Any:
        return reference.evaluate(globals=self.global_names, locals=self.local_names, format=format)


@functools.lru_cache(4096)
def _compile_annotation(annotation: str) -> CodeType:
    return compile(annotation, "<annotation>", "eval")


def _find_type_parameters(owner: Callable[..., Any]) -> tuple[Any, ...]:
    """Return the type parameters of `owner`, after those of its class."""
    if type(owner) is FunctionType:
        return owner.__type_params__
    instance = getattr(owner, "__self__", owner)
    generic_objects = [type(instance), type(owner).__call__, owner]
    return tuple(
        parameter
        for generic in generic_objects
        for parameter in getattr(generic, "__type_params__", ())
    )


def iter_forward_references(annotation: Any) -> Iterator[ForwardRef]:
    """Yield the forward references and quoted types in `annotation`, outside of aliases."""
    origin = get_origin(annotation)
    if isinstance(annotation, ForwardRef):
        yield annotation
    elif isinstance(annotation, str):
        yield ForwardRef(annotation)
    elif origin is Annotated:
        annotated_type, *metadata = get_args(annotation)
        yield from iter_forward_references(annotated_type)
        yield from _iter_value_references(metadata)
    elif origin is Literal:
        yield from _iter_value_references(get_args(annotation))
    else:
        for argument in get_args(annotation):
            yield from iter_forward_references(argument)


def _iter_value_references(values: object) -> Iterator[ForwardRef]:
    """Yield the unavailable names in values such as `Field(le=LIMIT)`, where strings are data."""
    return (value for value in iter_opaque_values(values) if isinstance(value, ForwardRef))


def expand_alias(annotation: Any, format: Format = Format.VALUE) -> Any:
    """Replace a `type` alias at the root of `annotation`, or below `Annotated`, by its value."""
    origin = get_origin(annotation)
    if origin is Annotated:
        annotated_type, *metadata = get_args(annotation)
        return Annotated[expand_alias(annotated_type, format), *metadata]
    alias = origin or annotation
    if not isinstance(alias, TypeAliasType):
        return annotation
    if not all(isinstance(parameter, TypeVar) for parameter in alias.__type_params__):
        return annotation  # Variadic arguments do not map to parameters by position.
    value = call_evaluate_function(alias.evaluate_value, format, owner=alias)
    arguments = dict(zip(alias.__type_params__, get_args(annotation), strict=False))
    if isinstance(value, TypeVar):
        value = arguments.get(value, value)
    elif arguments and get_origin(value) and value.__parameters__:
        value = value[*(arguments.get(parameter, parameter) for parameter in value.__parameters__)]
    return expand_alias(value, format)
