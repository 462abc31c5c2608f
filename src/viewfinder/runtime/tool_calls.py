"""The tool calls of one reply. Each is looked up, validated, permitted, run and logged."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from viewfinder.records.changes import Changes
from viewfinder.records.content import ToolSpec
from viewfinder.records.errors import ToolError
from viewfinder.records.events import LogEvent, Pending, ToolFinished, ToolStarted, WaitOpened
from viewfinder.runtime.approvals import build_pending, request_approval
from viewfinder.runtime.call_context import CallContext
from viewfinder.runtime.decisions.calls import (
    add_edit_notice,
    build_answer_result,
    build_error_result,
    build_unknown_result,
    close_calls,
)
from viewfinder.runtime.decisions.detached import build_result_events, select_runnable_calls
from viewfinder.runtime.failures import describe_error_for_model
from viewfinder.runtime.permissions import Permission, check_call_permission
from viewfinder.runtime.renderer import build_state_events
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import CallState, ConversationState
from viewfinder.runtime.tick_render import render_and_save
from viewfinder.runtime.tool_invocation import Invocation, invoke_tool
from viewfinder.tools.context import Suspended, Wait
from viewfinder.tools.tool import Tool
from viewfinder.tree.frame import Frame
from viewfinder.tree.state_store import StateTransaction

_CRASH_CAUSE = "the process stopped"


async def run_tool_calls(context: RunContext, frame: Frame) -> bool:
    """Run the latest reply's calls in order. Return False if one of them has no result yet."""
    calls = context.run.calls
    context.progress.mark_answers_seen(context.state.runs.answer_count)
    start = 0
    while start < len(calls):
        end = _find_group_end(frame, calls, start)
        group = calls[start:end]
        later_calls = calls[end:]
        await _advance_group(context, frame, group)
        if not all(call.result for call in group):
            # Later calls do not start, but their approvals open now, to be reviewed together.
            for call in later_calls:
                await _advance_call(context, frame, call, may_start=False)
            return False
        if later_calls and context.state.inputs.get_queued_ids("steer"):
            await _skip_calls(context, later_calls)
        start = end
    return True


async def run_detached_calls(context: RunContext) -> None:
    """Continue each detached call that has been answered, and queue its result for the model."""
    detached_calls = context.state.runs.detached_calls
    while detached_calls and (runnable_calls := select_runnable_calls(detached_calls.values())):
        context.writer.check_can_continue()
        frame = await render_and_save(context)
        await _advance_call(context, frame, runnable_calls[0])


def _find_group_end(frame: Frame, calls: Sequence[CallState], start: int) -> int:
    """Return the index after the last call that may run concurrently with `calls[start]`."""
    end = start + 1
    if end < len(calls) and _is_concurrent(frame, calls[start]):
        while end < len(calls) and _is_concurrent(frame, calls[end]):
            end += 1
    return end


def _is_concurrent(frame: Frame, call: CallState) -> bool:
    tool = frame.tools.get(call.part.name)
    return tool is not None and tool.concurrent


async def _advance_group(context: RunContext, frame: Frame, group: Sequence[CallState]) -> None:
    """Advance the calls concurrently. All of them have stopped before an error is raised."""
    if len(group) == 1:
        await _advance_call(context, frame, group[0])
        return
    coroutines = [_advance_call(context, frame, call) for call in group]
    for outcome in await asyncio.gather(*coroutines, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def _skip_calls(context: RunContext, calls: Sequence[CallState]) -> None:
    def close_unstarted_calls(_: ConversationState) -> Sequence[LogEvent]:
        unstarted = [
            call
            for call in calls
            if not (call.has_started or call.open_waits or call.answered_waits)
        ]
        return close_calls(unstarted, "the user sent a new message")

    await context.writer.commit(close_unstarted_calls)


async def _advance_call(
    context: RunContext, frame: Frame, call: CallState, *, may_start: bool = True
) -> None:
    """Take `call` from its logged state to a result or a wait.

    Without `may_start`, the tool is not run, and only an approval is requested.
    """
    writer = context.writer
    while not (call.result or call.is_blocked or _is_interrupted(context, call)):
        writer.check_can_continue()
        if result := build_answer_result(call):
            await _append_result(context, call, result)
            return
        try:
            tool = _look_up_tool(context.state, frame, call)
            if call.is_running and not tool.idempotent:
                await _append_result(context, call, build_unknown_result(call, _CRASH_CAUSE))
                return
            permission = await check_call_permission(context, call, tool)
            if permission.decision.verdict == "ask":
                await request_approval(context, call, tool, permission)
                continue
        except ToolError as error:
            if call.is_running:
                await _append_result(context, call, build_unknown_result(call, _CRASH_CAUSE))
            elif may_start:  # Otherwise it may fail only because an earlier call has not run.
                await _append_result(context, call, build_error_result(call, str(error)))
            return
        if not may_start:
            return
        if permission.decision.verdict == "deny":
            text = f"Not run: it is not permitted. {permission.decision.reason or ''}".strip()
            await _append_result(context, call, build_error_result(call, text, "denied"))
        else:
            await _execute_call(context, frame, call, tool, permission)


def _is_interrupted(context: RunContext, call: CallState) -> bool:
    return context.run.is_interrupted and not call.is_detached


async def _append_result(context: RunContext, call: CallState, result: ToolFinished) -> None:
    """Log a `result` that the call gets without its tool having returned."""
    await context.writer.append_events(*build_result_events(call, result))


def _look_up_tool(state: ConversationState, frame: Frame, call: CallState) -> Tool[..., Any]:
    """Return the tool that `call` names, or raise `ToolError` if it cannot be called."""
    name = call.part.name
    # An approval binds the name and the arguments, which are validated again. Only a call that
    # nobody has answered depends on the definition that the model saw.
    is_bound = call.has_started or call.answered_waits
    offered_spec = None if is_bound else _find_offered_spec(state, name)
    tool = frame.tools.get(name)
    if tool is None or tool.options.get("audience") == "user":
        raise ToolError(f"Not run: the tool {name!r} is no longer available.")
    if offered_spec and offered_spec is not tool.spec and offered_spec != tool.spec:
        raise ToolError(f"Not run: the tool {name!r} has changed. Call it again if need be.")
    if call.part.invalid is not None:
        raise ToolError("Not run: the arguments were invalid JSON. Pass one JSON object.")
    return tool


def _find_offered_spec(state: ConversationState, name: str) -> ToolSpec:
    offered_specs = state.transcript.layout.tool_specs
    for spec in offered_specs:
        if spec.name == name:
            return spec
    names = ", ".join(spec.name for spec in offered_specs) or "none"
    raise ToolError(f"There is no tool named {name!r}. The tools are: {names}.")


async def _execute_call(
    context: RunContext, frame: Frame, call: CallState, tool: Tool[..., Any], permission: Permission
) -> None:
    """Log the start of `call`, run its tool, and log its result or its waits."""
    writer = context.writer
    decision = permission.decision
    arguments = call.part.arguments if decision.arguments is None else decision.arguments

    def start_call(_: ConversationState) -> list[LogEvent]:
        writer.check_can_continue()
        if _is_interrupted(context, call):
            return []
        return [ToolStarted(call.id, tool.name, arguments, permit=decision.reason)]

    call_context = CallContext(
        context.log,
        call,
        arguments=arguments,
        deps=context.deps,
        create_spawner=functools.partial(context.subagents.create_spawner, context, frame, call),
    )
    transaction = context.renderer.begin_transaction()
    invocation = Invocation(
        tool=tool,
        values=permission.values,
        call_context=call_context,
        transaction=transaction,
        middleware=context.middleware,
    )
    context.progress.mark_tool_started()
    try:
        if not await writer.commit(start_call):
            return
        with writer.cancel_scope:
            outcome = await invoke_tool(invocation, call, writer)
        match outcome:
            case ToolFinished():
                await _commit_result(context, call, outcome, transaction)
            case Wait():
                pending = build_pending(context.log.state.info, call, arguments, outcome)
                await _commit_waits(context, call, [pending], transaction)
            case Suspended():  # The tool runs again from its start, so its state is dropped.
                with writer.cancel_scope:
                    subagent_waits = await call_context.collect_subagent_waits()
                await _commit_waits(context, call, subagent_waits, None)
    finally:
        context.progress.mark_tool_stopped()
        context.renderer.rollback_transaction(transaction)


async def _commit_result(
    context: RunContext, call: CallState, result: ToolFinished, transaction: StateTransaction
) -> None:
    """Log `result`, in one event with the state that the call changed if it succeeded."""
    if context.state.subagents:
        await context.subagents.abort_foreground_subagents(context.state, context.writer, call.id)
    if call.answered_waits:
        result = add_edit_notice(call, result)

    def build_events(changes: Changes) -> Sequence[LogEvent]:
        return build_result_events(call, replace(result, changes=changes) if changes else result)

    await _commit_outcome(
        context, call, build_events, transaction if result.outcome == "ok" else None
    )


async def _commit_waits(
    context: RunContext,
    call: CallState,
    waits: Sequence[Pending],
    transaction: StateTransaction | None,
) -> None:
    def build_events(changes: Changes) -> list[LogEvent]:
        known_ids = {*call.open_waits, *(answered.wait.id for answered in call.answered_waits)}
        opened = [WaitOpened(wait) for wait in waits if wait.id not in known_ids]
        return [*build_state_events(changes), *opened]

    await _commit_outcome(context, call, build_events, transaction)
    call.mark_suspended()  # No event does this if all of the waits were open already.


async def _commit_outcome(
    context: RunContext,
    call: CallState,
    build_events: Callable[[Changes], Sequence[LogEvent]],
    transaction: StateTransaction | None,
) -> None:
    if transaction is None:
        await context.writer.commit(lambda _: build_events({}))
        return

    def build_error_events(error: Exception) -> Sequence[LogEvent]:
        description = describe_error_for_model(error, "An update")
        text = f"The tool ran, but its state was not saved. {description}"
        return build_result_events(call, build_error_result(call, text))

    await context.renderer.commit_transaction(
        context.writer.commit, transaction, build_events, build_error_events
    )
