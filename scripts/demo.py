"""Install the demos' dependencies, then run one demo on the local model.

python3 scripts/demo.py [OPTIONS]       the invoices app, in your browser
python3 scripts/demo.py todo            chat with the to-do agent
python3 scripts/demo.py todo PROMPT     give the to-do agent one task
"""

import os
import subprocess

from bootstrap import PROJECT_ROOT, activate_environment, resolve_program, run_script

_SYNC_OPTIONS = ("--no-default-groups", "--extra=local", "--extra=server", "--group=demo")


def main(arguments: list[str]) -> int:
    """Run the demo that `arguments` name, and return its exit code."""
    activate_environment("demo", *_SYNC_OPTIONS)
    command = _build_command(arguments)
    os.chdir(PROJECT_ROOT)
    if os.name == "posix":
        os.execv(command[0], command)  # Ctrl-C and other signals then reach only the demo.
    return subprocess.call(command)


def _build_command(arguments: list[str]) -> list[str]:
    if arguments[:1] != ["todo"]:
        return [resolve_program("python"), "-m", "examples.invoices", *arguments]
    todo_arguments = arguments[1:]
    subcommand = "run" if todo_arguments else "chat"
    return [resolve_program("viewfinder"), subcommand, "examples/todo.py", *todo_arguments]


if __name__ == "__main__":
    run_script(main)
