"""Delta encoding of a list against its previous version."""

from collections.abc import Callable, Sequence

from viewfinder.records.events import Span


def append_span[T](delta: list[Span | T], index: int, *, history: bool = False) -> None:
    """Append a reference to the item at `index`, extending the last span if it is adjacent."""
    last = delta[-1] if delta else None
    if type(last) is Span and last.stop == index and last.history == history:
        delta[-1] = Span(last.start, index + 1, history)
    else:
        delta.append(Span(index, index + 1, history))


def compute_delta[T](
    old: list[T], new: list[T], key: Callable[[T], object]
) -> tuple[Span | T, ...] | None:
    """Return `new` with the items that `old` has replaced by spans, or None if they are equal."""
    if old == new:
        return None
    if not old:
        return tuple(new)
    old_indexes = {key(item): index for index, item in enumerate(old)}
    delta: list[Span | T] = []
    for item in new:
        index = old_indexes.get(key(item))
        if index is not None and old[index] == item:
            append_span(delta, index)
        else:
            delta.append(item)
    return tuple(delta)


def apply_delta[T](old: list[T], delta: Sequence[Span | T] | None) -> list[T]:
    """Return the list that `delta` encodes. If `delta` is None, that is `old` itself."""
    if delta is None:
        return old
    new: list[T] = []
    for item in delta:
        if isinstance(item, Span):
            new += old[item.start : item.stop]
        else:
            new.append(item)
    return new
