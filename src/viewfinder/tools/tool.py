"""The `Tool` class and the `@tool` decorator."""

import functools
import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import FrameType, FunctionType, MethodType
from typing import Any, Literal, TypedDict, Unpack, cast, overload

from viewfinder.records.content import Json, ToolSpec
from viewfinder.records.errors import UsageError
from viewfinder.records.info import ConversationInfo
from viewfinder.records.text import TextLike, render_text
from viewfinder.tools.access import Access
from viewfinder.tools.callables import call_function
from viewfinder.tools.context import ToolContext
from viewfinder.tools.results import to_json
from viewfinder.tools.signature import Signature, read_signature

_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_APPROVAL_OPTIONS = ("approval_role", "approval_timeout", "approval_scope")


class ToolOptions(TypedDict, total=False):
    """The options of `@tool(...)`. Callbacks receive the validated arguments as a dict."""

    name: str
    description: TextLike
    requires_approval: bool | Callable[[Json], bool | Awaitable[bool]]
    """Whether a call needs approval. It defaults to True if another `approval_` option is given,
    or `preview` without `access`. With False, those options apply only when a policy asks."""
    approval_role: str | Callable[[ConversationInfo], str]
    """The role that may approve, instead of the conversation's owner. Behind a gateway, a role
    holds only within the conversation's tenant."""
    approval_timeout: float
    approval_scope: Callable[[Json], str]
    """Names the category of call that `remember=True` covers. The default is the whole tool."""
    preview: Callable[[Json], Any]
    """Returns JSON, such as a diff, to show with the approval request. If it raises `ToolError`,
    the call fails without a request."""
    access: Callable[[Json], Access]
    """Returns the resource that a call accesses, for the permission policy."""
    concurrent: bool
    """Whether calls may overlap with those of other concurrent tools."""
    idempotent: bool
    """Whether a call that a crash interrupted may run again."""
    read_only: bool
    """The default of both `concurrent` and `idempotent`."""
    timeout: float
    max_result: int
    """The maximum length of the result's text, in characters."""
    audience: Literal["model", "user"]
    """A `user` tool is not offered to the model. Only `dispatch` calls it."""
    aliases: Sequence[str]
    """Alternative names for `dispatch`."""
    gives_way: bool
    """Whether it is omitted, without an error, if another rendered tool has the same name."""
    intent: Literal["compute", "action", "render"]
    """A label for policies and middleware. It has no effect by itself."""


class Tool[**P, R]:
    """A function that a model can call. Calling the tool calls the function.

    Attributes:
        function: The wrapped function.
        spec: The name, description and JSON Schema that the model receives.
        options: The options that were passed to `@tool`.
    """

    __slots__ = ("_signature", "function", "options", "spec")

    def __init__(
        self, function: Callable[P, R], signature: Signature, options: ToolOptions
    ) -> None:
        self.function = function
        self.spec = signature.spec
        self.options = options
        self._signature = signature

    @staticmethod
    def from_schema(
        parameters: Mapping[str, Any],
        handler: Callable[[Json, ToolContext], Any],
        validate: Callable[[Json], Json] | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool[..., Any]:
        """Create a tool from a JSON Schema, such as one from an MCP server or a web page.

        Args:
            parameters: The JSON Schema of the arguments.
            handler: Receives the arguments and the `ToolContext`, and returns the result.
            validate: Returns the checked arguments, or raises `ToolError`. Without it, `handler`
                must check them.
            **options: The options of `@tool`. `name` is required.

        Raises:
            UsageError: The name or an option is invalid.
        """
        name = options.get("name", "")
        _check_options(name, options)
        _check_name(name)
        description = render_text(options.get("description", ""))
        schema = parameters if isinstance(parameters, dict) else to_json(parameters)
        signature = Signature(ToolSpec(name, description, schema), validate or to_json)
        return _SchemaTool(handler, signature, options)

    @property
    def name(self) -> str:
        """The name by which the model calls the tool."""
        return self.spec.name

    @property
    def concurrent(self) -> bool:
        """Whether calls may overlap with those of other concurrent tools."""
        return self.options.get("concurrent", self.options.get("read_only", False))

    @property
    def idempotent(self) -> bool:
        """Whether a call that a crash interrupted may run again."""
        return self.options.get("idempotent", self.options.get("read_only", False))

    @property
    def requires_approval(self) -> bool | Callable[[Json], bool | Awaitable[bool]]:
        """The `requires_approval` option, or else whether the other options imply approval."""
        requirement = self.options.get("requires_approval")
        return _implies_approval(self.options) if requirement is None else requirement

    def validate(self, arguments: Json) -> Json:
        """Convert the JSON `arguments` to the function's typed arguments, or raise `ToolError`."""
        return self._signature.validate(arguments)

    async def run(self, arguments: Json, context: ToolContext) -> Any:
        """Call the function with validated `arguments`, and `context` if it has that parameter.

        A sync function runs in a thread.
        """
        if context_parameter := self._signature.context_parameter:
            arguments = {**arguments, context_parameter: context}
        return await call_function(self.function, **arguments)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """Bind a tool that is defined as a method."""
        if instance is None or "." not in getattr(self.function, "__qualname__", ""):
            return self
        return Tool(MethodType(self.function, instance), self._signature, self.options)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


class _SchemaTool(Tool[..., Any]):
    """A tool whose function receives all arguments as one dict."""

    __slots__ = ()

    async def run(self, arguments: Json, context: ToolContext) -> Any:
        return await call_function(self.function, arguments, context)


@overload
def tool[**P, R](function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool[**P, R](**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool. Its annotations and docstring define the schema.

    Args:
        function: A sync or async callable. Without it, the result is a decorator.
        **options: See `ToolOptions`.

    Raises:
        UsageError: The name or an option is invalid, or the model cannot pass a parameter.
    """
    local_names = _get_local_names(sys._getframe(1))
    if function is None:
        return lambda function: create_tool(function, options, local_names)
    return create_tool(function, options, local_names)


def _get_local_names(frame: FrameType) -> Mapping[str, Any]:
    """Return the local variables that a string annotation in `frame` may use."""
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # A function.
        is_nested_scope = frame.f_code.co_name.startswith("<generic parameters of ")
    else:
        is_nested_scope = _is_class_namespace(frame.f_locals)
    if is_nested_scope and frame.f_back:
        return {**_get_local_names(frame.f_back), **frame.f_locals}
    return frame.f_locals


def _is_class_namespace(local_names: Mapping[str, Any]) -> bool:
    return "__qualname__" in local_names and "__module__" in local_names


def create_tool[**P, R](
    function: Callable[P, R],
    options: ToolOptions | None = None,
    local_names: Mapping[str, Any] = frozendict(),
) -> Tool[P, R]:
    """Implement `tool`. `local_names` holds the local variables of its caller."""
    if options is None:
        options = {}
    if type(function) is FunctionType:
        name = function.__name__
        code_flags = function.__code__.co_flags
    elif isinstance(function, Tool):
        return cast(Tool[P, R], _derive_tool(function, options, local_names))
    elif isinstance(function, functools.partial) and type(function.func) is Tool:
        bound: Callable[..., Any] = functools.partial(
            function.func.function, *function.args, **function.keywords
        )
        return create_tool(bound, _merge_options(function.func, options), local_names)
    elif callable(function):
        name = getattr(getattr(function, "func", function), "__name__", "")
        code_flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    else:
        raise UsageError(f"A tool must be a function, not {type(function).__name__}.")
    description = None
    if options:
        name = options.get("name") or name
        _check_options(name, options)
        if options.get("description") is not None:
            description = render_text(options["description"])
    _check_name(name)
    if code_flags & _GENERATOR_FLAGS:
        raise UsageError(
            f"The tool {name!r} yields. Return its result, and use context.progress()."
        )
    bound_function: Callable[..., Any] = function
    if local_names and _is_class_namespace(local_names):
        bound_function = functools.partial(bound_function, None)  # Binds `self`.
    return Tool(function, read_signature(bound_function, name, description, local_names), options)


def _derive_tool(
    original: Tool[..., Any], options: ToolOptions, local_names: Mapping[str, Any]
) -> Tool[..., Any]:
    """Return a copy of `original` with additional `options`."""
    merged = _merge_options(original, options)
    if type(original) is _SchemaTool:
        return Tool.from_schema(
            original.spec.parameters, original.function, original.validate, **merged
        )
    return create_tool(original.function, merged, local_names)


def _merge_options(original: Tool[..., Any], options: ToolOptions) -> ToolOptions:
    inherited = original.options.copy()
    if not inherited.get("requires_approval") and _implies_approval(options):
        inherited.pop("requires_approval", None)  # An inherited False must not cancel them.
    elif original.requires_approval is True:
        inherited["requires_approval"] = True  # Adding `access` must not cancel an implied one.
    return inherited | options


def _implies_approval(options: Mapping[str, Any]) -> bool:
    for name in _APPROVAL_OPTIONS:
        if options.get(name) is not None:
            return True
    # With `access`, the policy decides, and the preview is for the calls that it asks about.
    return options.get("preview") is not None and "access" not in options


def _check_options(name: str, options: Mapping[str, Any]) -> None:
    """Raise `UsageError` if one of the `options` of the tool `name` is invalid."""
    if unknown_keys := options.keys() - ToolOptions.__optional_keys__:
        known_keys = ", ".join(ToolOptions.__annotations__)
        raise UsageError(
            f"The tool {name!r} has no option {min(unknown_keys)!r}. Options: {known_keys}."
        )
    # An invalid `audience` or `aliases` would expose the tool to unintended callers.
    if options.get("audience", "model") not in ("model", "user"):
        raise UsageError(f"The audience of the tool {name!r} must be 'model' or 'user'.")
    role = options.get("approval_role")
    if not (role is None or callable(role) or (role and isinstance(role, str))):
        raise UsageError(
            f"The approval_role of the tool {name!r} must be one role's name or a function, not "
            f"{role!r}."
        )
    if isinstance(options.get("aliases"), str):
        raise UsageError(f"The aliases of the tool {name!r} must be a list, as in aliases=['a'].")


@functools.lru_cache(4096)
def _check_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise UsageError(
            f"Providers refuse the tool name {name!r}. Pass name= with up to 64 ASCII letters, "
            "digits, underscores or hyphens, starting with a letter."
        )
