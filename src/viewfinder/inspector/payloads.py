"""The JSON payloads of the inspector's API, and the functions that build them from a trace."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from msgspec import Struct, field

from viewfinder import ConversationInfo, Reply, RequestPart, RequestView
from viewfinder.events import Mount, Recorded, ToolFinished
from viewfinder.inspector.context_shares import ContextShare, compute_context_shares
from viewfinder.inspector.diff import (
    Change,
    ChangeKind,
    count_common_prefix,
    diff_lines,
    diff_parts,
    format_content,
)
from viewfinder.inspector.outline import Run, Tick
from viewfinder.inspector.trace import Trace

_MAX_TAIL_PARTS = 30
_MAX_LISTED_CHANGES = 30
"""Applies separately to the removed parts, and to the added or changed ones."""


class ConversationCursor(Struct):
    """The query parameters that select the next page of conversations."""

    before: float
    before_id: str


class Page[T](Struct):
    """One page of a list. `next_cursor` is None on the last."""

    items: list[T]
    next_cursor: ConversationCursor | None = field(name="more")


class FeedbackItem(Struct):
    """A feedback report, and the conversation that it is about."""

    report: Recorded
    conversation: ConversationInfo


class OutlineUpdate(Struct, kw_only=True):
    """The runs and ticks that were added or modified, as of the event at `seq`."""

    info: ConversationInfo
    seq: int
    forked_from: str | None
    runs: list[Run]
    ticks: list[Tick]


class ValueChange(TypedDict, total=False):
    """The two values of a key. `old` is absent if it was added, and `new` if it was removed."""

    old: Any
    new: Any


class PartChange(Struct, kw_only=True):
    """A part that was added, removed or changed. Only a changed part has `lines`."""

    kind: ChangeKind = field(name="what")
    part: RequestPart
    lines: list[str] | None


class RequestDiff(Struct, kw_only=True):
    """The differences between a request and the previous one."""

    prefix_tokens: int = field(name="kept")
    """The estimated size of the common prefix, which a cache can reuse."""
    invalidated_tokens: int = field(name="lost")
    """The estimated size of the rest of the previous request."""
    parts: list[PartChange]
    omitted_count: int = field(name="unshown")
    """The number of changes that `parts` omits."""
    state: dict[str, ValueChange]
    settings: dict[str, ValueChange]
    tree: dict[str, ValueChange]
    """The props, by component path."""


class TickDetail(Struct, kw_only=True):
    """The data that the page's panels show for one tick."""

    number: int
    tree: list[Mount]
    state: dict[str, Any]
    settings: dict[str, Any]
    shares: list[ContextShare]
    head: list[RequestPart]
    """The tools and the system text."""
    hidden_count: int = field(name="hidden")
    """The number of parts between `head` and `tail`, which the page requests separately."""
    tail: list[RequestPart]
    difference: RequestDiff | None
    """None for the first tick."""
    reply: Reply | None
    partial: str | None
    """The text that had streamed when the run ended without a reply."""
    results: list[ToolFinished]


def build_outline_update(info: ConversationInfo, trace: Trace, after_seq: int) -> OutlineUpdate:
    """Return the runs and ticks of `trace` that changed after the event at `after_seq`."""
    outline = trace.outline
    return OutlineUpdate(
        info=info,
        seq=len(trace.events),
        forked_from=outline.forked_from,
        runs=[run for run in outline.runs if run.updated_seq > after_seq],
        ticks=[tick for tick in outline.ticks if tick.updated_seq > after_seq],
    )


def build_tick_detail(trace: Trace, tick: Tick) -> TickDetail:
    """Rebuild the request of `tick` from `trace`, and compare it with the previous request."""
    if tick.number == 1:
        [view] = trace.rebuild_requests([tick])
        difference = None
    else:
        previous_tick = trace.outline.ticks[tick.number - 2]
        previous_view, view = trace.rebuild_requests([previous_tick, tick])
        difference = _diff_requests(previous_view, view)

    parts = view.parts
    head_length = sum(part.kind in ("tool", "system") for part in parts)
    tail_start = max(head_length, len(parts) - _MAX_TAIL_PARTS)
    events = trace.get_tick_events(tick)
    return TickDetail(
        number=tick.number,
        tree=view.tree,
        state=view.state,
        settings=_collect_settings(view),
        shares=compute_context_shares(parts, tick.model, tick.usage),
        head=parts[:head_length],
        hidden_count=tail_start - head_length,
        tail=parts[tail_start:],
        difference=difference,
        reply=next((event.reply for event in events if event.type == "replied"), None),
        partial=next((event.partial for event in events if event.type == "run_finished"), None),
        results=[event for event in events if event.type == "tool_finished"],
    )


def _collect_settings(view: RequestView) -> dict[str, Any]:
    settings: dict[str, Any] = {"model": view.model, **view.request.settings}
    if view.request.output:
        settings["output"] = view.request.output
    return settings


def _diff_requests(old: RequestView, new: RequestView) -> RequestDiff:
    prefix_length = 0  # A different model has a different cache.
    if old.model == new.model:
        prefix_length = count_common_prefix(
            [part.content for part in old.parts], [part.content for part in new.parts]
        )
    changes = diff_parts(old.parts, new.parts)
    removals = [change for change in changes if change.new is None]
    updates = changes[len(removals) :]
    listed_changes = removals[:_MAX_LISTED_CHANGES] + updates[-_MAX_LISTED_CHANGES:]
    return RequestDiff(
        prefix_tokens=_sum_tokens(old.parts[:prefix_length]),
        invalidated_tokens=_sum_tokens(old.parts[prefix_length:]),
        parts=[_build_part_change(change) for change in listed_changes],
        omitted_count=len(changes) - len(listed_changes),
        state=_diff_mappings(old.state, new.state),
        settings=_diff_mappings(_collect_settings(old), _collect_settings(new)),
        tree=_diff_mappings(_get_props_by_path(old), _get_props_by_path(new)),
    )


def _sum_tokens(parts: Sequence[RequestPart]) -> int:
    return sum(part.tokens for part in parts)


def _get_props_by_path(view: RequestView) -> dict[str, Any]:
    return {mount.path: mount.props for mount in view.tree}


def _build_part_change(change: Change) -> PartChange:
    lines = None
    if change.old and change.new:
        lines = diff_lines(format_content(change.old.content), format_content(change.new.content))
    return PartChange(kind=change.kind, part=change.part, lines=lines)


def _diff_mappings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, ValueChange]:
    changes: dict[str, ValueChange] = {}
    for key, old_value in old.items():
        if key not in new:
            changes[key] = ValueChange(old=old_value)
        elif new[key] != old_value:
            changes[key] = ValueChange(old=old_value, new=new[key])
    for key, new_value in new.items():
        if key not in old:
            changes[key] = ValueChange(new=new_value)
    return changes
