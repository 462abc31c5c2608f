"""The `bash` tool. Its docstring is sent to the model."""

import asyncio
import codecs
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping
from typing import Annotated, Any, override

from annotated_types import Gt

from viewfinder import Access, Tool, ToolContext, ToolError, tool
from viewfinder.kit.coding.limits import MAX_RESULT_CHARACTERS
from viewfinder.kit.coding.workspace import Workspace

# An allow-list, because a secret can have any name.
_INHERITED_VARIABLE_PATTERN = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LANGUAGE|LC_[A-Z]+|XDG_[A-Z]+_(HOME|DIRS)"
    r"|(MAN|PYTHON|GO|CLASS|NODE_|LD_LIBRARY_|PKG_CONFIG_)?PATH|GOROOT|VIRTUAL_ENV|CONDA_PREFIX"
    r"|(JAVA|CARGO|RUSTUP|GEM|ANDROID|PNPM)_HOME|(PYENV|RBENV|DOTNET)_ROOT|NVM_DIR"
    r"|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS|(?i:(HTTPS?|ALL|NO)_PROXY)"
)
_NONINTERACTIVE_ENVIRONMENT = frozendict(
    TERM="dumb", NO_COLOR="1", PAGER="cat", GIT_TERMINAL_PROMPT="0"
)
_MAX_HEAD_LENGTH = MAX_RESULT_CHARACTERS // 5
_MAX_TAIL_LENGTH = MAX_RESULT_CHARACTERS - _MAX_HEAD_LENGTH
_PROGRESS_INTERVAL = 0.1
_MAX_PROGRESS_LENGTH = 8000
_DRAIN_TIMEOUT = 0.25


def create_bash_tool(
    workspace: Workspace, env: Mapping[str, str], max_timeout: float
) -> Tool[..., Any]:
    """Create the `bash` tool for `workspace`.

    Args:
        workspace: Commands start in its root.
        env: Environment variables to add to the inherited ones.
        max_timeout: The maximum timeout of a command, in seconds.
    """
    root = str(workspace.root)

    @tool(name="bash", access=lambda arguments: Access("shell", arguments["command"], root))
    async def run_command(
        command: str,
        timeout: Annotated[float, Gt(0)] = 120,
        context: ToolContext | None = None,
    ) -> str:
        """Run a command in a new shell in the project's folder, and give its output.

        Nothing can be typed into it, and whatever it leaves in the background is stopped. So
        start a server and use it in one command.

        Args:
            timeout: In seconds.
        """
        return await _run_shell(
            command,
            directory=root,
            environment=_build_environment(env),
            timeout=min(timeout, max_timeout),
            on_progress=context.progress if context else None,
        )

    return run_command


def _build_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if _is_inherited(name, value)}
    return {**inherited, **_NONINTERACTIVE_ENVIRONMENT, **overrides}


def _is_inherited(name: str, value: str) -> bool:
    has_proxy_credentials = name.upper().endswith("_PROXY") and "@" in value
    return _INHERITED_VARIABLE_PATTERN.fullmatch(name) is not None and not has_proxy_credentials


async def _run_shell(
    command: str,
    *,
    directory: str,
    environment: Mapping[str, str],
    timeout: float,
    on_progress: Callable[[str], None] | None,
) -> str:
    """Run `command` in its own process group, kill the group, and return the tool's result."""
    collector = _OutputCollector(on_progress)
    shell = shutil.which("bash") or "sh"
    try:
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: collector,
            shell,
            "-c",
            "--",
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            cwd=directory,
            env=environment,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not start: {error}.") from error
    try:
        await asyncio.wait([collector.exited], timeout=timeout)
        has_timed_out = not collector.exited.done()
        if not has_timed_out:
            # A child, such as the `tee` of `> >(tee log)`, may still be writing output.
            await asyncio.wait([collector.pipe_closed], timeout=_DRAIN_TIMEOUT)
    finally:
        had_live_processes = _kill_process_group(transport.get_pid())
        try:
            await asyncio.wait([collector.exited, collector.pipe_closed], timeout=_DRAIN_TIMEOUT)
        finally:
            transport.close()
            collector.flush_progress()

    lines = [collector.format_output()]
    if has_timed_out:
        lines.append(f"[Stopped: it timed out after {timeout:g} s.]")
    else:
        if return_code := transport.get_returncode():
            lines.append(_format_return_code(return_code))
        if had_live_processes:
            lines.append("[The shell exited, so its background jobs were stopped.]")
    return "\n".join(filter(None, lines)) or "[No output.]"


def _format_return_code(return_code: int) -> str:
    if return_code < 0:
        return f"[Killed by signal {-return_code}.]"
    return f"[Exit code {return_code}.]"


def _kill_process_group(group_id: int) -> bool:
    """Send SIGKILL to the group, and return whether it had any process."""
    try:
        os.killpg(group_id, signal.SIGKILL)
    except ProcessLookupError, PermissionError:
        return False
    return True


class _OutputCollector(asyncio.SubprocessProtocol):
    """Keeps the head and tail of a command's output, and reports new output in batches."""

    def __init__(self, on_progress: Callable[[str], None] | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self.pipe_closed: asyncio.Future[None] = self._loop.create_future()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._head = ""
        self._tail = ""
        self._total_length = 0
        self._on_progress = on_progress
        self._unreported_output = ""
        self._progress_timer: asyncio.TimerHandle | None = None

    @override
    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._append_text(self._decoder.decode(data))

    @override
    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._append_text(self._decoder.decode(b"", final=True))
        self.pipe_closed.set_result(None)

    @override
    def process_exited(self) -> None:
        self.exited.set_result(None)

    def flush_progress(self) -> None:
        """Pass the output that has not been reported yet to `on_progress`."""
        if self._progress_timer:
            self._progress_timer.cancel()
            self._progress_timer = None
        output = self._unreported_output
        self._unreported_output = ""
        if output and self._on_progress:
            self._on_progress(output)

    def format_output(self) -> str:
        """Return the head and tail, with a note between them if any output was omitted."""
        omitted_length = self._total_length - len(self._head) - len(self._tail)
        note = ""
        if omitted_length:
            note = (
                f"\n[{omitted_length} characters left out. "
                "To see all, send the output to a file.]\n"
            )
        return (self._head + note + self._tail).rstrip("\n")

    def _append_text(self, text: str) -> None:
        head_capacity = _MAX_HEAD_LENGTH - len(self._head)
        self._head += text[:head_capacity]
        self._tail = (self._tail + text[head_capacity:])[-_MAX_TAIL_LENGTH:]
        self._total_length += len(text)
        self._unreported_output = (self._unreported_output + text)[-_MAX_PROGRESS_LENGTH:]
        if self._progress_timer is None:
            self._progress_timer = self._loop.call_later(_PROGRESS_INTERVAL, self.flush_progress)
