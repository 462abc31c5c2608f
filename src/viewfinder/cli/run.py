"""The `run` subcommand: sends one prompt or answer, and prints the run."""

import json
import shlex
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TextIO

from msgspec.structs import asdict

from viewfinder import (
    Agent,
    Answer,
    Conversation,
    Pending,
    RunResult,
    UsageError,
    ViewfinderError,
    to_json,
)
from viewfinder.cli.process import (
    STDERR_FD,
    STDIN_FD,
    ExitCode,
    are_terminals,
    print_notice,
    reserve_stdout,
)
from viewfinder.cli.selection import ConversationSelector
from viewfinder.tui import Lines


@dataclass(frozen=True, kw_only=True)
class RunCommand:
    """The parsed arguments of `viewfinder run`."""

    selector: ConversationSelector
    prompt: str
    answer: Answer | None
    """The answer to the open waits, from `--approve`, `--reject` or `--answer`."""
    approve_all: bool
    as_json: bool
    resume_command: list[str]
    """The start of the command line that is suggested for resuming the run."""

    @property
    def has_prompt(self) -> bool:
        return bool(self.prompt.strip())


def build_resume_command(file: str, *, model: str | None, store: str | None) -> list[str]:
    """Return the arguments of a `run` command with the same `file`, `model` and `store`."""
    arguments = ["viewfinder", "run", file]
    if model:
        arguments += ["--model", model]
    if store:
        arguments += ["--store", "URL" if "://" in store else store]  # A URL may hold a password.
    return arguments


def parse_answer_options(
    *, approve: bool, reject: bool, reason: str | None, answer_text: str | None
) -> Answer | None:
    """Convert `--approve`, `--reject`, `--reason` and `--answer` into an answer, if any is given.

    Raises:
        UsageError: The options conflict.
    """
    option_count = sum([approve, reject, answer_text is not None])
    if option_count > 1:
        raise UsageError("Pass only one of --approve, --reject and --answer.")
    if reason is not None and not reject:
        raise UsageError("--reason is the reason for a rejection. Add --reject.")
    if option_count == 0:
        return None
    return Answer(approve=not reject, value=answer_text, reason=reason)


async def execute_run(agent: Agent, command: RunCommand) -> ExitCode:
    """Send the prompt, answer the open waits or resume, and print the run until it stops.

    Returns:
        The exit code for the status of the last run.

    Raises:
        UsageError: `command` has conflicting arguments, or nothing to send or answer.
        ViewfinderError: The run failed.
    """
    _validate_command(command)
    stdout = reserve_stdout()
    lines = Lines(
        None if command.as_json else stdout, interactive=are_terminals(STDIN_FD, STDERR_FD)
    )
    async with aclosing(agent):
        conversation = await command.selector.select_local_conversation(agent)
        try:
            await lines.skip_logged_events(conversation)
            initial_usage = await _get_token_counts(conversation)
            result = await _start_run(lines, conversation, command)
            result = await lines.resolve_waits(
                conversation, result, approve_all=command.approve_all
            )
        except ViewfinderError as error:
            if command.as_json:
                failure = {"conversation": conversation.id, "status": "failed", "error": str(error)}
                _print_json(failure, stdout)
            raise
        if command.as_json:
            final_usage = await _get_token_counts(conversation)
            usage = {name: count - initial_usage[name] for name, count in final_usage.items()}
            _print_json(_build_summary(result, lines, usage), stdout)
    _print_resume_hint(result, command.resume_command)
    return ExitCode.from_status(result.status)


def _validate_command(command: RunCommand) -> None:
    if command.answer and (command.prompt or not command.selector.is_specified):
        raise UsageError("To answer a wait, pass --continue or --conversation ID, and no PROMPT.")
    if not (command.has_prompt or command.selector.is_specified):
        raise UsageError("There is nothing to send. Pass a PROMPT, or pipe text to stdin.")


async def _start_run(
    lines: Lines, conversation: Conversation, command: RunCommand
) -> RunResult[Any]:
    """Send, resume or answer, and print the run until it finishes or waits."""
    if command.has_prompt:
        return await lines.follow(conversation.send(command.prompt))
    info = await conversation.info()
    if info.seq == 0:
        raise UsageError(
            f"There is no conversation {conversation.id!r}. Pass a PROMPT to start it."
        )
    if command.answer is None:
        return await lines.follow(conversation.resume())
    return await _answer_open_waits(lines, conversation, command.answer)


async def _answer_open_waits(
    lines: Lines, conversation: Conversation, answer: Answer
) -> RunResult[Any]:
    """Apply a value to the first matching wait, and an approval or a rejection to all of them.

    Detached waits are answered only if no other wait is open.
    """
    has_value = answer.value is not None
    open_waits = await conversation.pending()
    blocking_waits = [wait for wait in open_waits if not wait.detached]
    waits = [wait for wait in blocking_waits or open_waits if _can_answer(answer, wait)]
    if not waits:
        kind = "question" if has_value else "approval"
        raise UsageError(f"The conversation {conversation.id!r} has no open {kind}.")
    if has_value:
        waits = waits[:1]
    for wait in waits:
        result = await lines.answer_wait(conversation, wait, answer)
    return result


def _can_answer(answer: Answer, wait: Pending) -> bool:
    if not answer.approve:
        return True  # Any kind of wait can be rejected.
    if answer.value is None:
        return wait.kind == "approval"
    return wait.kind != "approval"


async def _get_token_counts(conversation: Conversation) -> dict[str, int]:
    snapshot = await conversation.snapshot()
    return asdict(snapshot.context.usage)


def _build_summary(result: RunResult[Any], lines: Lines, usage: dict[str, int]) -> object:
    """Return the output of `--json`."""
    return to_json(
        {
            "conversation": result.conversation,
            "status": result.status,
            "reason": result.reason,
            "text": result.text,
            "call_error": result.call_error,
            "ticks": result.ticks,
            "pending": result.pending,
            "sources": result.sources,
            "usage": usage,
            "tool_calls": lines.tool_calls,
        }
    )


def _print_json(value: object, stream: TextIO) -> None:
    print(json.dumps(value), file=stream, flush=True)


def _print_resume_hint(result: RunResult[Any], resume_command: list[str]) -> None:
    command_line = shlex.join([*resume_command, "--conversation", result.conversation])
    if result.status == "waiting":
        needs_approval = any(
            wait.kind == "approval" and not wait.detached for wait in result.pending
        )
        option = "--approve" if needs_approval else "--answer TEXT"
        print_notice(f"To go on: {command_line} {option} (or --reject)")
    elif result.reason == "max_ticks":
        print_notice(f"To go on: {command_line}")
