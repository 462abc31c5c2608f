"""Calling user functions that may be sync or async."""

import asyncio
import contextvars
import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any

_MAX_THREADS = 256


def is_async(function: Callable[..., Any]) -> bool:
    """Return `inspect.iscoroutinefunction(function)`, with a fast path for plain functions."""
    if type(function) is FunctionType:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function)


async def await_if_needed(value: Any) -> Any:
    """Return `value`, or its result if it is awaitable."""
    return await value if inspect.isawaitable(value) else value


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with `args` and `kwargs`, and return its result.

    An async function is awaited. A sync function runs in a thread, with the caller's context
    variables, and its result is awaited if it is awaitable.
    """
    if is_async(function):
        return await function(*args, **kwargs)
    call = functools.partial(contextvars.copy_context().run, _call_sync, function, args, kwargs)
    result = await asyncio.get_running_loop().run_in_executor(_get_thread_pool(os.getpid()), call)
    return await await_if_needed(result)


def _call_sync(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot carry it, and would never complete.
        raise RuntimeError("The function raised StopIteration.") from error


@functools.cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of the process `process_id`, since a forked process inherits no threads.

    The event loop's default executor has so few threads that slow tools would exhaust it.
    """
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="viewfinder-tool")
