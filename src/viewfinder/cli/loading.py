"""Imports the object that a target names: `file.py`, `file.py:name` or `module:name`."""

import importlib
import importlib.util
import sys
from contextlib import redirect_stdout
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from viewfinder import Agent, UsageError, ViewfinderError
from viewfinder.cli.storage import prepare_default_store_path
from viewfinder.stores import open_store


class _Target(NamedTuple):
    location: str
    """A file path or a dotted module name."""
    name: str
    """An attribute of that module."""


def load_agent(target: str, *, model: str | None = None, store: str | None = None) -> Agent:
    """Import an agent, and give it a durable store if it has none.

    Args:
        target: `file.py`, `file.py:name` or `module:name`. The default name is `agent`.
        model: Replaces the agent's model.
        store: A SQLite path or a PostgreSQL URL that replaces the agent's store.

    Raises:
        UsageError: The import failed, or `target` does not name an `Agent`.
    """
    location, name = _parse_target(target, default_name="agent")
    with redirect_stdout(sys.stderr):  # Stdout is reserved for the command's result.
        module = _import_location(location)
    agent = _get_agent(module, location, name)
    if model is not None:
        agent.model = model
    if store is not None:
        agent.store = open_store(store)
    elif not agent.store.durable:
        source_file = Path(module.__file__ or location)
        agent.store = open_store(prepare_default_store_path(source_file, name))
    return agent


def load_object(target: str, *, default_name: str) -> object:
    """Import the object that `target` names, or its `default_name` if it has no `:name` part.

    Raises:
        UsageError: The import failed, or the module does not define the name.
    """
    location, name = _parse_target(target, default_name=default_name)
    value = getattr(_import_location(location), name, None)
    if value is None:
        raise UsageError(f"{location} defines no `{name}`. Specify a name, as in {location}:NAME.")
    return value


def _parse_target(target: str, *, default_name: str) -> _Target:
    location, _, name = target.rpartition(":")
    if location and name.isidentifier():
        return _Target(location, name)
    return _Target(target, default_name)


def _get_agent(module: ModuleType, location: str, name: str) -> Agent:
    value = getattr(module, name, None)
    if isinstance(value, Agent):
        return value
    if hasattr(module, name):
        problem = f"`{name}` in {location} is a {type(value).__name__}, not an Agent"
    else:
        problem = f"{location} defines no `{name}`"
    candidates = [
        f"{location}:{attribute_name}"
        for attribute_name, attribute in vars(module).items()
        if isinstance(attribute, Agent)
    ]
    if candidates:
        raise UsageError(f"{problem}. Specify one of: {', '.join(candidates)}.")
    raise UsageError(f"{problem}. Add `{name} = Agent(...)` to it.")


def _import_location(location: str) -> ModuleType:
    """Import the file or module at `location`, and convert its failures to `UsageError`."""
    path = Path(location).expanduser()
    is_file = path.is_file()
    if not (is_file or _is_module_name(location)):
        raise UsageError(f"There is no file {location}. Pass a Python file, or module:name.")
    try:
        if is_file:
            return _import_file(path.resolve())
        _prepend_to_sys_path(Path.cwd())
        return importlib.import_module(location)
    except ViewfinderError:
        raise
    except Exception as error:
        if _is_module_missing(location, error):
            raise UsageError(f"There is no file or module {location}. Check its name.") from None
        raise UsageError(f"Could not load {location}. {type(error).__name__}: {error}") from error


def _is_module_name(location: str) -> bool:
    is_dotted_name = all(part.isidentifier() for part in location.split("."))
    return is_dotted_name and Path(location).suffix.lower() != ".py"


def _is_module_missing(module_name: str, error: Exception) -> bool:
    """Return whether `error` is about `module_name` or a parent, not about one of its imports."""
    return isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")


def _import_file(path: Path) -> ModuleType:
    """Import `path` under the name that its siblings would use, so that it executes only once."""
    import_root = path.parent
    package_parts: list[str] = []
    while (import_root / "__init__.py").is_file():
        package_parts.insert(0, import_root.name)
        import_root = import_root.parent
    _prepend_to_sys_path(import_root)
    _prepend_to_sys_path(path.parent)

    module_name = ".".join([*package_parts, path.stem])
    loaded_module = sys.modules.get(module_name)
    if loaded_module is not None:
        if getattr(loaded_module, "__file__", None) == str(path):
            return loaded_module
        # The name belongs to another loaded module, as for a file called json.py.
        module_name = f"_viewfinder_{path.stem}"
    if package_parts:
        importlib.import_module(".".join(package_parts))
        if module_name in sys.modules:  # The package's `__init__` imported it.
            return sys.modules[module_name]
    return _execute_module(module_name, path)


def _execute_module(module_name: str, path: Path) -> ModuleType:
    """Execute the source file `path`, whatever its suffix, and register it as `module_name`."""
    loader = SourceFileLoader(module_name, str(path))
    spec = ModuleSpec(module_name, loader, origin=str(path))
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    loader.exec_module(module)
    return module


def _prepend_to_sys_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
