"""Where each version of a section is placed in a request, and when superseded ones are removed."""

import functools
import re
from html import escape
from typing import Literal

from msgspec.structs import replace

from viewfinder.prompt.layout import Layout
from viewfinder.prompt.rounds import find_input_start
from viewfinder.records.changes import get_common_prefix_length
from viewfinder.records.content import Message, Text
from viewfinder.records.events import Note
from viewfinder.records.text import replace_surrogates
from viewfinder.tree.frame import Block, Frame

# A cached token costs about a tenth of an uncached one. So rereading a token costs as much extra
# as keeping a cached one for nine ticks.
_REREAD_COST = 9
# Multiplies the removal threshold when `freed_tokens <= 2 * reread_tokens`. Otherwise a small
# section that changes often would cause nearly every message to be read twice.
_LOW_YIELD_COST_MULTIPLIER = 8
_CONTEXT_TAG_START = re.compile(r"<(?=/?context\b)", re.IGNORECASE)


def place_notes(
    layout: Layout,
    frame: Frame,
    messages: list[Message],
    kept_count: int,
    *,
    is_new_run: bool,
    minimize_tokens: bool,
) -> list[Note]:
    """Return the notes of the next request.

    Args:
        layout: The previous request.
        frame: The frame whose sections and ephemerals the request must show.
        messages: The messages of the next request.
        kept_count: How many leading `messages` are those of the previous request.
        is_new_run: Whether this is the first request of a run.
        minimize_tokens: Remove every superseded version, regardless of the prompt cache.
    """
    if not (frame.sections or layout.notes):
        return layout.notes
    blocks = {id: block for id, block in frame.sections.items() if block.audience != "user"}
    tick = layout.tick + 1
    append_index = _find_append_index(messages, kept_count)
    notes = _retain_notes(
        layout.notes, blocks, min(kept_count, append_index), tick, is_new_run=is_new_run
    )
    notes = _add_new_notes(notes, blocks, append_index, tick)
    if len({note.id for note in notes}) == len(notes):
        return notes
    # Everything after the first change is reread anyway, so removals from there on cost nothing.
    first_changed = get_common_prefix_length(layout.notes, notes)
    if minimize_tokens:
        free_start = 0
    elif first_changed < len(layout.notes):
        free_start = first_changed
    else:
        free_start = len(notes)
    return _remove_superseded_notes(notes, messages, tick, free_start)


def _find_append_index(messages: list[Message], kept_count: int) -> int:
    """Return the message index for new notes: as late as possible, but before the user's input."""
    input_start = find_input_start(messages)
    last_kept_index = min(kept_count, len(messages) - 1)
    if last_kept_index > input_start and messages[last_kept_index].role == "user":
        return last_kept_index  # The previous request already sent the earlier part of the input.
    return input_start


def _retain_notes(
    notes: list[Note], blocks: dict[str, Block], max_index: int, tick: int, *, is_new_run: bool
) -> list[Note]:
    """Return the `notes` that may remain. `max_index` is the last position that still exists."""
    newest_notes = {note.id: note for note in notes}
    retained = []
    for note in notes:
        block = blocks.get(note.id)
        if note.kind in ("ephemeral", "withdrawn") and not is_new_run:
            may_remain = block is None or block.ephemeral
        elif block is None:
            may_remain = False
        elif note.kind == "section":
            may_remain = not (block.exact or block.ephemeral)
        else:  # An exact section, or an ephemeral of an earlier run: no old text may be sent.
            may_remain = block.leads and note is newest_notes[note.id] and _is_current(note, block)
        if not may_remain:
            continue
        if note.at <= max_index:
            retained.append(note)
        elif note.kind == "withdrawn":  # Any other note is placed again if it is still rendered.
            retained.append(replace(note, at=max_index, tick=tick))
    return retained


def _add_new_notes(
    notes: list[Note], blocks: dict[str, Block], append_index: int, tick: int
) -> list[Note]:
    """Return `notes` with a note for each changed block, and for each unmounted ephemeral."""
    newest_notes = {note.id: note for note in notes}
    # The first request has no cached prefix to preserve, so its sections can go at the start.
    is_first_request = tick == 1
    leading: list[Note] = []
    trailing: list[Note] = []
    for block in sorted(blocks.values(), key=lambda block: block.rank):
        previous = newest_notes.get(block.id)
        if previous and _is_current(previous, block):
            continue
        if block.exact or (is_first_request and block.leads):
            leading.append(_build_note(block, 0, tick, is_update=False))
        else:
            trailing.append(_build_note(block, append_index, tick, is_update=previous is not None))
    for note in newest_notes.values():
        if note.kind == "ephemeral" and note.id not in blocks:
            trailing.append(_build_withdrawal(note, append_index, tick))
    leading_count = sum(note.at == 0 for note in notes)
    return notes[:leading_count] + leading + notes[leading_count:] + trailing


def _remove_superseded_notes(
    notes: list[Note], messages: list[Message], tick: int, free_start: int
) -> list[Note]:
    """Remove superseded notes from the first one whose removal has paid for itself.

    That is the case if the cost accumulated by the superseded notes from there on covers the cost
    of rereading everything else that follows. Those from the index `free_start` on always go.
    """
    superseded_at: dict[str, int] = {}
    superseded_indexes: set[int] = set()
    accumulated_cost = 0
    freed_tokens = 0
    current_note_tokens = 0
    reread_tokens = 0
    removal_start = free_start
    message_index = len(messages)
    # No accumulated cost exceeds this, so the token count of a long history is not needed.
    max_age = tick - min(note.tick for note in notes) + 1
    max_cost = max_age * sum(note.message.tokens for note in notes)
    for index in reversed(range(len(notes))):
        note = notes[index]
        if note.id in superseded_at:
            superseded_indexes.add(index)
            while message_index > note.at and _REREAD_COST * reread_tokens <= max_cost:
                message_index -= 1
                reread_tokens += messages[message_index].tokens
            freed_tokens += note.message.tokens
            accumulated_cost += note.message.tokens * (tick - superseded_at[note.id] + 1)
            threshold = _REREAD_COST * (current_note_tokens + reread_tokens)
            if freed_tokens <= 2 * reread_tokens:
                threshold *= _LOW_YIELD_COST_MULTIPLIER
            if accumulated_cost >= threshold:
                removal_start = min(removal_start, index)
        else:
            current_note_tokens += note.message.tokens
        superseded_at[note.id] = note.tick
    return [
        note
        for index, note in enumerate(notes)
        if index < removal_start or index not in superseded_indexes
    ]


def _get_note_kind(block: Block) -> Literal["ephemeral", "exact", "section"]:
    if block.ephemeral:
        return "ephemeral"
    return "exact" if block.exact else "section"


def _is_current(note: Note, block: Block) -> bool:
    """Return whether `note` has the kind and the content of `block`."""
    parts = note.message.parts
    return (
        note.kind == _get_note_kind(block)
        and parts[0] == Text(_format_block(block, note.update))
        and parts[1:] == block.media
    )


def _build_note(block: Block, message_index: int, tick: int, *, is_update: bool) -> Note:
    text = Text(_format_block(block, is_update))
    return Note(
        id=block.id,
        message=Message("context", (text, *block.media), name=block.id),
        source=block.source,
        at=message_index,
        tick=tick,
        kind=_get_note_kind(block),
        update=is_update,
    )


def _build_withdrawal(note: Note, message_index: int, tick: int) -> Note:
    """Return the note that tells the model that the ephemeral `note` no longer applies."""
    text = f'<context id="{escape(note.id)}" withdrawn="true">No longer applies.</context>'
    return Note(
        id=note.id,
        message=Message.of("context", text, name=note.id),
        source=note.source,
        at=message_index,
        tick=tick,
        kind="withdrawn",
    )


def _format_block(block: Block, is_update: bool) -> str:
    """Return the text of `block` in a `<context>` element that the text cannot close."""
    text = _CONTEXT_TAG_START.sub("&lt;", block.text) if "<" in block.text else block.text
    opening_tag = _format_opening_tag(block.id, block.title, is_update)
    return replace_surrogates(f"{opening_tag}\n{text or '(empty)'}\n</context>")


@functools.lru_cache(4096)
def _format_opening_tag(id: str, title: str | None, is_update: bool) -> str:
    title_attribute = f' title="{escape(title)}"' if title else ""
    replaces_attribute = ' replaces="earlier"' if is_update else ""
    return f'<context id="{escape(id)}"{title_attribute}{replaces_attribute}>'
