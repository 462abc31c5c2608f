"""The model call of a tick: render, lay out the request, call the model, and stage the reply."""

import copy
from collections.abc import Mapping

from viewfinder.prompt.plan import plan_request
from viewfinder.records.calls import Reply, Request
from viewfinder.records.content import Json, Reasoning, Text, ToolCall
from viewfinder.records.errors import ModelError
from viewfinder.records.events import Prompted, Replied
from viewfinder.records.live import TextReset, TickStarted
from viewfinder.records.model import LanguageModel
from viewfinder.records.redaction import VERBATIM_SETTINGS, redact_settings
from viewfinder.runtime.config import ConversationConfig
from viewfinder.runtime.context_window import SMALL_REQUEST_TOKENS, RequestSize, WindowFitter
from viewfinder.runtime.ids import generate_id
from viewfinder.runtime.middleware import ModelCall, call_provider, complete_model_call
from viewfinder.runtime.options import RunOptions
from viewfinder.runtime.renderer import StartedHooks
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import ConversationState
from viewfinder.runtime.tick_render import render_tick
from viewfinder.tools.results import to_json
from viewfinder.tree.frame import Frame

_REPLY_ID_BYTES = 8
_NO_HEADERS: Mapping[str, str] = frozendict()


async def call_model(context: RunContext) -> Frame:
    """Get one reply from the model, and return the frame whose tools the reply may call.

    The request and the reply are staged, so the next commit writes them before any tool runs.
    """
    started_hooks: StartedHooks = set()
    fitter = WindowFitter(context)
    frame = await render_tick(context, started_hooks)
    while True:
        model = context.config.select_model(frame, context.get_run_model())
        prompted = plan_next_request(
            context.config,
            context.state,
            frame,
            model_name=model.name,
            options=context.run.options,
            drops_old_sections=fitter.drops_old_sections,
        )
        size = RequestSize(frame, model, prompted.tokens + context.state.transcript.estimate_error)
        window = await model.find_window() if size.token_count > SMALL_REQUEST_TOKENS else None
        max_output_tokens = prompted.settings.get("max_tokens", 0)
        reduction = await fitter.reduce_before_call(size, window, max_output_tokens)
        if reduction is None:
            context.writer.stage_event(prompted)
            if not fitter.overflow_count:
                context.log.emit_event(TickStarted(context.run.tick_count + 1))
            try:
                replied = await _send_request(context, frame, model, window)
            except ModelError as error:
                if error.kind != "overflow":
                    raise
                reduction = await fitter.reduce_after_overflow(size, window, error)
            else:
                context.writer.stage_event(replied)
                return frame
        if reduction == "compacted":
            frame = await render_tick(context, started_hooks)


def plan_next_request(
    config: ConversationConfig,
    state: ConversationState,
    frame: Frame,
    *,
    model_name: str,
    options: RunOptions,
    drops_old_sections: bool = False,
) -> Prompted:
    """Return the event that lays out `frame` as the next request. It changes nothing."""
    run = state.runs.current
    settings = _merge_settings(config, frame, options)
    if settings:
        settings.pop("headers", None)  # They may be secret, so they are never logged.
        is_tool_forced = settings.get("tool_choice", "auto") not in ("auto", "none")
        if is_tool_forced and run and run.tick_count and "tool_choice" not in frame.settings:
            del settings["tool_choice"]  # If it were forced on every tick, no run could end.
        settings = redact_settings(to_json(settings))
    return plan_request(
        state.transcript.layout,
        frame,
        state.transcript.view,
        model=model_name,
        settings=settings,
        is_new_run=not (run and run.has_prompted),
        minimize_tokens=drops_old_sections,
    )


def _merge_settings(config: ConversationConfig, frame: Frame, options: RunOptions) -> Json:
    return {**config.agent.settings, **frame.settings, **options.settings}


async def _send_request(
    context: RunContext, frame: Frame, model: LanguageModel, window: int | None
) -> Replied:
    request = context.state.build_request()
    if request.settings:
        request = _restore_hidden_settings(context, frame, request)
    if headers := _merge_headers(context, frame):
        request.settings["headers"] = dict(headers)
    with context.writer.cancel_scope:
        if context.middleware:
            reply, is_altered = await _complete_with_middleware(context, request, model)
        else:
            reply = await call_provider(model, request, context.log.emit_event)
            is_altered = False
    return Replied(
        id=generate_id(_REPLY_ID_BYTES),
        reply=_drop_incomplete_calls(reply),
        window=window,
        altered=is_altered,
    )


def _restore_hidden_settings(context: RunContext, frame: Frame, request: Request) -> Request:
    """Return the logged `request` with the values that `redact_settings` hid."""
    names = [name for name in VERBATIM_SETTINGS if name in request.settings]
    if not names:
        return request
    settings = _merge_settings(context.config, frame, context.run.options)
    settings |= context.local_options.settings
    restored = to_json({name: settings[name] for name in names if name in settings})
    return copy.replace(request, settings={**request.settings, **restored})


def _merge_headers(context: RunContext, frame: Frame) -> Mapping[str, str]:
    headers = context.config.agent.settings.get("headers", _NO_HEADERS)
    if "headers" in frame.settings:
        headers = {**headers, **frame.settings["headers"]}
    if context.run.options.local_names:
        headers = {**headers, **(context.local_options.headers or _NO_HEADERS)}
    return headers


async def _complete_with_middleware(
    context: RunContext, request: Request, model: LanguageModel
) -> tuple[Reply, bool]:
    """Return the reply, and whether middleware replaced the request."""
    log = context.log
    is_altered = False

    def start_attempt(call: ModelCall) -> None:
        nonlocal is_altered
        is_altered = call.request is not request
        if log.streamed_text.text:  # Middleware is retrying the call.
            log.emit_event(TextReset())

    call = ModelCall(request, model, context.state.info, context.deps)
    reply = await complete_model_call(context.middleware, call, log.emit_event, start_attempt)
    # Middleware may have returned a reply of its own, which was not streamed.
    for event in log.streamed_text.get_missing_deltas(reply.text):
        log.emit_event(event)
    return reply, is_altered


def _drop_incomplete_calls(reply: Reply) -> Reply:
    """Remove the tool calls from a reply that was truncated or refused."""
    if reply.stop not in ("length", "refusal") or not reply.tool_calls:
        return reply
    parts = [part for part in reply.message.parts if type(part) is not ToolCall]
    if not any(type(part) is Text for part in parts):
        # Providers reject reasoning that no text or call follows.
        parts = [part for part in parts if type(part) is not Reasoning]
    return copy.replace(reply, message=copy.replace(reply.message, parts=tuple(parts)))
