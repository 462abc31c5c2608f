"""The render step of a tick, and the events that a render adds to the log."""

import hashlib

from viewfinder.records.content import Json
from viewfinder.records.events import InputQueued, InputTaken, LogEvent, SectionsShown
from viewfinder.records.interchange import normalize_message
from viewfinder.runtime.renderer import StartedHooks
from viewfinder.runtime.run_context import RunContext
from viewfinder.runtime.state import ConversationState
from viewfinder.tree.frame import Frame

_DIGEST_LENGTH = 24


class TickStopped(Exception):
    """A component stopped the run before its model call. The message is the reason."""


async def render_tick(context: RunContext, started_hooks: StartedHooks) -> Frame:
    """Render for a model call, with lifecycle hooks, and log what the render changed.

    Raises:
        TickStopped: A component or hook called `tick.stop()`.
    """
    frame = await render_and_save(context, started_hooks)
    if frame.events and (events := build_timeline_events(frame, context.state)):
        await context.writer.append_events(*events)
        frame = await render_and_save(context, started_hooks)  # The timeline now includes them.
    return frame


async def render_and_save(context: RunContext, started_hooks: StartedHooks | None = None) -> Frame:
    """Render once, and log changed state and sections. Hooks run only with `started_hooks`."""
    renderer = context.renderer
    render_context = renderer.create_render_context(context.deps)
    with context.writer.cancel_scope:
        frame = await renderer.render_frame(context.config, render_context, started_hooks)
    context.progress.mark_rendered()
    section_events = _build_section_events(frame, context.state)
    if section_events or renderer.has_unsaved_state:
        await renderer.save_state(context.writer.commit, *section_events)
    if render_context.tick.stopped and started_hooks is not None:
        raise TickStopped(render_context.tick.stopped)
    return frame


def build_timeline_events(frame: Frame, state: ConversationState) -> list[LogEvent]:
    """Return the events that add each rendered `Event` to the history, unless it is there."""
    new_inputs: dict[str, InputQueued] = {}
    for event in frame.events:
        event_id = event.id or hashlib.sha256(event.text.encode()).hexdigest()[:_DIGEST_LENGTH]
        input_id = f"event:{event_id}"
        if input_id not in state.inputs:
            new_inputs[input_id] = InputQueued(input_id, (normalize_message(event),), mode="note")
    return [*new_inputs.values(), InputTaken(tuple(new_inputs))] if new_inputs else []


def _build_section_events(frame: Frame, state: ConversationState) -> list[LogEvent]:
    """Return the event that updates the sections meant for people, if any has changed."""
    logged = state.shown_sections
    if not (frame.sections or logged):
        return []
    rendered: dict[str, Json] = {
        section_id: {"title": block.title, "text": block.text}
        for section_id, block in frame.sections.items()
        if block.audience != "model"
    }
    changes = {
        section_id: rendered.get(section_id)
        for section_id in logged | rendered
        if rendered.get(section_id) != logged.get(section_id)
    }
    return [SectionsShown(changes)] if changes else []
