"""The three ways to start or continue a run: send input, resume, or answer a wait."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from viewfinder.records.content import Message
from viewfinder.records.errors import ConversationDeletedError, TenantMismatchError
from viewfinder.records.events import Answer, LogEvent
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.decisions.inputs import NewInput
from viewfinder.runtime.decisions.runs import resume_run
from viewfinder.runtime.decisions.waits import answer_wait
from viewfinder.runtime.options import parse_send_options
from viewfinder.runtime.output import OutputParser
from viewfinder.runtime.run import AttachHandle, Run
from viewfinder.runtime.run_subscription import DELETED_RUN, NO_RUN, RunTarget
from viewfinder.runtime.session import Session
from viewfinder.runtime.state import ConversationState
from viewfinder.runtime.subagents import Subagents


def start_from_input(
    session: Session,
    creation: CreationOptions,
    *,
    input_id: str,
    messages: Sequence[Message],
    options: Mapping[str, Any],
    schema: object,
    joins_run: bool = False,
    roles: tuple[str, ...] = (),
) -> Run[Any]:
    """Queue `messages` once under `input_id`, and return the run that takes them."""
    parser = _create_parser(schema)
    run_options, local_options = parse_send_options(
        options,
        session.services.config.current.model_cache.resolve_model,
        parser.schema if parser else None,
    )
    new_input = NewInput(
        input_id, tuple(messages), options=run_options, joins_run=joins_run, roles=roles
    )

    async def decide_input(state: ConversationState) -> Sequence[LogEvent]:
        # A handle that is refused must not supply the options of another's input with the same id.
        events = await session.decide_input(state, new_input, creation)
        # This precedes the append, because one that raises may still have been written.
        session.local.inputs.add_options(input_id, local_options)
        return events

    async def commit_input(attach_handle: AttachHandle) -> None:
        try:
            events = await session.log.commit(decide_input)
        except TenantMismatchError:  # Another tenant may have started the log after a first try.
            session.local.inputs.discard_options(input_id, local_options)
            raise
        except ConversationDeletedError:
            session.local.inputs.discard_options(input_id, local_options)
            if creation.created_at is not None:
                raise
            # Its handle ends like that of an input that was logged just before the fence.
            attach_handle(session, DELETED_RUN)
            return
        if events:
            session.local.inputs.reset_input(input_id, local_options)
        attach_handle(session, RunTarget(input_id=input_id))

    return Run(session, commit_input, parser)


def start_from_log(session: Session, creation: CreationOptions, schema: object) -> Run[Any]:
    """Return the run that continues whatever is unfinished, or else the last run."""

    def decide_resume(state: ConversationState) -> Sequence[LogEvent]:
        creation.check_access(state.info)
        return resume_run(state)

    async def commit_resume(attach_handle: AttachHandle) -> None:
        await session.log.commit(decide_resume)
        attach_handle(session, _find_resume_target(session.state))
        deadline = session.state.info.deadline
        if deadline is not None and deadline <= time.time():  # No process had a timer for it.
            await session.ensure_executor().wait_for_exit()

    return Run(session, commit_resume, _create_parser(schema))


def start_from_answer(
    session: Session,
    creation: CreationOptions,
    subagents: Subagents,
    *,
    wait_id: str,
    answer: Answer,
    approve: object,
    roles: Collection[str],
    schema: object,
) -> Run[Any]:
    """Answer a wait, and return the run that continues, which may be a background sub-agent's."""

    def decide_answer(state: ConversationState) -> Sequence[LogEvent]:
        creation.check_tenant(state.info)  # It may be a sub-agent's log, which is not pinned.
        return answer_wait(state, wait_id, answer, approve=approve, roles=roles)

    async def commit_answer(attach_handle: AttachHandle) -> None:
        owner = await subagents.find_wait_owner(session, wait_id)
        creation.check_access(session.state.info)
        await owner.log.commit(decide_answer)
        runs = owner.state.runs
        # Between runs, the answer to a detached wait starts a new one.
        run_index = len(runs.all) - 1 if runs.current else len(runs.all)
        attach_handle(owner, RunTarget(run_index=run_index, wait_id=wait_id))
        await subagents.close_wait_copies(owner, wait_id, answer)

    return Run(session, commit_answer, _create_parser(schema))


def _find_resume_target(state: ConversationState) -> RunTarget:
    if state.runs.current is None and (input_id := state.get_next_input_id()):
        return RunTarget(input_id=input_id)
    if state.runs.current is None and state.info.status == "running":  # For detached calls.
        return RunTarget(run_index=len(state.runs.all))
    return RunTarget(run_index=len(state.runs.all) - 1) if state.runs.all else NO_RUN


def _create_parser(schema: object) -> OutputParser | None:
    return None if schema is None else OutputParser(schema)
