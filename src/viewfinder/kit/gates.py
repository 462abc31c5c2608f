"""Gates: conditions that prevent the model from finishing a run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

from viewfinder import (
    Ephemeral,
    Frame,
    Node,
    State,
    TextLike,
    TickEnd,
    UsageError,
    call_function,
    on_frame,
    on_tick_end,
    render_text,
    use_state,
)
from viewfinder.kit.knobs import Knob, Knobs, use_knob

type _Trigger = Callable[[TickEnd], bool | Awaitable[bool]]
type _Verdict = bool | TextLike
type _Verifier = Callable[[], _Verdict | Awaitable[_Verdict]]
type _GateState = State[str] | Knob[str]


@dataclass(frozen=True)
class GateSpec:
    """A reusable description of a gate. Create one with `gate`."""

    instructions: str
    when: _Trigger
    verify: _Verifier | None = None
    description: str = ""


def gate(
    instructions: TextLike,
    *,
    when: _Trigger,
    verify: _Verifier | None = None,
    description: TextLike = "",
) -> GateSpec:
    """Describe a gate, for `use_gate`.

    Args:
        instructions: Shown to the model while the gate is active.
        when: Called at the end of each tick. A true result activates the gate.
        verify: Called whenever the model tries to finish. True clears the gate. False, or a
            string that the model reads, keeps it active. Without `verify`, the model clears the
            gate with `set_knob`.
        description: The description of the gate's knob, if it has no `verify`.
    """
    return GateSpec(
        instructions=render_text(instructions),
        when=when,
        verify=verify,
        description=render_text(description),
    )


class Gate:
    """A mounted gate, as `use_gate` returns it. Render its `element`."""

    def __init__(self, name: str, spec: GateSpec, state: _GateState) -> None:
        self.name = name
        self._spec = spec
        self._state = state

    def __str__(self) -> NoReturn:
        raise TypeError(f"The gate {self.name!r} cannot be converted to text. Render its .element.")

    def __format__(self, format_spec: str) -> str:
        return str(self)

    @property
    def state(self) -> str:
        """`inactive`, `active`, or `deferred`, which is hidden until the model tries to finish."""
        return self._state.value

    @property
    def active(self) -> bool:
        """Whether `state` is `active`."""
        return self.state == "active"

    @property
    def element(self) -> Node:
        """The instructions while the gate is active, and `Knobs()` if it has no `verify`."""
        instructions = self.active and Ephemeral(self._spec.instructions, id=f"gate {self.name}")
        return instructions if self._spec.verify else [instructions, Knobs()]

    def clear(self) -> None:
        """Make the gate inactive. Raise `UsageError` if it has `verify`."""
        if self._spec.verify:
            raise UsageError(f"The gate {self.name!r} has verify=, so only that check clears it.")
        self._state.set("inactive")

    def defer(self) -> None:
        """Hide an active gate's instructions until the model tries to finish."""
        if self.active:
            self._state.set("deferred")


def use_gate(name: str, spec: GateSpec) -> Gate:
    """Mount a durable gate, whose state is stored under `name`.

    Until the gate is cleared the run continues, up to the tick limit or a hook's `stop`.
    """
    state = use_state(name, "inactive") if spec.verify else _use_gate_knob(name, spec)

    @on_tick_end
    async def enforce_gate(tick: TickEnd) -> None:
        if state.value == "inactive" and await call_function(spec.when, tick):
            state.set("active")
        if state.value == "inactive" or not _is_model_finishing(tick):
            return
        requirement = await _find_unmet_requirement(name, spec)
        if requirement is None:
            state.set("inactive")
        else:
            state.set("active")
            tick.keep_going(f"You cannot finish yet. {spec.instructions}\n{requirement}")

    return Gate(name, spec, state)


def _use_gate_knob(name: str, spec: GateSpec) -> Knob[str]:
    """Mount the knob through which the model clears a gate that has no `verify`."""
    gate_knob = use_knob(
        name,
        "inactive",
        options=("inactive", "active", "deferred"),
        group="gates",
        description=spec.description or "A gate",
    )

    @on_frame
    def check_set_knob_rendered(frame: Frame) -> None:
        if "set_knob" not in frame.tools:
            raise UsageError(f"The model could never open the gate {name!r}. Render .element.")

    return gate_knob


def _is_model_finishing(tick: TickEnd) -> bool:
    """Whether the run would end here by the model's choice, and not by a stop or a token limit."""
    return not (tick.continues or tick.stopped or tick.reply.stop == "length")


async def _find_unmet_requirement(name: str, spec: GateSpec) -> str | None:
    """Return what the model must still do to clear the gate, or None if `verify` passes."""
    if spec.verify is None:
        return f'When that is done, set the knob {name!r} to "inactive".'
    verdict = await call_function(spec.verify)
    if verdict is True:
        return None
    return f"The check failed:\n{render_text(verdict)}" if verdict else "The check failed."
