"""Planning the next request so that as much as possible of the previous one is its prefix."""

import time
from collections.abc import Sequence

from viewfinder.prompt.delta import append_span, compute_delta
from viewfinder.prompt.layout import Layout
from viewfinder.prompt.rounds import find_round_start, pair_calls_with_results
from viewfinder.prompt.section_placement import place_notes
from viewfinder.records.changes import get_common_prefix_length
from viewfinder.records.content import Json, Message, ToolSpec, count_tokens, estimate_tokens
from viewfinder.records.events import OfferedTool, Prompted, Rendered, Span
from viewfinder.tree.frame import Frame

_MISSING_RESULT_TEXT = "This result is left out of the context."
_HISTORY_SEARCH_MARGIN = 64
"""Added messages are looked up among twice as many of the last history messages, plus this."""
_MAX_INTERNED_TOOLS = 1024

_interned_tools: dict[int, OfferedTool] = {}
"""By the id of the spec. Each value references its spec, so the id cannot be reused."""


def plan_request(
    layout: Layout,
    frame: Frame,
    history: Sequence[Message],
    *,
    model: str,
    settings: Json,
    is_new_run: bool,
    minimize_tokens: bool,
) -> Prompted:
    """Return the step from `layout` to a request that shows `frame`, without modifying either.

    Args:
        layout: The previous request.
        frame: What the tree rendered.
        history: The compacted history, which the step refers to instead of copying messages.
        model: The name of the model.
        settings: The call settings to log.
        is_new_run: Whether this is the first request of a run.
        minimize_tokens: Remove every superseded section, regardless of the prompt cache.
    """
    messages = frame.messages
    kept_count = get_common_prefix_length(layout.messages, messages)
    # The previous request was valid, so only the rounds from the first change on need a check.
    round_start = find_round_start(layout.messages, kept_count)
    unchecked = messages[round_start:]
    paired = pair_calls_with_results(unchecked, _MISSING_RESULT_TEXT)
    if paired != unchecked:
        messages = messages[:round_start] + paired
        kept_count = get_common_prefix_length(layout.messages, messages)
    tokens = layout.tokens + count_tokens(messages[kept_count:])
    if kept_count < len(layout.messages):
        tokens -= count_tokens(layout.messages[kept_count:])

    tools_delta = None
    specs = [tool.spec for tool in frame.tools.values() if tool.options.get("audience") != "user"]
    if specs != layout.tool_specs:
        tools = [_intern_tool(spec, frame.sources.get(spec.name, "")) for spec in specs]
        tools_delta = compute_delta(layout.tools, tools, key=lambda tool: tool.spec.name)
        tokens += count_tokens(specs) - count_tokens(layout.tool_specs)

    system_delta = compute_delta(layout.system, frame.system, key=lambda part: part.text)
    if system_delta is not None:
        tokens += sum([estimate_tokens(part.text) for part in frame.system])
        tokens -= sum([estimate_tokens(part.text) for part in layout.system])

    notes = place_notes(
        layout, frame, messages, kept_count, is_new_run=is_new_run, minimize_tokens=minimize_tokens
    )
    notes_delta = compute_delta(layout.notes, notes, key=lambda note: (note.id, note.tick))
    if notes_delta is not None:
        tokens += count_tokens([note.message for note in notes])
        tokens -= count_tokens([note.message for note in layout.notes])

    return Prompted(
        model=model,
        started=time.time(),
        settings=settings,
        system=system_delta,
        tools=tools_delta,
        messages=_compute_message_delta(layout.messages, messages, kept_count, history, frame),
        notes=notes_delta,
        tree=compute_delta(layout.mounts, frame.mounts, key=lambda mount: mount.path),
        timeline=None if frame.timeline == layout.timeline else frame.timeline,
        tokens=tokens,
    )


def _intern_tool(spec: ToolSpec, source: str) -> OfferedTool:
    """Return one shared record for all the conversations that offer `spec`."""
    tool = _interned_tools.get(id(spec))
    if tool is None or tool.source != source:
        if len(_interned_tools) >= _MAX_INTERNED_TOOLS:
            _interned_tools.clear()
        tool = OfferedTool(spec, source)
        _interned_tools[id(spec)] = tool
    return tool


def _compute_message_delta(
    old: list[Message],
    new: list[Message],
    kept_count: int,
    history: Sequence[Message],
    frame: Frame,
) -> tuple[Span | Rendered, ...] | None:
    """Encode `new` as the kept prefix of `old`, then spans of `history` or `old`, or copies."""
    if kept_count == len(old) == len(new):
        return None
    kept_span = Span(0, kept_count)  # Always the first item, even if it is empty.
    added = new[kept_count:]
    if not added:
        return (kept_span,)
    if added == history[-len(added) :]:
        return kept_span, Span(len(history) - len(added), len(history), history=True)
    search_start = 0
    if kept_count:
        search_start = max(0, len(history) - 2 * len(added) - _HISTORY_SEARCH_MARGIN)
    history_indexes = {id(history[index]): index for index in range(search_start, len(history))}
    old_indexes = {
        (old[index].role, old[index].text): index for index in range(kept_count, len(old))
    }
    delta: list[Span | Rendered] = []
    for message in added:
        if id(message) in history_indexes:
            append_span(delta, history_indexes[id(message)], history=True)
            continue
        old_index = old_indexes.get((message.role, message.text))
        if old_index is not None and old[old_index] == message:
            append_span(delta, old_index)
        else:
            delta.append(Rendered(message, frame.sources.get(id(message), frame.timeline or "")))
    return kept_span, *delta
