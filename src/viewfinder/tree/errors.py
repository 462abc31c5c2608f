"""Attribution of exceptions to components."""

from collections.abc import Callable
from typing import Any, NoReturn

from viewfinder.records.errors import RenderError, StateError, UsageError
from viewfinder.tools.callables import await_if_needed


def raise_render_error(error: Exception, path: str) -> NoReturn:
    """Raise `error` as a `RenderError` of the component `path`, unless it already names one."""
    if isinstance(error, RenderError | StateError):
        raise error
    message = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    raise RenderError(message, path) from error


async def run_callback(path: str, callback: Callable[..., Any], *arguments: Any) -> None:
    """Call a sync or async `callback`, and attribute its exception to the component `path`."""
    try:
        await await_if_needed(callback(*arguments))
    except Exception as error:
        raise_render_error(error, path)
