"""The plain line mode: the model's text goes to one stream, and everything else to stderr."""

import asyncio
import sys
from collections import Counter
from typing import Any, NotRequired, TextIO, TypedDict

from viewfinder import Answer, Conversation, Pending, RunResult
from viewfinder.events import AnyEvent, Outcome, Status
from viewfinder.tui.background import (
    get_last_result,
    is_background_wait,
    list_background_descendants,
    stream_until_idle,
)
from viewfinder.tui.errors import format_error
from viewfinder.tui.line_input import read_line
from viewfinder.tui.reply_writer import ReplyWriter
from viewfinder.tui.slash_commands import (
    COMMON_COMMANDS,
    SlashCommand,
    execute_command,
    parse_command,
)
from viewfinder.tui.text import (
    format_call,
    format_event,
    format_stop_reason,
    format_value,
    printable,
)
from viewfinder.tui.types import AnyConversation, AnyRun, get_status
from viewfinder.tui.waits import (
    format_input_hint,
    format_pending_call,
    format_question,
    get_data_field,
    get_preview_diff,
    parse_answer,
    send_answer,
    should_prompt,
)


class ToolCallSummary(TypedDict):
    """A tool call. It has an `outcome` once it has finished."""

    name: str
    arguments: dict[str, Any]
    outcome: NotRequired[Outcome]


class Lines:
    """Prints runs as plain lines, and prompts the user to answer their waits.

    Args:
        out: The stream for the model's text, or None to discard it.
        interactive: Whether to read answers to waits from standard input.
    """

    def __init__(self, out: TextIO | None, *, interactive: bool = True) -> None:
        self._reply_writer = ReplyWriter(out)
        self._interactive = interactive
        self._tool_calls: dict[str, ToolCallSummary] = {}
        self._printed_seqs: Counter[str] = Counter()
        """The sequence number of the last printed event, by conversation id."""

    @property
    def tool_calls(self) -> list[ToolCallSummary]:
        """The tool calls that were requested or answered so far, in order."""
        return list(self._tool_calls.values())

    async def converse(self, conversation: AnyConversation) -> Status:
        """Process each line of standard input, until end of file or `/quit`.

        A run of `conversation` that is already running or waiting is resumed first.

        Returns:
            The status of the last run, or "failed" if processing it raised an error.
        """
        await self.skip_logged_events(conversation)
        status: Status = "done"
        line: str | None = "" if await get_status(conversation) == "idle" else "/retry"
        while line is not None and line != "/quit":
            if line:
                status = await self._process_line(conversation, line) or status
            line = await read_line("> ")
        return status

    async def follow(self, run: AnyRun) -> RunResult[Any]:
        """Print the events of `run` until it finishes or waits, and return its result.

        On cancellation, or if a write raises `OSError`, the run is aborted.
        """
        last_seq = 0
        try:
            async for event in run:
                self._print_event(event)
                last_seq = event.seq or last_seq
        except asyncio.CancelledError, OSError:
            await run.abort()
            raise
        finally:
            self._reply_writer.close_reply()
        result = await run
        conversation_id = result.conversation
        self._printed_seqs[conversation_id] = max(last_seq, self._printed_seqs[conversation_id])
        self._print_stop_reason(result)
        return result

    async def skip_logged_events(self, conversation: AnyConversation) -> None:
        """Mark the events that are already in the log of `conversation` as printed."""
        if isinstance(conversation, Conversation):
            info = await conversation.info()
            self._printed_seqs[conversation.id] = info.seq

    async def answer_wait(
        self, conversation: AnyConversation, wait: Pending, answer: Answer
    ) -> RunResult[Any]:
        """Submit `answer` to `wait`, print the run that resumes, and return its result."""
        if not wait.child and wait.call not in self._tool_calls:
            self._tool_calls[wait.call] = ToolCallSummary(name=wait.name, arguments=wait.arguments)
        run = send_answer(conversation, wait, answer)
        if isinstance(conversation, Conversation) and await is_background_wait(conversation, wait):
            # `run` belongs to the sub-agent, whose text must not be printed as the reply.
            await run.accepted()
            return await self._print_until_idle(conversation)
        return await self.follow(run)

    async def resolve_waits(
        self, conversation: AnyConversation, result: RunResult[Any], *, approve_all: bool = False
    ) -> RunResult[Any]:
        """Answer waits until the run finishes or no answer is available.

        A detached wait is printed, and never answered. For a local conversation, this also waits
        for background sub-agents and for the runs that their reports start.

        Args:
            conversation: The conversation that `result` belongs to.
            result: The result of the run so far.
            approve_all: Whether to approve every call without a prompt.

        Returns:
            The result of the last run.
        """
        while True:
            result = await self._wait_for_background_runs(conversation, result)
            waits = [wait for wait in result.pending if should_prompt(conversation, wait)]
            if not waits:
                break
            wait, *remaining_waits = waits
            answer = await self._obtain_answer(wait, approve_all=approve_all)
            if answer is None:
                for remaining_wait in remaining_waits:
                    self._print_wait(remaining_wait)
                break
            result = await self.answer_wait(conversation, wait, answer)
        for wait in await conversation.pending():
            if not should_prompt(conversation, wait):
                self._print_notice(format_pending_call(wait))
        return result

    async def _process_line(self, conversation: AnyConversation, line: str) -> Status | None:
        """Return the status of the run that `line` starts, or None if it starts no run."""
        try:
            match parse_command(line):
                case None:
                    run = conversation.send(line)
                case SlashCommand(name="retry"):
                    run = conversation.resume()
                case command:
                    output = await execute_command(conversation, command, COMMON_COMMANDS)
                    self._print_notice(output)
                    return None
            result = await self.follow(run)
            result = await self.resolve_waits(conversation, result)
        except BrokenPipeError:
            raise
        except Exception as error:
            self._print_notice(f"Error: {format_error(error)}")
            return "failed"
        return result.status

    async def _obtain_answer(self, wait: Pending, *, approve_all: bool) -> Answer | None:
        """Approve `wait` or prompt for its answer. Return None if there is no input to read."""
        if approve_all and wait.kind == "approval":
            return Answer(approve=True)
        self._print_wait(wait)
        if not self._interactive:
            return None
        line: str | None = ""
        while line == "":
            line = await read_line(f"{format_input_hint(wait)}: ")
        return None if line is None else parse_answer(wait, line)

    async def _wait_for_background_runs(
        self, conversation: AnyConversation, result: RunResult[Any]
    ) -> RunResult[Any]:
        """Print the runs that background sub-agents start, and return the last run's result."""
        if result.status != "done" or not isinstance(conversation, Conversation):
            return result
        descendants = await list_background_descendants(conversation)
        if not descendants:
            return result
        if any(descendant.status == "running" for descendant in descendants):
            self._print_notice("Waiting for background sub-agents.")
        return await self._print_until_idle(conversation)

    async def _print_until_idle(self, conversation: Conversation) -> RunResult[Any]:
        try:
            self._printed_seqs[conversation.id] = await stream_until_idle(
                conversation,
                after_seq=self._printed_seqs[conversation.id],
                on_event=self._print_event,
            )
        finally:
            self._reply_writer.close_reply()
        result = await get_last_result(conversation)
        self._print_stop_reason(result)
        return result

    def _print_event(self, event: AnyEvent) -> None:
        self._record_tool_calls(event)
        match event.type:
            case "text_delta":
                self._reply_writer.write_delta(event.text)
            case "text_reset":
                self._reply_writer.restart_reply()
            case "replied":
                self._reply_writer.complete_reply(event.reply.text)
        if line := format_event(event):
            self._print_notice(line)

    def _record_tool_calls(self, event: AnyEvent) -> None:
        match event.type:
            case "replied":
                for index, call in enumerate(event.reply.tool_calls):
                    summary = ToolCallSummary(name=call.name, arguments=call.arguments)
                    self._tool_calls[f"{event.id}-{index}"] = summary
            case "tool_finished" if event.call in self._tool_calls:
                self._tool_calls[event.call]["outcome"] = event.outcome

    def _print_stop_reason(self, result: RunResult[Any]) -> None:
        if result.status == "stopped":
            self._print_notice(format_stop_reason(result.reason))

    def _print_wait(self, wait: Pending) -> None:
        if wait.kind != "approval":
            self._print_notice(f"? {format_question(wait)}")
            return
        call = format_call(wait.name, wait.arguments, width=None)
        self._print_notice(f"? {call} needs approval.")
        reason = get_data_field(wait, "reason")
        preview = get_preview_diff(wait) or get_data_field(wait, "preview")
        for detail in (reason, preview):
            if detail:
                self._print_notice(format_value(detail).rstrip())

    def _print_notice(self, text: str) -> None:
        # In a terminal, stderr shares the cursor with the reply.
        needs_newline = self._reply_writer.is_mid_line and sys.stderr.isatty()
        prefix = "\n" if needs_newline else ""
        print(prefix + printable(text), file=sys.stderr, flush=True)
