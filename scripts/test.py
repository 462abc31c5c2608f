"""Install the checks' dependencies, then run every check. Arguments are passed to pytest.

Usage: python3 scripts/test.py [PYTEST ARGUMENTS]
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import programs
from bootstrap import (
    PROJECT_ROOT,
    SetupError,
    activate_environment,
    ensure_uv,
    report_progress,
    resolve_program,
    run_script,
    run_setup_command,
)

_NPM_PROJECTS = ("web", "tests/gateway/clients")
_NODE_NETWORK_GUARD = PROJECT_ROOT / "tests" / "guards" / "network_guard.cjs"


def main(pytest_arguments: list[str]) -> int:
    """Run every step, even after one fails, so that one run reports every failure."""
    activate_environment("test")
    steps: dict[str, Callable[[], None]] = {
        "Node": programs.ensure_node,
        "Chromium": programs.ensure_chromium,
        "PostgreSQL": programs.ensure_postgres,
        "PgBouncer": programs.ensure_pgbouncer,
        **{f"npm ci in {name}": partial(_install_npm_packages, name) for name in _NPM_PROJECTS},
        "uv.lock": _check_lock_file,
        "ruff check": partial(_run_check, "ruff", "check"),
        "ruff format": partial(_run_check, "ruff", "format", "--check"),
        "mypy": partial(_run_check, "mypy"),
        "lint-imports": partial(_run_check, "lint-imports"),
        "web": _check_web,
        "pytest": partial(_run_check, "pytest", *pytest_arguments),
    }
    failed_steps = []
    for name, run_step in steps.items():
        report_progress(name)
        try:
            run_step()
        except (SetupError, subprocess.CalledProcessError) as error:
            print(error, file=sys.stderr)
            failed_steps.append(name)
    if failed_steps:
        report_progress(f"Failed: {', '.join(failed_steps)}")
        return 1
    report_progress("All checks passed")
    return 0


def _run_check(program: str, *arguments: str, **environment: str) -> None:
    command = [resolve_program(program), *arguments]
    subprocess.run(command, cwd=PROJECT_ROOT, env=os.environ | environment, check=True)


def _check_web() -> None:
    """Run the npm checks under the network guard that pytest gives its Node subprocesses."""
    preload_option = f"--require {json.dumps(str(_NODE_NETWORK_GUARD), ensure_ascii=False)}"
    with tempfile.TemporaryDirectory() as directory:
        violation_log = Path(directory, "violations")
        _run_check(
            "npm",
            "--prefix=web",
            "--no-update-notifier",
            "run",
            "check",
            NODE_OPTIONS=f"{preload_option} {os.environ.get('NODE_OPTIONS', '')}",
            TEST_GUARD_LOG=str(violation_log),
        )
        if violation_log.exists():
            sys.stderr.write(violation_log.read_text())
            raise SetupError("The web checks tried to reach a host outside loopback.")


def _check_lock_file() -> None:
    run_setup_command(ensure_uv(), "lock", "--check", "--python", sys.executable)


def _install_npm_packages(relative_directory: str) -> None:
    """Run `npm ci`, unless it has already run for the same package.json and lock file."""
    directory = PROJECT_ROOT / relative_directory
    manifests = b"".join(path.read_bytes() for path in sorted(directory.glob("package*.json")))
    digest = hashlib.sha256(manifests).hexdigest()
    stamp_file = directory / "node_modules" / f".installed-{digest}"
    if not stamp_file.exists():
        npm = resolve_program("npm")
        run_setup_command(npm, "--prefix", directory, "ci", "--no-audit", "--no-fund")
        stamp_file.touch()


if __name__ == "__main__":
    run_script(main)
