"""The hooks that read the tree's contexts and the conversation."""

from collections.abc import Sequence
from typing import Any, overload

from viewfinder.records.errors import UsageError
from viewfinder.records.events import Recorded
from viewfinder.tree.context import FORMAT, Context, FormatName
from viewfinder.tree.render_context import ContextInfo, Tick
from viewfinder.tree.scope import get_render_context, get_scope


def use_context[T](context: Context[T]) -> T:
    """Return the value of the nearest enclosing `context.provide(...)`, or else the default.

    Raises:
        UsageError: No ancestor provides `context`, and it has no default.
    """
    context_values = get_scope("use_context").context_values
    if context in context_values:
        value: T = context_values[context]
        return value
    if not context.default:
        raise UsageError(
            f"Nothing above provides the context {context.name!r}. Wrap this component in its "
            ".provide(value, ...), or give the context a default."
        )
    return context.default[0]


def use_format() -> FormatName:
    """Return the format of this subtree: `markdown` or `xml`."""
    return use_context(FORMAT)


def use_collection(name: object) -> list[Any]:
    """Return the list `name`, which all components share and which starts empty on each render.

    Inside `Last`, it has the items that the whole tree added.
    """
    return get_scope("use_collection").render_pass.collections.setdefault(name, [])


def use_tick() -> Tick:
    """Return the tick that is being prepared. Its `stop()` ends the run before the model call."""
    return get_render_context("use_tick").tick


def use_context_info() -> ContextInfo:
    """Return the context's size at the last model call, and the conversation's usage."""
    return get_render_context("use_context_info").context_info


@overload
def use_deps() -> Any: ...
@overload
def use_deps[T](kind: type[T]) -> T: ...
def use_deps(kind: Any = None) -> Any:
    """Return what the agent's `deps` factory opened for this run. `kind` only sets its type."""
    return get_render_context("use_deps").deps


def use_records(name: str) -> Sequence[Recorded]:
    """Return the events that `Conversation.record` logged under `name`, oldest first."""
    return get_render_context("use_records").records.get(name, ())
