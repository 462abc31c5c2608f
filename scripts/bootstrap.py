"""Setup code that the scripts share. It needs only the standard library, and writes to .tools/.

The scripts are started by whichever Python the user has. They use only syntax that Python 3.7 can
parse, so that an old interpreter reaches the version check below.
"""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

if sys.version_info < (3, 15):
    sys.exit(
        f"Viewfinder needs Python 3.15 or newer, but {sys.executable} is Python "
        f"{sys.version_info.major}.{sys.version_info.minor}. "
        "Install Python 3.15, and run this script with it."
    )

PROJECT_ROOT = Path(__file__).resolve().parent.parent
TOOLS_DIRECTORY = PROJECT_ROOT / ".tools"
_VENV_BIN = "Scripts" if os.name == "nt" else "bin"
_UV_REQUIREMENT = "uv>=0.14,<0.15"
_INTERRUPTED_EXIT_CODE = 128 + signal.SIGINT


class SetupError(Exception):
    """A dependency could not be found or installed. The message names the fix."""


def run_script(main: Callable[[list[str]], int]) -> None:
    """Call `main` with the command-line arguments, and exit with its result.

    A `SetupError` or Ctrl-C ends the process without a traceback.
    """
    try:
        sys.exit(main(sys.argv[1:]))
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)


def report_progress(message: str) -> None:
    """Print `message` to stderr. Stdout is reserved for the program that the script runs."""
    print(f"==> {message}", file=sys.stderr, flush=True)


def run_setup_command(*command: str | Path, **environment: str) -> None:
    """Run `command` in the project root, with additional `environment` variables.

    Raises:
        SetupError: The exit code was not 0. The message contains the command's output.
    """
    result = subprocess.run(
        command,
        cwd=PROJECT_ROOT,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        command_line = shlex.join(map(str, command))
        raise SetupError(f"{result.stdout}\nExit code {result.returncode} from: {command_line}")


def ensure_uv() -> Path:
    """Return the path of the private uv executable, installing it on first use."""
    prefix = TOOLS_DIRECTORY / "uv"
    if not prefix.exists():
        report_progress("Installing uv into .tools/")
        _install_uv(prefix)
    return prefix / "bin" / "uv"


def _install_uv(prefix: Path) -> None:
    """Install uv with an atomic rename, so that an interrupted install leaves no `prefix`."""
    prefix.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as temporary_directory:
        python = _get_python_with_pip(venv=Path(temporary_directory, "venv"))
        target = Path(temporary_directory, "uv")
        pip_install = (python, "-m", "pip", "install", "--no-user", "--target", target)
        run_setup_command(*pip_install, _UV_REQUIREMENT, PIP_REQUIRE_VIRTUALENV="false")
        if not prefix.exists():  # A concurrent script may have installed it.
            target.rename(prefix)


def _get_python_with_pip(venv: Path) -> Path:
    """Return this interpreter if it has pip, or else that of a new environment at `venv`."""
    if importlib.util.find_spec("pip"):
        return Path(sys.executable)
    if not importlib.util.find_spec("ensurepip"):
        raise SetupError(
            f"{sys.executable} has neither pip nor venv. On Debian or Ubuntu, run "
            "`sudo apt-get install python3-venv`, then try again."
        )
    run_setup_command(sys.executable, "-m", "venv", venv)
    return venv / _VENV_BIN / "python"


def activate_environment(name: str, *sync_options: str) -> None:
    """Synchronize a virtual environment with uv.lock, and put it and uv first on PATH.

    Args:
        name: The environment's directory name in .tools/.
        sync_options: Options of `uv sync` that select extras and dependency groups.
    """
    uv = ensure_uv()
    venv = TOOLS_DIRECTORY / name
    if not venv.exists():
        report_progress(f"Installing Python packages into .tools/{name}/")
    uv_sync = (uv, "sync", "--frozen", "--compile-bytecode", "--python", sys.executable)
    run_setup_command(*uv_sync, *sync_options, UV_PROJECT_ENVIRONMENT=str(venv))
    os.environ["VIRTUAL_ENV"] = str(venv)
    prepend_to_path(uv.parent)
    prepend_to_path(venv / _VENV_BIN)


def prepend_to_path(directory: Path) -> None:
    """Put `directory` first on PATH, for this process and its children."""
    os.environ["PATH"] = f"{directory}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def resolve_program(name: str) -> str:
    """Return the full path of the program `name`.

    Windows needs a full path to start npm, and to honour a changed PATH.

    Raises:
        SetupError: The program is not on PATH.
    """
    path = shutil.which(name)
    if path is None:
        raise SetupError(f"{name} is not on PATH. Install it, then try again.")
    return path
