"""The log's records of the mounted components, which the inspector shows."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from viewfinder.records.content import Json
from viewfinder.records.events import Mount
from viewfinder.tree.frame import Frame
from viewfinder.tree.scope import Scope

_MAX_PROP_LENGTH = 80


def build_mounts(scopes: Sequence[Scope], frame: Frame) -> list[Mount]:
    """Return a record for each component in `scopes`, which rendered `frame`."""
    mounts = []
    rendered_texts = _RenderedTexts(frame)
    for scope in scopes:
        element = scope.element
        code = getattr(element.function, "__code__", None)
        props: Json = {}
        if code and element.args:
            for index, value in enumerate(element.args[: code.co_argcount]):
                props[code.co_varnames[index]] = _describe_prop(value, scope, rendered_texts)
        for name, value in element.kwargs.items():
            props[name] = _describe_prop(value, scope, rendered_texts)
        mount = Mount(
            scope.path,
            file=code.co_filename if code else "",
            line=code.co_firstlineno if code else 0,
            props=props,
            state=tuple(scope.state_keys),
        )
        mounts.append(mount)
    return mounts


def _describe_prop(value: Any, scope: Scope, rendered_texts: _RenderedTexts) -> Any:
    """Return a JSON scalar for a prop: its value if that is safe to log, or else its type."""
    value_type = type(value)
    if value is None or value_type is bool or value_type is int:
        return value
    if value_type is str and len(value) <= _MAX_PROP_LENGTH and value.isprintable():
        # A string could be a secret, unless it is the key or the component rendered it.
        is_public = value == scope.element.key or value in rendered_texts.get_text(scope.path)
        return value if is_public else "<str>"
    if value_type is float or isinstance(value, Enum):
        return str(value)
    return f"<{value_type.__name__}>"


class _RenderedTexts:
    """The system text and sections of a frame by component path, indexed on first use."""

    __slots__ = ("_frame", "_texts")

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._texts: dict[str, str] | None = None

    def get_text(self, path: str) -> str:
        if self._texts is None:
            self._texts = self._index_texts()
        return self._texts.get(path, "")

    def _index_texts(self) -> dict[str, str]:
        texts: dict[str, list[str]] = {}
        for part in self._frame.system:
            texts.setdefault(part.source, []).append(part.text)
        for block in self._frame.sections.values():
            texts.setdefault(block.source, []).extend([block.id, block.title or "", block.text])
        return {path: "\n".join(parts) for path, parts in texts.items()}
