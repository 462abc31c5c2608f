"""Opening a wait for a tool call, and asking the approver in this process about it."""

import asyncio
import contextlib
import time
from typing import Any

from viewfinder.records.content import Json
from viewfinder.records.errors import ToolError, WaitClosedError
from viewfinder.records.events import Answer, Pending, WaitAnswered, WaitOpened
from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.config import Approver
from viewfinder.runtime.decisions.detached import is_wait_kept
from viewfinder.runtime.failures import describe_error_for_model
from viewfinder.runtime.permissions import Permission
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import CallState, ConversationState
from viewfinder.tools.callables import call_function
from viewfinder.tools.context import Wait
from viewfinder.tools.results import to_json, to_text
from viewfinder.tools.tool import Tool

_DEFAULT_APPROVER_NAME = "the approver"


def build_pending(info: ConversationInfo, call: CallState, arguments: Json, wait: Wait) -> Pending:
    """Return the logged form of `wait`. Each wait of one call gets its own id."""
    answer_count = len(call.answered_waits)
    return Pending(
        id=f"{call.id}.{answer_count}" if answer_count else call.id,
        conversation=info.id,
        call=call.id,
        name=call.part.name,
        arguments=arguments,
        kind=wait.kind,
        data=to_json(wait.data),
        role=wait.role,
        deadline=None if wait.timeout is None else time.time() + wait.timeout,
        rerun=wait.rerun,
        detached=call.is_detached,
        owner=info.owner,
        tenant=info.tenant,
        opened_at=time.time(),
    )


async def request_approval(
    context: RunContext, call: CallState, tool: Tool[..., Any], permission: Permission
) -> None:
    """Open an approval for `call`, and log the answer if the agent's approver gives one.

    Raises:
        ToolError: The tool's `preview` found that the call would fail.
    """
    decision = permission.decision
    data = {
        "reason": decision.reason,
        "remember": decision.remember,
        "preview": await _build_preview(context, tool, permission.values),
    }
    wait = Wait(kind="approval", data=data, timeout=decision.timeout, role=decision.role)
    pending = build_pending(context.log.state.info, call, decision.arguments or {}, wait)
    await context.writer.append_events(WaitOpened(pending))
    if context.config.approver is None:
        return
    with context.writer.cancel_scope:
        answer = await _ask_approver(context, context.config.approver, pending)
    if answer:
        event = WaitAnswered(pending.id, answer)
        await context.writer.commit(lambda _: [event] if pending.id in call.open_waits else [])


async def _build_preview(context: RunContext, tool: Tool[..., Any], values: Json) -> object:
    preview = tool.options.get("preview")
    if not preview:
        return None
    with context.writer.cancel_scope:
        try:
            return to_json(await call_function(preview, values))
        except ToolError:
            raise
        except Exception as error:
            return describe_error_for_model(error, f"The preview of {tool.name}")


async def _ask_approver(context: RunContext, approver: Approver, pending: Pending) -> Answer | None:
    """Return the approver's answer. None if it gives none before the wait is closed or detached."""
    log = context.log
    run = context.run

    def is_wait_left(state: ConversationState) -> bool:
        is_interrupted = run.is_interrupted and not pending.detached
        return state.runs.current is None or is_interrupted or not _is_wait_open(state, pending)

    task = asyncio.ensure_future(call_function(approver, pending))
    task.add_done_callback(lambda _: log.notify_waiters())
    timeout = None if pending.deadline is None else pending.deadline - time.time()
    try:
        await log.wait_until(lambda state: task.done() or is_wait_left(state), timeout)
    except BaseException:
        task.cancel()
        raise
    if task.done():
        return _get_approver_answer(task)
    if is_wait_left(log.state) and is_wait_kept(run, pending):
        context.tasks.spawn(_answer_detached_wait(context, pending, task))
        return None
    task.cancel()
    return None if is_wait_left(log.state) else Answer(approve=False, expired=True)


async def _answer_detached_wait(
    context: RunContext, pending: Pending, task: asyncio.Future[Any]
) -> None:
    """Log the answer of an approver's `task` that outlives its run, if the wait is still open."""

    def is_finished(state: ConversationState) -> bool:
        return task.done() or context.closing.is_set() or not _is_wait_open(state, pending)

    chat = context.create_handle(context.state.info)
    try:
        with context.log.watch_store():
            await context.log.wait_until(is_finished)
    finally:
        is_unanswered = task.cancel()
    if is_unanswered or context.closing.is_set():
        return
    if answer := _get_approver_answer(task):
        with contextlib.suppress(WaitClosedError):
            await chat.answer(
                pending.id,
                approve=answer.approve,
                reason=answer.reason,
                arguments=answer.arguments,
                remember=answer.remember,
                by=answer.by,
                roles=[pending.role],
            ).accepted()


def _is_wait_open(state: ConversationState, pending: Pending) -> bool:
    return any(wait.id == pending.id for wait in state.info.pending)


def _get_approver_answer(task: asyncio.Future[Any]) -> Answer | None:
    if task.cancelled():
        return None
    if error := task.exception():
        return Answer(approve=False, reason=describe_error_for_model(error, "The approver"))
    return _normalize_answer(task.result())


def _normalize_answer(verdict: object) -> Answer | None:
    """Convert what an approver returned. Only `True` approves."""
    if verdict is None:
        return None
    if not isinstance(verdict, Answer):
        return Answer(approve=verdict is True, by=_DEFAULT_APPROVER_NAME)
    return Answer(
        approve=verdict.approve is True,
        reason=verdict.reason and to_text(verdict.reason),
        arguments=None if verdict.arguments is None else to_json({**verdict.arguments}),
        remember=bool(verdict.remember),
        by=to_text(verdict.by or _DEFAULT_APPROVER_NAME),
    )
