"""The executor: takes a conversation's lease, and executes its runs one after another."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Callable, Sequence

from viewfinder.records.errors import StoreError, UsageError
from viewfinder.records.events import LogEvent, RunFinished, RunPaused, Taken
from viewfinder.runtime.cancellation import AgentClosedError, LeaseReleased
from viewfinder.runtime.decisions.runs import finish_run, pause_run, release_lease, start_next_run
from viewfinder.runtime.decisions.waits import expire_waits
from viewfinder.runtime.event_log import EventLog, Subscriber
from viewfinder.runtime.execution import (
    RUN_ENDING_ERRORS,
    RunOutcome,
    build_failed_outcome,
    convert_error_to_outcome,
    execute_run,
)
from viewfinder.runtime.leased_writer import LeasedWriter
from viewfinder.runtime.local_state import LocalState
from viewfinder.runtime.recovery import (
    MAX_CRASHES,
    RECOVERY_GATE,
    RecoveryTicket,
    current_ticket,
    is_called_by_recovering_run,
)
from viewfinder.runtime.renderer import Renderer
from viewfinder.runtime.run_context import AgentServices, ExecutionProgress, RunContext
from viewfinder.runtime.state import ConversationState, RunState
from viewfinder.runtime.tracing import create_tracing_middleware
from viewfinder.tree.state_store import current_transaction

logger = logging.getLogger("viewfinder")

_MAX_CRASHES_WITH_SUBAGENT = 50
_CANCELLATION_TIMEOUT = 5.0


class RunExecutor(Subscriber):
    """The one task that appends a conversation's loop events, until it is idle or waiting.

    Args:
        sender_input_id: The input whose sender's context variables the task inherits, if any.
        on_run_error: Receives the `seq` of a failed run and its exception, before it is logged.
        on_exit: Called once, when the executor has stopped.
    """

    def __init__(
        self,
        services: AgentServices,
        log: EventLog,
        renderer: Renderer,
        local: LocalState,
        *,
        sender_input_id: str | None,
        on_run_error: Callable[[int, Exception], None],
        on_exit: Callable[[], None],
    ) -> None:
        self.has_exited = False
        self.has_acquired_lease = False
        self.error: Exception | None = None
        """The error that stopped the executor without being logged, such as a store outage."""
        self._services = services
        self._log = log
        self._renderer = renderer
        self._local = local
        self._sender_input_id = sender_input_id
        self._on_run_error = on_run_error
        self._on_exit = on_exit
        self._writer = LeasedWriter(log, services.tasks.loop)
        self._progress = ExecutionProgress(0)
        self._has_work_request = False
        self._is_local_only = False
        self._recovery_ticket: RecoveryTicket | None = None
        self._is_awaited_by_recovering_run = False
        self._has_exceeded_crash_limit = False
        self._first_run_seq = 0
        self._run_task: asyncio.Task[RunOutcome] | None = None
        self._task = services.tasks.spawn(self._process_work_requests(), on_done=self._clean_up)

    def request_work(self, *, local_only: bool) -> None:
        """Check for work before exiting. With `local_only`, do not dispatch it to a worker."""
        self._has_work_request = True
        self._is_local_only |= local_only
        if is_called_by_recovering_run():
            self._is_awaited_by_recovering_run = True
            self._log.notify_waiters()

    def is_current_task(self) -> bool:
        """Whether the caller is part of the run, and so must not wait for it."""
        task = asyncio.current_task()
        return task in (self._task, self._run_task) or self._writer.cancel_scope.has_task(task)

    async def wait_for_exit(self, timeout: float | None = None) -> None:
        await self._log.wait_until(lambda _: self.has_exited, timeout)

    async def hand_over_run(self, grace: float) -> None:
        """Stop so that another process can resume the run. A running tool gets `grace` seconds."""
        self._writer.begin_handover()
        if self._progress.running_tool_count and grace:
            await self.wait_for_exit(grace)
        if self._task.cancel() and self._task is not asyncio.current_task():
            await self.wait_for_exit(_CANCELLATION_TIMEOUT)

    def on_log_events(self, events: Sequence[LogEvent]) -> None:
        state = self._log.state
        if state.runs.abort_request or state.info.holder != self._writer.lease_id:
            self._writer.cancel_scope.schedule_cancellation()
        elif self._recovery_ticket and self._has_recovered(state):
            self._return_recovery_ticket()

    def on_delete(self) -> None:
        self._writer.cancel_scope.schedule_cancellation()

    async def _process_work_requests(self) -> None:
        self._log.subscribe(self)
        try:
            while self._has_work_request:
                self._has_work_request = False
                await self._wait_for_recovery_gate()
                if await self._acquire_lease():
                    await self._execute_runs()
        except LeaseReleased, AgentClosedError, asyncio.CancelledError:
            await self._abandon_run()
        except Exception as error:
            self.error = error
            logger.error("Could not continue %s: %s", self._log.id, error, exc_info=error)
        finally:
            self._clean_up()

    async def _acquire_lease(self) -> bool:
        """Expire overdue waits, and take the lease if there is work that no other process has."""
        store = self._log.store

        async def decide_takeover(state: ConversationState) -> Sequence[LogEvent]:
            info = state.info
            expirations = expire_waits(state)
            if info.status != "running" and not (expirations and _has_open_calls(state)):
                return expirations
            if info.holder and await store.is_held(info.id):
                return []
            if not self._requires_local_execution(state) and await store.dispatch(info):
                return []
            taken = Taken(holder=self._writer.open_lease(), epoch=state.runs.epoch + 1)
            return [taken, *expirations, *start_next_run(state)]

        # Work without a lease owner leads to a write, which detects a stale state without a read.
        info = self._log.state.info
        is_unowned_work = info.status == "running" and not info.holder
        await self._log.commit(decide_takeover, is_current=is_unowned_work)
        self.has_acquired_lease |= self._writer.has_lease
        return self._writer.has_lease

    def _requires_local_execution(self, state: ConversationState) -> bool:
        """Whether the run needs something that only this process has."""
        config = self._local.subagent_config or self._services.config.current
        return (
            self._is_local_only
            or state.info.is_foreground_child
            or config.approver is not None
            or self._local.inputs.is_needed(state)
        )

    async def _execute_runs(self) -> None:
        """Execute runs until a commit releases the lease: the conversation is idle or waiting."""
        writer = self._writer
        while writer.has_lease:
            if self._log.state.runs.current is None:
                if writer.is_handing_over:
                    raise LeaseReleased
                await writer.commit(start_next_run)
            run = self._log.state.runs.require_current()
            self._progress = ExecutionProgress(self._log.state.runs.answer_count)
            outcome = await self._execute_in_sender_context(run)
            if outcome.error:
                self._on_run_error(run.seq, outcome.error)
            if isinstance(outcome.event, RunPaused):
                await self._commit_pause(outcome.event)
            else:
                await self._commit_ending(outcome.event)
        writer.close_lease()
        info = self._log.state.info
        if not info.is_foreground_child:  # Its parent has the same waits, and expires them.
            self._services.timers.set_deadline(info.id, info.deadline)

    async def _execute_in_sender_context(self, run: RunState) -> RunOutcome:
        """Execute `run` with the context variables of its own sender, never of an earlier one."""
        if _exceeds_crash_limit(self._log.state):
            self._has_exceeded_crash_limit = True
            return build_failed_outcome(
                UsageError(
                    "Several processes in a row died while running this conversation, so it was "
                    "parked. Fix what kills them, then resume() it."
                )
            )
        sender_context = self._local.inputs.pop_context(run.send_id)
        self._first_run_seq = self._first_run_seq or run.seq
        is_own_sender = sender_context is None or run.send_id == self._sender_input_id
        if run.seq == self._first_run_seq and is_own_sender:
            return await self._execute_current_run(run)
        self._run_task = asyncio.Task(
            self._execute_current_run(run), context=sender_context or contextvars.Context()
        )
        return await self._run_task

    async def _execute_current_run(self, run: RunState) -> RunOutcome:
        if (
            current_transaction.get()
        ):  # A tool started this task, and its transaction is not the run's.
            current_transaction.set(None)
        if self._recovery_ticket:
            current_ticket.set(self._recovery_ticket)
        state = self._log.state
        services = self._services
        try:
            config = await services.subagents.load_config(state.info)
            context = RunContext(
                config=config,
                middleware=create_tracing_middleware(config.agent.name) + config.middleware,
                log=self._log,
                writer=self._writer,
                renderer=self._renderer,
                local=self._local,
                subagents=services.subagents,
                create_handle=services.hooks.create_handle,
                tasks=services.tasks,
                closing=services.closing,
                state=state,
                run=run,
                progress=self._progress,
            )
            outcome = await execute_run(context)
        except RUN_ENDING_ERRORS as error:
            outcome = convert_error_to_outcome(self._log, self._writer, run, error)
        await self._renderer.save_state(self._writer.commit)
        return outcome

    async def _commit_pause(self, pause: RunPaused) -> None:
        await self._services.subagents.report_to_parent(self._log.state, None)
        seen_answer_count = self._progress.seen_answer_count
        await self._writer.commit(lambda state: pause_run(state, pause, seen_answer_count))

    async def _commit_ending(self, ending: RunFinished) -> None:
        subagents = self._services.subagents
        await subagents.abort_foreground_subagents(self._log.state, self._writer)
        await subagents.report_to_parent(self._log.state, ending)
        answer_count = self._progress.initial_answer_count
        await self._writer.commit(lambda state: finish_run(state, ending, answer_count))

    async def _abandon_run(self) -> None:
        """Log the release of the lease, and offer the run to a worker."""
        if self._writer.lease_id:
            with contextlib.suppress(LeaseReleased, StoreError):
                await self._writer.commit(release_lease)
                await self._log.store.dispatch(self._log.state.info)

    async def _wait_for_recovery_gate(self) -> None:
        """If the run has been in a crash, wait until it may resume beside the other such runs."""
        state = self._log.state
        if not state.runs.crash_count or state.info.is_foreground_child or self._recovery_ticket:
            return
        ticket = RecoveryTicket(state.runs.crash_count, self._log.notify_waiters)
        self._recovery_ticket = ticket
        RECOVERY_GATE.add_ticket(ticket)
        await self._log.wait_until(
            lambda state: (
                ticket.is_admitted
                or self._is_awaited_by_recovering_run
                or state.runs.abort_request is not None
                or not state.runs.crash_count
            )
        )

    def _has_recovered(self, state: ConversationState) -> bool:
        """Whether the run has made progress. Input queued behind a failed one stays isolated."""
        has_progressed = self._writer.has_lease and state.runs.crash_count <= 1
        return has_progressed and not self._has_exceeded_crash_limit

    def _return_recovery_ticket(self) -> None:
        if self._recovery_ticket:
            RECOVERY_GATE.return_ticket(self._recovery_ticket)
            self._recovery_ticket = None

    def _clean_up(self) -> None:
        """Runs at the end of the task, or after it if it was cancelled before it started."""
        if self.has_exited:
            return
        self.has_exited = True
        self._log.unsubscribe(self)
        self._return_recovery_ticket()
        self._writer.close()
        self._on_exit()
        self._log.notify_waiters()


def _has_open_calls(state: ConversationState) -> bool:
    return state.runs.current is not None or bool(state.runs.detached_calls)


def _exceeds_crash_limit(state: ConversationState) -> bool:
    """A foreground sub-agent's progress resets only its own count, so its parent gets more."""
    if state.runs.crash_count <= MAX_CRASHES:
        return False
    has_subagent = any(subagent.is_active_in_foreground for subagent in state.subagents.values())
    return not has_subagent or state.runs.crash_count > _MAX_CRASHES_WITH_SUBAGENT
