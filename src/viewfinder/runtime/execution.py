"""One execution of a run in this process: its deps, its middleware, and how it ends."""

import asyncio
import copy
import logging
from contextlib import AsyncExitStack

from msgspec import Struct

from viewfinder.records.errors import StoreError, UsageError
from viewfinder.records.events import RunFinished, RunPaused
from viewfinder.records.result import RunResult
from viewfinder.runtime.cancellation import LeaseReleased, RunAborted, is_current_task_cancelling
from viewfinder.runtime.event_log import EventLog
from viewfinder.runtime.failures import build_failure
from viewfinder.runtime.leased_writer import LeasedWriter
from viewfinder.runtime.loop import run_ticks
from viewfinder.runtime.middleware import ConversationHandle, chain_handlers
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import RunState
from viewfinder.runtime.tick_render import TickStopped

logger = logging.getLogger("viewfinder")

RUN_ENDING_ERRORS = (RunAborted, Exception, asyncio.CancelledError)
"""What `convert_error_to_outcome` takes. `LeaseReleased` is not one: it leaves the run open."""
_RUN_END_HOOK_TIMEOUT = 5.0


class RunOutcome(Struct, frozen=True):
    """The event that ends or pauses a run, and the exception behind its failure if it has one."""

    event: RunFinished | RunPaused
    error: Exception | None = None


_SKIPPED_BY_MIDDLEWARE = RunOutcome(RunFinished("stopped", "middleware"))


async def execute_run(context: RunContext) -> RunOutcome:
    """Open the deps, and run the loop inside the `run` middleware.

    An error that the middleware does not handle is raised. The caller passes it to
    `convert_error_to_outcome`.
    """
    outcome = _SKIPPED_BY_MIDDLEWARE

    async def continue_run(_: ConversationHandle) -> RunResult[str]:
        nonlocal outcome
        outcome = await _run_loop(context)
        # If a hook raises and middleware suppresses the error, that outcome stands.
        await _run_hooks_if_finished(context, outcome)
        if outcome.error:
            raise outcome.error  # So that the middleware and the deps see it.
        return _build_result(context, outcome)

    if not (context.config.deps or context.middleware):
        await continue_run(None)
        return outcome
    async with AsyncExitStack() as stack:
        with context.writer.cancel_scope:
            deps = await context.config.open_deps(context.state.info, stack)
        context = copy.replace(context, deps=deps)
        handler = chain_handlers([layer.run for layer in context.middleware], continue_run)
        await handler(context.create_handle(context.state.info))
    return outcome


def convert_error_to_outcome(
    log: EventLog, writer: LeasedWriter, run: RunState, error: BaseException
) -> RunOutcome:
    """Return the outcome of a run that `error` interrupted.

    A `StoreError`, or the cancellation of this task, is raised again: no outcome can be logged.
    During a handover any error may be an effect of the shutdown, so the next process tries again.
    """
    if isinstance(error, StoreError) or is_current_task_cancelling():
        raise error
    if isinstance(error, RunAborted) or log.state.runs.abort_request:
        partial_text = log.streamed_text.text or None
        return RunOutcome(RunFinished("aborted", "aborted", partial=partial_text))
    if isinstance(error, TickStopped):
        return RunOutcome(RunFinished("stopped", str(error)))
    if writer.is_handing_over:
        raise LeaseReleased from error
    if not isinstance(error, Exception):
        cancellation = error
        error = UsageError("A component, hook or model awaited a task that had been cancelled.")
        error.__cause__ = cancellation
    # Finishing the run would close its open calls, and so discard approvals that were given.
    has_open_calls = not run.is_interrupted and any(not call.result for call in run.calls)
    if has_open_calls and log.state.info.parent is None:
        return RunOutcome(RunPaused(build_failure(error)), error)
    return build_failed_outcome(error)


def build_failed_outcome(error: Exception) -> RunOutcome:
    return RunOutcome(RunFinished("failed", "error", build_failure(error)), error)


async def _run_loop(context: RunContext) -> RunOutcome:
    try:
        return RunOutcome(await run_ticks(context))
    except RUN_ENDING_ERRORS as error:
        return convert_error_to_outcome(context.log, context.writer, context.run, error)


async def _run_hooks_if_finished(context: RunContext, outcome: RunOutcome) -> None:
    # Before the first render, it is unknown whether the tree has such hooks.
    may_have_hooks = context.renderer.has_hook("run_end") or not context.progress.has_rendered
    if may_have_hooks and isinstance(outcome.event, RunFinished):
        await _finish_with_hooks(context, _build_result(context, outcome))


def _build_result(context: RunContext, outcome: RunOutcome) -> RunResult[str]:
    ending = outcome.event if isinstance(outcome.event, RunFinished) else None
    return context.state.build_result(context.run, ending)


async def _finish_with_hooks(context: RunContext, result: RunResult[str]) -> None:
    """Run the run-end hooks. After an abort or a failure they cannot change the outcome."""
    if result.status not in ("aborted", "failed"):
        with context.writer.cancel_scope:
            await _run_end_hooks(context, result)
        return
    try:
        async with asyncio.timeout(_RUN_END_HOOK_TIMEOUT):
            await _run_end_hooks(context, result)
    except Exception as error:
        logger.warning("The run-end hooks of %s failed too: %r", context.log.id, error)


async def _run_end_hooks(context: RunContext, result: RunResult[str]) -> None:
    renderer = context.renderer
    if not context.progress.has_rendered and context.run.tick_count:
        # An earlier execution ran the ticks, so the hooks are not registered in this one.
        await renderer.render_frame(context.config, renderer.create_render_context(context.deps))
    await renderer.run_hooks("run_end", result)
