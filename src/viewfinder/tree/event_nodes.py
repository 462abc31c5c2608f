"""Application events, which the history keeps."""

from typing import Any

from viewfinder.records.content import Message, Part
from viewfinder.records.text import TextLike, render_text
from viewfinder.tools.results import to_text


class NewEvent(Message, frozen=True):
    """An event that is not in the history yet."""

    id: str | None = None


def Event(*content: TextLike | Part, id: str | None = None, kind: str = "event") -> Message:
    """An application event. Render it, or pass it to a conversation's `add`, `send` or `inject`.

    Args:
        *content: Text and media.
        id: A rendered event is stored once for each id. The default is derived from the text.
        kind: The `name` of the message.
    """
    return NewEvent.of("event", content, name=kind, id=id)


def UserAction(
    action: TextLike,
    *,
    target: TextLike | None = None,
    actor: TextLike = "The user",
    id: str | None = None,
) -> Message:
    """An `Event` with the text `actor action target`: `UserAction("opened", target="order 7")`."""
    words = [render_text(word) for word in (actor, action, target) if word]
    return Event(" ".join(filter(None, words)), id=id, kind="user_action")


def SystemEvent(
    name: TextLike, data: Any = None, *, source: TextLike | None = None, id: str | None = None
) -> Message:
    """An `Event` that reports `name` from the system `source`, with `data` as text or JSON."""
    text = render_text(name)
    if source:
        text = f"{text} (from {render_text(source)})"
    if data is not None:
        text = f"{text}: {to_text(data)}"
    return Event(text, id=id, kind="system_event")


def StateChange(
    entity: TextLike, field: TextLike, old: Any, new: Any, *, id: str | None = None
) -> Message:
    """An `Event` that reports that `field` of `entity` changed from `old` to `new`."""
    subject = f"{render_text(entity)}.{render_text(field)}"
    text = f"{subject} changed from {to_text(old)} to {to_text(new)}"
    return Event(text, id=id, kind="state_change")
