"""A function's signature as a JSON Schema and a validator, cached by everything that affects it."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import Parameter
from string.templatelib import Template
from types import FunctionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

import msgspec
lazy import pydantic

from viewfinder.records.content import Json, ToolSpec
from viewfinder.records.errors import ToolError, UsageError
from viewfinder.records.text import render_text
from viewfinder.tools.annotations import (
    AnnotationScope,
    expand_alias,
    get_parameter_annotations,
    iter_forward_references,
)
from viewfinder.tools.cache_keys import build_cache_key
from viewfinder.tools.context import ToolContext
from viewfinder.tools.docstrings import parse_docstring
from viewfinder.tools.parameters import get_unbound_parameters
from viewfinder.tools.schemas import build_json_schema, describe_errors

_MAX_CACHE_SIZE = 4096


@dataclass(frozen=True, slots=True)
class Signature:
    """What the model sees of a function, and how its arguments are passed."""

    spec: ToolSpec
    validate: Callable[[Json], Json]
    """Converts the model's JSON to keyword arguments, or raises `ToolError`."""
    context_parameter: str | None = None
    """The name of the parameter that receives the `ToolContext`."""


_cache: dict[object, Signature] = {}


def read_signature(
    function: Callable[..., Any], name: str, description: str | None, local_names: Mapping[str, Any]
) -> Signature:
    """Return the signature of the tool `name`.

    Args:
        function: Any callable.
        name: The tool's name.
        description: Overrides the description in the docstring.
        local_names: The local variables that string annotations may use.

    Raises:
        UsageError: The model cannot pass one of the parameters.
    """
    # A tool in a component is a new function on every render, so a plain function is looked up
    # by its code, without the cost of `inspect.signature`.
    if type(function) is FunctionType and not function.__dict__:
        definition: Callable[..., Any] = function
        annotations = get_parameter_annotations(function)
        parameters_key: object = (
            function.__code__,
            function.__defaults__ and build_cache_key(function.__defaults__),
            function.__kwdefaults__ and build_cache_key(function.__kwdefaults__),
        )
    else:
        definition = _unwrap_callable(function)
        parameters = get_unbound_parameters(function)
        annotations = {
            parameter.name: parameter.annotation
            for parameter in parameters
            if parameter.annotation is not parameter.empty
        }
        parameters_key = tuple(
            (parameter.name, parameter.kind, build_cache_key(parameter.default))
            for parameter in parameters
        )
    docstring = definition.__doc__
    function_key = (name, description, docstring, parameters_key)
    # Plain classes are their own cache keys, so the most common signatures are found at once.
    for annotation in annotations.values():
        if type(annotation) is not type:
            break
    else:
        if signature := _cache.get((function_key, (*annotations, *annotations.values()))):
            return signature

    scope = AnnotationScope(definition, local_names)
    for parameter_name, annotation in annotations.items():
        if type(annotation) is str:
            annotations[parameter_name] = scope.evaluate_string(annotation)
    key = (function_key, _build_annotations_key(annotations))
    signature = _cache.get(key)
    if signature is None and _has_forward_references(annotations):
        # A reference's text does not identify its type, so only resolved annotations are cached.
        annotations = _resolve_annotations(annotations, scope, name)
        key = (function_key, _build_annotations_key(annotations))
        signature = _cache.get(key)
    if signature is None:
        builder = _SignatureBuilder(name, description, docstring, scope)
        for parameter in get_unbound_parameters(function):
            builder.add_parameter(parameter, annotations.get(parameter.name, parameter.empty))
        signature = builder.build_signature()
        if len(_cache) >= _MAX_CACHE_SIZE:
            _cache.clear()
        _cache[key] = signature
    return signature


def _unwrap_callable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the callable below any decorators and partials, which has the docstring."""
    definition: Callable[..., Any] = inspect.unwrap(function)
    if isinstance(definition, functools.partial):
        return _unwrap_callable(definition.func)
    return definition


def _build_annotations_key(annotations: Json) -> object:
    values = [
        annotation if type(annotation) is type else build_cache_key(annotation)
        for annotation in annotations.values()
    ]
    return (*annotations, *values)


def _has_forward_references(annotations: Json) -> bool:
    return any(any(iter_forward_references(annotation)) for annotation in annotations.values())


def _resolve_annotations(annotations: Json, scope: AnnotationScope, tool_name: str) -> Json:
    """Return `annotations` without forward references."""
    resolved: Json = {}
    for parameter_name, annotation in annotations.items():
        with _report_unresolved_name(tool_name, parameter_name):
            if scope.is_tool_context(annotation):
                resolved[parameter_name] = ToolContext
            else:
                resolved[parameter_name] = scope.resolve_references(annotation)
    return resolved


@contextmanager
def _report_unresolved_name(tool_name: str, parameter_name: str) -> Iterator[None]:
    """Convert a failure to evaluate a parameter's type to a `UsageError`."""
    subject = f"The tool {tool_name!r} annotates {parameter_name!r} with"
    try:
        yield
    except (NameError, AttributeError) as error:
        raise UsageError(
            f"{subject} a type that uses {error.name!r}, which cannot be found at run time. The "
            "model's arguments are validated against that type, so import or define it before the "
            "tool, outside `if TYPE_CHECKING:`. If it is a local name, decorate the function with "
            "@tool. If it stands for ToolContext, write ToolContext."
        ) from None
    except ImportError as error:
        raise UsageError(
            f"{subject} a type whose lazy import failed: {error}. The model's arguments are "
            "validated against that type, so install its module or remove the import cycle."
        ) from error


class _SignatureBuilder:
    """Checks a tool's parameters one at a time, then builds its schema and validator."""

    def __init__(
        self, name: str, description: str | None, docstring: str | None, scope: AnnotationScope
    ) -> None:
        parsed_docstring = parse_docstring(docstring)
        self._name = name
        self._description = description or parsed_docstring.description
        self._parameter_descriptions = parsed_docstring.parameter_descriptions
        self._scope = scope
        self._model_parameters: list[Parameter] = []
        self._context_parameter: str | None = None

    def add_parameter(self, parameter: Parameter, annotation: Any) -> None:
        """Add `parameter` as the context parameter, or as one that the model passes."""
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise UsageError(
                f"The tool {self._name!r} takes {parameter.name!r} as "
                f"{parameter.kind.description}, which a model cannot pass. Give each argument a "
                "name."
            )
        if annotation is parameter.empty:
            raise UsageError(
                f"The tool {self._name!r} has no type for {parameter.name!r}, so the model cannot "
                f"know what to pass. Annotate it, as in `{parameter.name}: str`."
            )
        with _report_unresolved_name(self._name, parameter.name):
            if self._scope.is_tool_context(annotation):
                self._context_parameter = parameter.name
                return
            # Inlined, so that the parameter's schema has the alias's constraints, not a `$ref`.
            annotation = expand_alias(annotation)
            description = _find_description(annotation)
        if description is not None:
            self._parameter_descriptions[parameter.name] = description
        self._model_parameters.append(
            parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation)
        )

    def build_signature(self) -> Signature:
        """Return the signature of the parameters that were added."""
        try:
            adapter = self._build_adapter(self._model_parameters)
            schema = build_json_schema(adapter)
        except (NameError, ImportError, pydantic.PydanticUserError) as error:
            self._check_nested_names()
            reason = str(getattr(error, "message", error)).split(". ")[0]
            raise UsageError(
                f"The tool {self._name!r} has an argument that a model cannot write as JSON. Use "
                "plain types, dataclasses or Pydantic models, and access other objects through "
                f"ToolContext.deps. {reason}."
            ) from error
        for parameter_name, field in schema.setdefault("properties", {}).items():
            if parameter_name in self._parameter_descriptions:
                field.setdefault("description", self._parameter_descriptions[parameter_name])
        return Signature(
            spec=ToolSpec(self._name, self._description, schema),
            validate=functools.partial(_validate_arguments, adapter),
            context_parameter=self._context_parameter,
        )

    def _build_adapter(self, parameters: list[Parameter]) -> pydantic.TypeAdapter[Json]:
        """Return an adapter that validates a call with `parameters` and returns its arguments."""

        def return_arguments(**arguments: Any) -> Json:
            return arguments

        vars(return_arguments)["__signature__"] = inspect.Signature(parameters)
        return_arguments.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        # Pydantic accepts a function here, although its annotation does not say so.
        adapter = pydantic.TypeAdapter[Json](return_arguments)  # type: ignore[arg-type]
        if not adapter.pydantic_complete:  # The field types of a local class may be local too.
            adapter.rebuild(_types_namespace=self._scope.local_names)
        return adapter

    def _check_nested_names(self) -> None:
        """Raise `UsageError` for the first parameter whose type has an unresolvable field type."""
        for parameter in self._model_parameters:
            with (
                suppress(pydantic.PydanticUserError),
                _report_unresolved_name(self._name, parameter.name),
            ):
                self._build_adapter([parameter])


def _find_description(annotation: Any) -> str | None:
    """Return the last text in the `Annotated` metadata of `annotation`, or of an optional alias."""
    if get_origin(annotation) is Union:
        members = [member for member in get_args(annotation) if member is not type(None)]
        if len(members) == 1 and isinstance(get_origin(members[0]) or members[0], TypeAliasType):
            annotation = expand_alias(members[0])
    for item in reversed(getattr(annotation, "__metadata__", ())):
        if type(item) in (str, Template):
            return render_text(item)
    return None


def _validate_arguments(adapter: pydantic.TypeAdapter[Json], arguments: Json) -> Json:
    try:
        return adapter.validate_json(msgspec.json.encode(arguments))
    except pydantic.ValidationError as error:
        problems = describe_errors(error)
        raise ToolError(f"Invalid arguments: {problems}. Fix them and call again.") from None
