"""Compares the requests of two logs, and names the component behind each change."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from pprint import pformat
from typing import NamedTuple

import viewfinder
from viewfinder import Message, Replay, Request, RequestPart, RequestView, ToolSpec
from viewfinder.events import LogEvent
from viewfinder.inspector import diff_lines, diff_parts, format_content

_MAX_DIFF_LINES = 40
_SETTINGS_WIDTH = 60
_PACKAGE_DIRECTORY = Path(viewfinder.__file__).parent

type _Content = ToolSpec | str | Message


class _PartText(NamedTuple):
    """A part of a request as the model reads it, independent of the component that made it."""

    role: str
    text: str


class _CachedText(NamedTuple):
    content: _Content
    """Kept alive, so that no other object can reuse its id, which is the cache key."""
    text: str


class _TickCursor:
    """A forward-only position in a log."""

    def __init__(self, log: Sequence[LogEvent]) -> None:
        self._replay = Replay()
        self._events = iter(self._replay.play(log))
        self._tick_number = 0

    def advance_to_tick(self, tick_number: int) -> Replay:
        """Return the replay state at the request of the 1-based `tick_number`."""
        while self._tick_number < tick_number:
            if next(self._events).type == "prompted":
                self._tick_number += 1
        return self._replay


class RequestComparer:
    """Compares requests of `old_log` and `new_log`, except for text that matches `ignore`."""

    def __init__(
        self,
        old_log: Sequence[LogEvent],
        new_log: Sequence[LogEvent],
        ignore: str | re.Pattern[str] | None,
    ) -> None:
        self._old_cursor = _TickCursor(old_log)
        self._new_cursor = _TickCursor(new_log)
        self._ignore = ignore
        self._text_cache: dict[int, _CachedText] = {}
        self._reported_parts: set[_PartText] = set()

    def compare_requests(self, old_tick_number: int, new_tick_number: int) -> Iterator[str]:
        """Describe each difference between two ticks' requests. Tick numbers must increase."""
        old_replay = self._old_cursor.advance_to_tick(old_tick_number)
        new_replay = self._new_cursor.advance_to_tick(new_tick_number)
        old_request = old_replay.request()
        new_request = new_replay.request()
        if old_request == new_request:
            return
        yield from _compare_settings(old_request, new_request)
        old_parts = self._list_part_texts(old_request)
        new_parts = self._list_part_texts(new_request)
        if old_parts == new_parts:
            return
        # Building the views is slow, and most differences recur on every tick.
        changed_parts = set(old_parts) ^ set(new_parts)
        is_reordered = not changed_parts
        if is_reordered or not changed_parts <= self._reported_parts:
            self._reported_parts |= changed_parts
            yield from self._describe_changes(old_replay.view(), new_replay.view())

    def _list_part_texts(self, request: Request) -> list[_PartText]:
        return [
            _PartText("system", self._format_content(request.system)),
            *(_PartText("tools", self._format_content(tool)) for tool in request.tools),
            *(
                _PartText(message.role, self._format_content(message))
                for message in request.messages
            ),
        ]

    def _format_content(self, content: _Content) -> str:
        """Return the text of `content`, with the matches of `ignore` masked."""
        if cached := self._text_cache.get(id(content)):
            return cached.text
        text = format_content(content)
        if self._ignore:
            text = re.sub(self._ignore, "(ignored)", text)
        if not isinstance(content, str):
            self._text_cache[id(content)] = _CachedText(content, text)
        return text

    def _describe_changes(self, old_view: RequestView, new_view: RequestView) -> Iterator[str]:
        changes = diff_parts(old_view.parts, new_view.parts, self._format_content)
        if not changes:
            yield "the same parts come in another order."
        user_code_locations = {
            mount.path: f" ({mount.file}:{mount.line})"
            for mount in new_view.tree
            if not Path(mount.file).is_relative_to(_PACKAGE_DIRECTORY)
        }
        for change in changes:
            part = change.part
            if part.kind == "superseded":  # It was reported at the tick when it was current.
                continue
            source = part.source + user_code_locations.get(part.source, "")
            yield _format_diff(
                title=f"{_describe_part(part)} from {source} was {change.kind}.",
                old_text=self._format_content(change.old.content) if change.old else None,
                new_text=self._format_content(change.new.content) if change.new else None,
            )


def _compare_settings(old_request: Request, new_request: Request) -> Iterator[str]:
    old_settings = {**old_request.settings, "output": old_request.output}
    new_settings = {**new_request.settings, "output": new_request.output}
    if old_settings != new_settings:
        yield _format_diff(
            title="the call settings changed.",
            old_text=pformat(old_settings, width=_SETTINGS_WIDTH),
            new_text=pformat(new_settings, width=_SETTINGS_WIDTH),
        )


def _describe_part(part: RequestPart) -> str:
    content = part.content
    if isinstance(content, str):
        return "system text"
    if isinstance(content, ToolSpec):
        return f"the tool {content.name!r}"
    if content.role not in ("context", "tool"):
        return f"a message ({content.role})"
    if content.call_id:
        return f"the result of {content.name!r}"
    return f"the section {content.name!r}"


def _format_diff(*, title: str, old_text: str | None, new_text: str | None) -> str:
    """Return `title` above an indented line diff. A text is None if its part does not exist."""
    if new_text is None:
        lines = [f"-{line}" for line in (old_text or "").split("\n")]
    elif old_text is None:
        lines = [f"+{line}" for line in new_text.split("\n")]
    else:
        lines = diff_lines(old_text, new_text)
    if len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = [f" … and {len(lines) - _MAX_DIFF_LINES} more lines"]
    return "\n".join([title, *(f"  {line[0]} {line[1:]}" for line in lines)])
