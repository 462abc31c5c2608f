"""Running one permitted tool call: its middleware, its timeout and its errors."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from viewfinder.records.content import Json, Message, Part
from viewfinder.records.errors import StoreError, UsageError
from viewfinder.records.events import ToolFinished
from viewfinder.runtime.call_context import CallContext
from viewfinder.runtime.cancellation import (
    AgentClosedError,
    LeaseReleased,
    is_current_task_cancelling,
)
from viewfinder.runtime.decisions.calls import build_error_result, build_unknown_result
from viewfinder.runtime.failures import describe_error_for_model
from viewfinder.runtime.leased_writer import LeasedWriter
from viewfinder.runtime.middleware import Middleware, chain_handlers
from viewfinder.runtime.state import CallState
from viewfinder.tools.context import Suspended, ToolContext, Wait
from viewfinder.tools.results import MAX_RESULT_LENGTH, to_json, to_parts
from viewfinder.tools.tool import Tool
from viewfinder.tree.state_store import StateTransaction, current_transaction

logger = logging.getLogger("viewfinder")

_NO_TIMEOUT = contextlib.nullcontext()


class Invocation(Struct, frozen=True, kw_only=True):
    """One execution of a permitted call."""

    tool: Tool[..., Any]
    values: Json
    """The validated arguments."""
    call_context: CallContext
    transaction: StateTransaction
    middleware: Sequence[Middleware]


async def run_tool(invocation: Invocation) -> Any:
    """Call the tool through the middleware, inside its transaction, and return what it returns."""
    token = current_transaction.set(invocation.transaction)
    try:
        if invocation.middleware:
            return await _run_with_middleware(invocation)
        return await invocation.tool.run(invocation.values, invocation.call_context)
    finally:
        current_transaction.reset(token)
        # A thread's result can arrive before the event loop has run the thread's callbacks.
        invocation.call_context.flush_progress()


async def invoke_tool(
    invocation: Invocation, call: CallState, writer: LeasedWriter
) -> ToolFinished | Wait | Suspended:
    """Run one of the model's calls, and turn a return value, error or timeout into its result."""
    tool = invocation.tool
    seconds = tool.options.get("timeout")
    timeout = None if seconds is None else asyncio.timeout(seconds)
    try:
        async with timeout or _NO_TIMEOUT:
            value = await run_tool(invocation)
        if isinstance(value, Wait):
            _validate_wait(value)
            return value
    except Suspended as suspended:
        return suspended
    except BaseExceptionGroup as group:
        _raise_if_handed_over(group, writer)
        if group.subgroup(Suspended):
            return Suspended()
        return build_error_result(call, describe_error_for_model(group, f"The tool {tool.name!r}"))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if is_current_task_cancelling() or isinstance(error, StoreError):
            raise
        _raise_if_handed_over(error, writer)
        if timeout and timeout.expired():
            if tool.idempotent:
                return build_error_result(call, f"The call timed out after {seconds:g} s.")
            return build_unknown_result(call, f"it timed out after {seconds:g} s")
        description = describe_error_for_model(error, f"The tool {tool.name!r}")
        truncated_description = Message("tool", to_parts(description)).text
        return build_error_result(call, truncated_description)
    return invocation.call_context.build_result(_encode_return_value(tool, value))


async def _run_with_middleware(invocation: Invocation) -> Any:
    tool = invocation.tool
    call_context = invocation.call_context
    permitted_arguments = call_context.arguments
    # Middleware may change its arguments in place, so it gets a copy of the logged ones.
    call_context.arguments = to_json(permitted_arguments)

    async def call_tool(final_context: ToolContext) -> Any:
        values = invocation.values
        if final_context.arguments != permitted_arguments:
            values = tool.validate(final_context.arguments)
        return await tool.run(values, final_context)

    handler = chain_handlers([layer.tool for layer in invocation.middleware], call_tool)
    return await handler(call_context)


def _raise_if_handed_over(error: BaseException, writer: LeasedWriter) -> None:
    """Leave the call open for the next process if a shutdown stopped a run that it awaited."""
    causes = (LeaseReleased, AgentClosedError) if writer.is_handing_over else (LeaseReleased,)
    if BaseExceptionGroup("", [error]).subgroup(causes):
        raise LeaseReleased from error


def _validate_wait(wait: Wait) -> None:
    if wait.kind == "approval":
        raise UsageError("A Wait cannot be an approval. Use requires_approval=.")
    to_json(wait.data)  # Raises if the data cannot be logged.


def _encode_return_value(tool: Tool[..., Any], value: object) -> tuple[Part, ...]:
    try:
        return to_parts(value, tool.options.get("max_result", MAX_RESULT_LENGTH))
    except Exception:  # The tool has had its effect, so the model must not be told that it failed.
        logger.exception("The result of the tool %r cannot be sent", tool.name)
        return to_parts(
            f"The call succeeded, but its result, a {type(value).__name__}, is not JSON."
        )
