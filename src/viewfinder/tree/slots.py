"""What the process-local hooks keep between renders."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from viewfinder.tools.callables import await_if_needed

logger = logging.getLogger("viewfinder")

type Deps = tuple[Any, ...] | None
"""The values that a slot depends on. None means that it is replaced on every render."""


def copy_deps(deps: Sequence[Any] | None) -> Deps:
    """Copy `deps`, so that a later in-place change to a list, dict or set counts as a change."""
    if deps is None:
        return None
    return tuple(dep.copy() if type(dep) in (list, dict, set) else dep for dep in deps)


def are_deps_equal(old: Deps, new: Sequence[Any] | None) -> bool:
    """Return whether a slot that was created for `old` is still valid for `new`."""
    return old is not None and new is not None and old == tuple(new)


@dataclass(slots=True)
class Memo:
    """The value of a `use_memo` or `use_ref` call."""

    deps: Deps
    value: Any


@dataclass(slots=True)
class Fetch:
    """The pending or finished fetch of a `use_data` key."""

    deps: Deps
    task: asyncio.Future[Any]

    @property
    def has_failed(self) -> bool:
        """Whether the task raised an exception or was cancelled."""
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)


class Effect:
    """Code that is set up after a render, and cleaned up when its deps change or it unmounts."""

    __slots__ = ("_cleanup", "_setup", "deps", "is_lifecycle", "path")

    def __init__(
        self, path: str, setup: Callable[[], Any], deps: Deps, *, is_lifecycle: bool
    ) -> None:
        self.path = path
        self.deps = deps
        self.is_lifecycle = is_lifecycle
        """Whether only a render that prepares a tick sets it up."""
        self._setup = setup
        self._cleanup: AsyncExitStack | None = None

    @property
    def is_active(self) -> bool:
        """Whether it is set up."""
        return self._cleanup is not None

    def replace_setup(self, setup: Callable[[], Any]) -> None:
        """Use the latest render's closure, in case the effect is not set up yet."""
        self._setup = setup

    async def run_setup(self) -> None:
        """Call the setup function, and keep the cleanup that it returns or yields to."""
        stack = AsyncExitStack()
        if inspect.isasyncgenfunction(self._setup):
            await stack.enter_async_context(asynccontextmanager(self._setup)())
        elif inspect.isgeneratorfunction(self._setup):
            stack.enter_context(contextmanager(self._setup)())
        else:
            result = self._setup()
            if inspect.iscoroutine(result):  # A task that the effect started is not awaited.
                result = await result
            if callable(result):
                stack.push_async_callback(lambda: await_if_needed(result()))
        self._cleanup = stack

    async def run_cleanup(self) -> None:
        """Undo the setup, if it ran. An exception is logged, not raised."""
        stack = self._cleanup
        if stack is None:
            return
        self._cleanup = None
        try:
            await stack.aclose()
        except Exception:
            logger.exception("%s: an effect's clean-up failed", self.path)


type SlotKey = tuple[str, Hashable]
"""A component's instance id, and the name of a ref or the identity of a hook call."""
type Slots = dict[SlotKey, Memo | Effect]
