"""The loop: call the model, run its tools, and decide whether to continue."""

from viewfinder.records.calls import Reply
from viewfinder.records.content import Message
from viewfinder.records.errors import OutputError
from viewfinder.records.events import (
    InputMode,
    LogEvent,
    MessagesAdded,
    RunFinished,
    RunPaused,
    TickEnded,
    ToolFinished,
)
from viewfinder.runtime.decisions.inputs import take_inputs
from viewfinder.runtime.decisions.runs import build_continue_message
from viewfinder.runtime.model_call import call_model
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import REPAIR_MESSAGE_NAME
from viewfinder.runtime.tick_render import render_and_save
from viewfinder.runtime.tool_calls import run_detached_calls, run_tool_calls
from viewfinder.tree.render_context import TickEnd

_MAX_REPAIRS = 2
_MAX_QUOTED_ANSWER_LENGTH = 500


async def run_ticks(context: RunContext) -> RunFinished | RunPaused:
    """Continue the run from wherever its log ends, until it finishes or waits."""
    run = context.run
    has_logged_reply = run.is_tick_open  # After a wait or a crash, the model is not called again.
    while True:
        await run_detached_calls(context)
        if run.hook_ending:  # The hooks decided before a crash.
            return run.hook_ending
        context.writer.check_can_continue()
        if run.is_interrupted:
            return RunFinished("stopped", "interrupted")

        if has_logged_reply:
            frame = await render_and_save(context)
            has_logged_reply = False
        elif run.tick_count >= (run.options.max_ticks or context.config.agent.max_ticks):
            return RunFinished("stopped", "max_ticks")
        else:
            await _take_queued_inputs(context, "steer", "note", "report")
            if run.is_for_detached_calls:  # No call has reported, so there is nothing to answer.
                return RunFinished("done", "pending")
            frame = await call_model(context)

        if run.calls and not await run_tool_calls(context, frame):
            return RunFinished("stopped", "interrupted") if run.is_interrupted else RunPaused()
        if ending := await _end_tick(context):
            return ending


async def _end_tick(context: RunContext) -> RunFinished | None:
    """Return how the run ends, or None if there is another tick."""
    reply = context.run.reply
    assert reply
    if reply.stop == "refusal":
        return RunFinished("stopped", "refusal")
    results = [call.result for call in context.run.calls if call.result]
    ending = _get_default_ending(reply, results)
    if context.renderer.has_hook("tick_end"):
        tick = _build_tick_end(context, reply, results, continues=ending is None)
        ending = await _run_tick_end_hooks(context, tick, ending)

    if ending is None or ending.status != "done":
        return ending
    await run_detached_calls(context)
    if await _take_queued_inputs(context, "steer", "follow_up", "report"):
        return None
    if ending.reason == "end" and await _request_repair(context, reply.text):
        return None
    return ending


def _get_default_ending(reply: Reply, results: list[ToolFinished]) -> RunFinished | None:
    if reply.stop == "length":
        return RunFinished("stopped", "length")
    for result in results:
        if result.stop:
            return RunFinished("done", result.stop)
    return None if results or reply.stop == "pause" else RunFinished("done", "end")


def _build_tick_end(
    context: RunContext, reply: Reply, results: list[ToolFinished], *, continues: bool
) -> TickEnd:
    runs = context.state.runs
    return TickEnd(
        number=context.run.tick_count,
        usage=context.run.usage,
        reply=reply,
        results=[result.message for result in results],
        tools=runs.executed_tools[runs.hook_tool_cursor :],
        continues=continues,
    )


async def _run_tick_end_hooks(
    context: RunContext, tick: TickEnd, ending: RunFinished | None
) -> RunFinished | None:
    """Let the hooks change `ending`, and log their decision so that it outlives a crash."""
    tool_cursor = len(context.state.runs.executed_tools)
    await context.writer.append_events()  # Hooks may be slow, so the staged reply is written first.
    with context.writer.cancel_scope:
        await context.renderer.run_hooks("tick_end", tick)

    messages = [build_continue_message(text) for text in tick.messages]
    if tick.stopped:
        ending = RunFinished("done" if tick.stopped == "end" else "stopped", tick.stopped)
    elif tick.continues and ending:
        ending = None
        if not (messages or tick.results):
            messages.append(build_continue_message())

    logged_ending = (ending.status, ending.reason) if ending else None
    events: list[LogEvent] = [TickEnded(tools_seen=tool_cursor, ending=logged_ending)]
    if messages and not ending:
        events.append(MessagesAdded(tuple(messages)))
    await context.renderer.save_state(context.writer.commit, *events)
    return ending


async def _take_queued_inputs(context: RunContext, *modes: InputMode) -> bool:
    """Move the queued inputs that have one of `modes` into the history. False if there are none."""
    if not context.state.inputs.get_queued_ids(*modes):
        return False
    context.writer.check_can_continue()
    # The ids are read again inside the commit, because a sender may withdraw an input meanwhile.
    return bool(await context.writer.commit(lambda state: take_inputs(state, *modes)))


async def _request_repair(context: RunContext, answer: str) -> bool:
    """Ask the model to correct a typed `answer`. False if it is valid, or the run has no schema.

    Raises:
        OutputError: The answer is still invalid after `_MAX_REPAIRS` repairs.
    """
    parser = context.local.inputs.get_parser(context.run.send_id)
    if parser is None:
        return False
    try:
        parser.parse_answer(answer)
    except OutputError as error:
        if context.run.repair_count == _MAX_REPAIRS:
            raise OutputError(
                f"The answer does not fit the schema after {_MAX_REPAIRS} repairs: {error}. "
                "Simplify the schema, or use a stronger model. "
                f"It was: {answer[:_MAX_QUOTED_ANSWER_LENGTH]}",
                answer,
            ) from None
        text = f"That answer is invalid: {error}. Reply with only the corrected JSON."
        message = Message.of("event", text, name=REPAIR_MESSAGE_NAME)
        await context.writer.append_events(MessagesAdded((message,)))
        return True
    return False
