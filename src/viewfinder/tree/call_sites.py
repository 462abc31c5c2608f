"""Where in a component's code a hook is called, and for which items of the enclosing loops."""

import dis
import inspect
import itertools
import weakref
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

_RENDER_MODULE = "viewfinder.tree.render"
_TARGET_INSTRUCTIONS = ("EXTENDED_ARG", "UNPACK_", "STORE_FAST", "STORE_DEREF")


class CallSite:
    """One call expression. There is one object for each, so it is compared by identity."""

    __slots__ = ("line", "loop_variables")

    def __init__(self, frame: FrameType) -> None:
        self.line = f"line {frame.f_lineno} of {frame.f_code.co_name}"
        self.loop_variables = _find_loop_variables(frame.f_code, frame.f_lasti)


_call_sites: dict[tuple[int, int], CallSite] = {}
"""By the id of the code and the offset of the instruction. Hashing a code object is slow."""


def trace_call(hook_caller: FrameType) -> tuple[tuple[CallSite, ...], tuple[Any, ...]]:
    """Return the calls from `hook_caller` up to its component, and the items of their loops."""
    sites = []
    loop_items = []
    frame = hook_caller
    while True:
        site = _get_call_site(frame)
        sites.append(site)
        for name in site.loop_variables:
            loop_items.append(frame.f_locals.get(name))
        parent = frame.f_back
        if parent is None or _is_outermost_frame(frame, parent):
            return tuple(sites), tuple(loop_items)
        frame = parent


def _is_outermost_frame(frame: FrameType, parent: FrameType) -> bool:
    """Return whether `frame` is that of a component, or of a task that a component started."""
    if parent.f_globals.get("__name__") == _RENDER_MODULE:
        return True
    return bool(frame.f_code.co_flags & ~parent.f_code.co_flags & inspect.CO_COROUTINE)


def _get_call_site(frame: FrameType) -> CallSite:
    key = (id(frame.f_code), frame.f_lasti)
    site = _call_sites.get(key)
    if site is None:
        site = _call_sites.setdefault(key, CallSite(frame))
        weakref.finalize(frame.f_code, _call_sites.pop, key, None)
    return site


def _find_loop_variables(code: CodeType, offset: int) -> tuple[str, ...]:
    """Return the variable that holds the item of each `for` around the instruction at `offset`.

    Of several variables it is the first, such as a dict's key, but not the index of `enumerate`.
    """
    instructions = list(dis.get_instructions(code))
    variables = []
    for index, loop in enumerate(instructions):
        if loop.opname != "FOR_ITER" or not loop.offset < offset < loop.argval:
            continue
        targets = _get_loop_targets(instructions[index + 1 :])
        if len(targets) > 1 and _is_enumerate_loop(loop, instructions[:index]):
            del targets[0]
        variables += targets[:1]
    return tuple(variables)


def _get_loop_targets(body: Sequence[dis.Instruction]) -> list[str]:
    """Return the variables that the first instructions of a loop's `body` assign."""
    targets: list[str] = []
    for step in itertools.takewhile(
        lambda step: step.opname.startswith(_TARGET_INSTRUCTIONS), body
    ):
        if step.opname == "STORE_FAST_LOAD_FAST":
            return [*targets, step.argval[0]]
        if step.opname == "STORE_FAST_STORE_FAST":
            targets += step.argval
        elif step.opname.startswith("STORE_"):
            targets.append(step.argval)
    return targets


def _is_enumerate_loop(loop: dis.Instruction, preceding: Sequence[dis.Instruction]) -> bool:
    """Return whether the iterable of `loop`, whose position it has, starts with `enumerate`."""
    return any(
        step.argval == "enumerate" and _get_start(step) == _get_start(loop) for step in preceding
    )


def _get_start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    positions = instruction.positions
    return (positions.lineno, positions.col_offset) if positions else None
