"""Error messages for optional dependencies that are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


def describe_missing_extra(feature: str, extra: str, module_name: str | None) -> str:
    """Return the message for `feature`, which cannot import `module_name` without `extra`."""
    return (
        f"{feature} needs {module_name or 'a package that is not installed'}. "
        f'In the Viewfinder checkout, run: pip install ".[{extra}]"'
    )


@contextmanager
def require_extra(feature: str, extra: str) -> Iterator[None]:
    """Wrap the imports that `feature` needs from the optional dependency group `extra`.

    Raises:
        ImportError: A module is missing. The message names the command that installs `extra`.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(describe_missing_extra(feature, extra, error.name)) from error
