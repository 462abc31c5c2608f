"""Work on a conversation outside a run: previews, direct tool calls, compaction and forks.

Each uses the same functions as the loop does.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from typing import Any

from viewfinder.records.content import Json, Message, ToolCall
from viewfinder.records.errors import ConflictError, NotAllowedError, ToolError, UsageError
from viewfinder.records.events import LogEvent, MessagesAdded, Recorded, StateChanged
from viewfinder.records.info import ConversationInfo
from viewfinder.runtime.call_context import CallContext
from viewfinder.runtime.context_window import RequestSize, compact_history
from viewfinder.runtime.creation import CreationOptions
from viewfinder.runtime.decisions.forks import build_fork_log, find_tick_end
from viewfinder.runtime.ids import generate_id
from viewfinder.runtime.model_call import plan_next_request
from viewfinder.runtime.options import NO_RUN_OPTIONS
from viewfinder.runtime.permissions import evaluate_policies
from viewfinder.runtime.renderer import StartedHooks, build_state_events
from viewfinder.runtime.replay import RequestView, build_request_view
from viewfinder.runtime.session import Session
from viewfinder.runtime.state import CallState, ConversationState
from viewfinder.runtime.tick_render import build_timeline_events
from viewfinder.runtime.tool_invocation import Invocation, run_tool
from viewfinder.runtime.tracing import create_tracing_middleware
from viewfinder.tools.context import Wait
from viewfinder.tools.policy import Decision
from viewfinder.tools.results import to_json
from viewfinder.tools.tool import Tool
from viewfinder.tree.frame import Frame
from viewfinder.tree.state_store import StateStore
from viewfinder.tree.tree import Tree

_CALL_ID_BYTES = 8
_MIN_COMPACTION_LIMIT = 4000


async def preview_request(
    session: Session, messages: Sequence[Message], creation: CreationOptions
) -> RequestView:
    """Render a copy of the conversation with `messages`. Nothing is logged or stays mounted."""
    creation.check_access((await session.read_state()).info)
    config = await session.services.subagents.load_config(session.state.info)
    events = await session.log.read_events()
    events = events or session.build_created_events(session.state, creation)
    state = ConversationState.from_events(session.id, [*events, MessagesAdded(tuple(messages))])
    creation.check_access(ConversationInfo(session.id).after(events))  # It may have just started.
    tree = Tree(StateStore(lambda: state.component_state, lambda: None))
    renderer = session.renderer
    started_hooks: StartedHooks = set()
    async with AsyncExitStack() as stack:
        deps = await config.open_deps(state.info, stack)
        render_context = renderer.create_render_context(deps, state)
        stack.push_async_callback(tree.unmount_components)
        frame = await renderer.render_frame(config, render_context, started_hooks, tree)
        if timeline_events := build_timeline_events(frame, state):
            state.apply_batch(timeline_events, state.info)
            frame = await renderer.render_frame(config, render_context, started_hooks, tree)
        state.apply_event(StateChanged({**tree.state.collect_changes()}))
    model_name = config.select_model(frame).name if config.find_model_spec(frame) else ""
    prompted = plan_next_request(
        config, state, frame, model_name=model_name, options=NO_RUN_OPTIONS
    )
    state.transcript.add_request(prompted)
    return build_request_view(state)


async def dispatch_tool(
    session: Session,
    name: str,
    arguments: Json,
    *,
    creation: CreationOptions,
    roles: Collection[str] | None,
) -> Any:
    """Call the rendered tool `name`, log the call with its state changes, and return its value."""
    await session.commit(lambda state: session.build_created_events(state, creation))
    commit = session.log.pin_commit()
    renderer = session.renderer
    async with session.render_outside_run() as (config, render_context, frame):
        tool = _find_tool(frame, name)
        decision = await evaluate_policies(config, tool, to_json(arguments), render_context.info)
        _check_dispatch_allowed(decision, roles)
        arguments = decision.arguments or {}
        await renderer.save_state(commit)
        call = CallState(generate_id(_CALL_ID_BYTES), ToolCall("", tool.name, arguments))
        call_context = CallContext(
            session.log, call, arguments=arguments, deps=render_context.deps, create_spawner=None
        )
        invocation = Invocation(
            tool=tool,
            values=tool.validate(arguments),
            call_context=call_context,
            transaction=renderer.begin_transaction(),
            middleware=config.middleware,
        )
        record = Recorded("dispatch", {"name": tool.name, "arguments": arguments})
        try:
            async with asyncio.timeout(tool.options.get("timeout")):
                value = await run_tool(invocation)
            if isinstance(value, Wait):
                raise UsageError(f"The tool {tool.name!r} waits, which only a run can do.")
            await renderer.commit_transaction(
                commit,
                invocation.transaction,
                lambda changes: [record, *build_state_events(changes)],
            )
        finally:
            renderer.rollback_transaction(invocation.transaction)
        return value


async def compact_conversation(session: Session, creation: CreationOptions) -> bool:
    """Summarise the whole history of an idle conversation. False if there was nothing to do."""
    await session.wait_until_idle()
    creation.check_access(session.state.info)
    commit = session.log.pin_commit()
    state = session.state
    history_length = len(state.transcript.history)
    previous_compaction = state.transcript.compaction

    def check_unchanged(current: ConversationState) -> None:
        if (
            current.info.status != "idle"
            or len(current.transcript.history) != history_length
            or current.transcript.compaction != previous_compaction
        ):
            raise UsageError("Only an idle conversation is compacted by hand. Let its run finish.")

    check_unchanged(state)
    async with session.render_outside_run() as (config, render_context, frame):
        if config.agent.compaction is None:
            raise UsageError("This agent has compaction=None. Leave that out to compact.")
        model = config.select_model(frame)
        token_count = sum(message.tokens for message in state.transcript.view)
        window = await model.find_window() or token_count
        limit = max(min(token_count, window * 3 // 4), _MIN_COMPACTION_LIMIT)
        size = RequestSize(frame, model, token_count)
        compacted = await compact_history(
            config,
            state,
            size,
            middleware=create_tracing_middleware(config.agent.name) + config.middleware,
            deps=render_context.deps,
            limit=limit,
            is_forced=True,
            keep_tokens=0,
        )
    if compacted is None:
        return False

    def decide_compaction(current: ConversationState) -> list[LogEvent]:
        check_unchanged(current)
        return [compacted]

    await commit(decide_compaction)
    return True


async def fork_conversation(
    session: Session,
    creation: CreationOptions,
    fork_id: str,
    *,
    tick: int | None,
    seq: int | None,
    keep_owner: bool,
) -> None:
    """Store a copy of the log, up to the end of `tick` or up to `seq`, under `fork_id`."""
    await session.read_state()
    store = session.log.store
    events = await session.log.read_events()
    creation.check_access(ConversationInfo(session.id).after(events))
    if not events:
        raise UsageError(f"There is no conversation {session.id!r} to fork.")
    length = seq if tick is None else find_tick_end(events, tick)
    fork_events = build_fork_log(session.id, events, length, keep_owner=keep_owner)
    try:
        await store.append(ConversationInfo(fork_id).after(fork_events), fork_events)
    except ConflictError:
        raise UsageError(
            f"The conversation {fork_id!r} exists already. Fork to a new id."
        ) from None


def _find_tool(frame: Frame, name: str) -> Tool[..., Any]:
    if name in frame.tools:
        return frame.tools[name]
    for tool in frame.tools.values():
        if name in tool.options.get("aliases", ()):
            return tool
    raise UsageError(f"No tool {name!r} is rendered. The tools are: {list(frame.tools)}.")


def _check_dispatch_allowed(decision: Decision, roles: Collection[str] | None) -> None:
    """Without `roles`, the application itself is calling, and needs no approval."""
    if decision.verdict == "deny":
        raise ToolError(f"The call is not permitted. {decision.reason or ''}".strip())
    if decision.verdict == "ask" and roles is not None and decision.role not in (None, *roles):
        raise NotAllowedError(f"Only someone with the role {decision.role!r} may call this.")
