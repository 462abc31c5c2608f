"""Signals: reactive values within one process."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from viewfinder.records.errors import UsageError
from viewfinder.records.text import ValueHolder
from viewfinder.tree.hooks import identify_call, memoize_value, use_effect, use_memo
from viewfinder.tree.scope import get_scope
from viewfinder.tree.slots import copy_deps

_MAX_EFFECT_ROUNDS = 100
_NOT_COMPUTED = sentinel("_NOT_COMPUTED")

# Dicts with None values are sets that keep their insertion order.
type _EffectQueue = dict[_Effect, None]

_current_observer: ContextVar[_Observer | None] = ContextVar("viewfinder_observer", default=None)
_current_batch: ContextVar[_EffectQueue | None] = ContextVar("viewfinder_batch", default=None)


class _Observable(ValueHolder):
    """A value that records which observers read it."""

    def __init__(self) -> None:
        self._observers: dict[_Observer, None] = {}

    def _track_read(self) -> None:
        if observer := _current_observer.get():
            self._observers[observer] = None
            observer._add_dependency(self)

    def _remove_observer(self, observer: _Observer) -> None:
        self._observers.pop(observer, None)

    def _notify_observers(self) -> None:
        with batch():
            for observer in list(self._observers):
                observer._on_dependency_changed()


class _Observer:
    """A computation that depends on the observables that it last read."""

    _dependencies: list[_Observable]

    def _on_dependency_changed(self) -> None:
        raise NotImplementedError

    def _add_dependency(self, dependency: _Observable) -> None:
        self._dependencies.append(dependency)

    def _clear_dependencies(self) -> None:
        for dependency in self._dependencies:
            dependency._remove_observer(self)
        self._dependencies = []

    def _call_with_tracking[T](self, function: Callable[[], T]) -> T:
        """Call `function`, and replace the dependencies by the observables that it reads."""
        self._clear_dependencies()
        return _call_with_observer(self, function)


def _call_with_observer[T](observer: _Observer | None, function: Callable[[], T]) -> T:
    token = _current_observer.set(observer)
    try:
        return function()
    finally:
        _current_observer.reset(token)


class Signal[T](_Observable):
    """A value that notifies the effects and computed values that read it when it changes."""

    def __init__(self, value: T) -> None:
        super().__init__()
        self._value = value

    @property
    def value(self) -> T:
        """The current value. An effect or a computed value that reads it depends on it."""
        self._track_read()
        return self._value

    def set(self, value: T) -> None:
        """Replace the value, and notify the dependents unless `value` is equal to the old one."""
        if value is not self._value and value != self._value:
            self._value = value
            self._notify_observers()

    def update(self, change: Callable[[T], T]) -> None:
        """Replace the value by `change(value)`."""
        self.set(change(self._value))


class Computed[T](_Observable, _Observer):
    """A value derived from signals. It is computed on first read, and cached until they change."""

    def __init__(self, function: Callable[[], T]) -> None:
        super().__init__()
        self._function = function
        self._dependencies = []
        self._cached_value: T | _NOT_COMPUTED = _NOT_COMPUTED
        self._is_computing = False

    @property
    def value(self) -> T:
        """The function's result. It raises `UsageError` if the function reads this value."""
        if self._is_computing:
            raise UsageError("A computed value reads itself. Break the cycle.")
        self._track_read()
        if self._cached_value is _NOT_COMPUTED:
            self._is_computing = True
            try:
                self._cached_value = self._call_with_tracking(self._function)
            finally:
                self._is_computing = False
        return self._cached_value

    def _on_dependency_changed(self) -> None:
        self._invalidate_cache()

    def _invalidate_cache(self) -> None:
        self._cached_value = _NOT_COMPUTED
        self._clear_dependencies()
        self._notify_observers()


class _Effect(_Observer):
    """A function that is rerun at the end of a batch in which one of its dependencies changed."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function: Callable[[], Any] = function
        self._dependencies = []
        self._cleanup: object = None

    def _on_dependency_changed(self) -> None:
        queue = _current_batch.get()
        assert queue is not None
        queue[self] = None

    def run_function(self) -> None:
        cleanup = self._cleanup
        self._cleanup = None
        if callable(cleanup):
            untracked(cleanup)
        self._cleanup = self._call_with_tracking(self._function)

    def dispose_effect(self) -> None:
        # The effect may still be queued, so its function is replaced by one that reads nothing.
        self._function = lambda: None
        self.run_function()


def signal[T](value: T) -> Signal[T]:
    """Create a signal with the initial `value`. Setting it never starts a model call."""
    return Signal(value)


def computed[T](function: Callable[[], T]) -> Computed[T]:
    """Create a value that is derived from the signals that `function` reads."""
    return Computed(function)


def effect(function: Callable[[], Any]) -> Callable[[], None]:
    """Run `function` now, and again whenever a signal that it read changes.

    Args:
        function: It may return a cleanup function, which is called before the next run.

    Returns:
        A function that cleans up the effect and stops it.
    """
    new_effect = _Effect(function)
    with batch():
        new_effect.run_function()
    return new_effect.dispose_effect


@contextmanager
def batch() -> Iterator[None]:
    """Defer effects until the outermost batch ends, then run each once.

    Raises:
        UsageError: The effects keep triggering each other.
    """
    if _current_batch.get() is not None:
        yield
        return
    queue: _EffectQueue = {}
    token = _current_batch.set(queue)
    try:
        yield
    finally:
        try:
            _run_queued_effects(queue)
        finally:
            _current_batch.reset(token)


def _run_queued_effects(queue: _EffectQueue) -> None:
    for _ in range(_MAX_EFFECT_ROUNDS):
        if not queue:
            return
        effects = list(queue)
        queue.clear()
        for queued_effect in effects:
            queued_effect.run_function()
    raise UsageError("An effect keeps changing a signal that it reads. Read it with untracked().")


def untracked[T](function: Callable[[], T]) -> T:
    """Return `function()`, without creating a dependency on the signals that it reads."""
    return _call_with_observer(None, function)


def use_signal[T](value: T, *, key: Hashable = None) -> Signal[T]:
    """Return a signal that starts as `value` and lasts while the component is mounted.

    In a loop, `key` identifies the call from one render to the next.
    """
    return use_memo(lambda: Signal(value), key=key)


def use_computed[T](
    function: Callable[[], T], deps: tuple[Any, ...] = (), *, key: Hashable = None
) -> Computed[T]:
    """Return `computed(function)`, which lasts until `deps` change or the component unmounts.

    In a loop, `key` identifies the call from one render to the next.
    """
    scope = get_scope("use_computed")
    copied_deps = copy_deps(deps)
    slot_key = identify_call(scope, function, copied_deps, key)
    value = memoize_value(scope, slot_key, lambda: Computed(function), copied_deps)
    use_effect(lambda: value._invalidate_cache, [value], key=key)  # The cleanup unsubscribes it.
    return value
