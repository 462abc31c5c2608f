"""Formats an exception as a short message instead of a traceback."""

import site
import sysconfig
import traceback
from pathlib import Path

from viewfinder import UsageError, ViewfinderError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def format_error(error: BaseException) -> str:
    """Return the message of `error`, and the file and line of the user code that raised it.

    The location is omitted for a failure outside user code, such as a model or store error. For
    an exception group, only the first exception is formatted.
    """
    if isinstance(error, BaseExceptionGroup):
        return format_error(error.exceptions[0])
    if isinstance(error, UsageError):
        message = str(error)
    elif isinstance(error, ViewfinderError | ImportError):
        return str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    frame = _find_innermost_user_frame(error)
    if frame is None:
        return message
    return f"{message}\n  at {frame.filename}:{frame.lineno}"


def _find_innermost_user_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Search the traceback of the cause of `error` first, and then its own."""
    frames = list(traceback.extract_tb(error.__traceback__))
    if error.__cause__:
        frames += traceback.extract_tb(error.__cause__.__traceback__)
    return next((frame for frame in reversed(frames) if _is_user_file(frame.filename)), None)


def _is_user_file(filename: str) -> bool:
    library_directories = [
        str(_PACKAGE_DIRECTORY),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    ]
    path = Path(filename)
    return filename.endswith(".py") and not any(map(path.is_relative_to, library_directories))
