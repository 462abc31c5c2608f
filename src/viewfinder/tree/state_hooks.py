"""The hooks that declare durable state."""

from collections.abc import Callable
from typing import Any, TypeForm, overload

from viewfinder.records.errors import UsageError
from viewfinder.tree.scope import Scope, get_scope
from viewfinder.tree.state import State
from viewfinder.tree.state_definition import StateDefinition
from viewfinder.tree.state_keys import Lifetime, build_state_key


@overload
def use_state[T](
    name: str,
    default: object,
    *,
    type: TypeForm[T],
    lifetime: Lifetime = ...,
    migrate: Callable[[Any], T] | None = ...,
) -> State[T]: ...
@overload
def use_state[T](
    name: str,
    default: Callable[[], T],
    *,
    lifetime: Lifetime = ...,
    migrate: Callable[[Any], T] | None = ...,
) -> State[T]: ...
@overload
def use_state[T](
    name: str, default: T, *, lifetime: Lifetime = ..., migrate: Callable[[Any], T] | None = ...
) -> State[T]: ...
def use_state(
    name: str,
    default: Any,
    *,
    type: Any = None,
    lifetime: Lifetime = "conversation",
    migrate: Callable[[Any], Any] | None = None,
) -> State[Any]:
    """Return a handle on durable state.

    Args:
        name: Identifies the state, together with the `key=`s of this element and its ancestors.
        default: The value until one is set. The result of a function is stored immediately.
        type: The type that the stored JSON is decoded to. By default, the type of `default`.
        lifetime: With `"run"`, the state is reset to the default when the run ends.
        migrate: Converts stored JSON to a value of the type, if the JSON does not match the type or
            has a field that the type does not know.

    Raises:
        RenderError: Another mounted component uses `name` in the same scope.
        StateError: The default cannot be stored, or the stored value does not match the type.
    """
    scope = get_scope("use_state")
    return _declare_state(scope, name, default, type, lifetime, migrate, is_shared=False)


@overload
def use_shared_state[T](
    name: str,
    default: object,
    *,
    type: TypeForm[T],
    lifetime: Lifetime = ...,
    migrate: Callable[[Any], T] | None = ...,
) -> State[T]: ...
@overload
def use_shared_state[T](
    name: str,
    default: Callable[[], T],
    *,
    lifetime: Lifetime = ...,
    migrate: Callable[[Any], T] | None = ...,
) -> State[T]: ...
@overload
def use_shared_state[T](
    name: str, default: T, *, lifetime: Lifetime = ..., migrate: Callable[[Any], T] | None = ...
) -> State[T]: ...
def use_shared_state(
    name: str,
    default: Any,
    *,
    type: Any = None,
    lifetime: Lifetime = "conversation",
    migrate: Callable[[Any], Any] | None = None,
) -> State[Any]:
    """Like `use_state`, but any number of components may use `name`, regardless of their keys."""
    scope = get_scope("use_shared_state")
    return _declare_state(scope, name, default, type, lifetime, migrate, is_shared=True)


def _declare_state(
    scope: Scope,
    name: str,
    default: Any,
    value_type: Any,
    lifetime: Lifetime,
    migrate: Callable[[Any], Any] | None,
    *,
    is_shared: bool,
) -> State[Any]:
    if type(name) is not str:
        raise UsageError("State is found by name. Give one first, as in use_state('count', 0).")
    key = build_state_key("" if is_shared else scope.key_prefix, name, lifetime)
    scope.render_pass.claim_state(key, name, scope.path, is_shared=is_shared)
    scope.state_keys.append(key)
    is_factory = callable(default)
    if not value_type:
        if is_factory:
            default = default()  # The type is inferred from the result.
        value_type = Any if default is None else type(default)
    store = scope.render_pass.state
    definition = StateDefinition(
        key=key,
        name=name,
        path=scope.path,
        default=default,
        value_type=value_type,
        migrate=migrate,
        spare_copies=store.spare_copies,
        verified_texts=store.verified_texts,
    )
    cell = store.get_cell(definition)  # Loading now makes an invalid value fail the render.
    if is_factory and cell.base_text is None and not cell.is_written:
        store.write_value(definition, cell.read_value())
    return State(store, definition)
