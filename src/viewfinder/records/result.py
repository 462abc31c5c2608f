"""The result of a run."""

from dataclasses import dataclass
from typing import Any, cast

from viewfinder.records.calls import Usage
from viewfinder.records.content import Source
from viewfinder.records.errors import ViewfinderError
from viewfinder.records.events import Pending, Status

_FIXES_BY_REASON = frozendict(
    max_ticks="Raise max_ticks= if it needs more", length="Raise max_tokens="
)
_DEFAULT_FIX = "The error's .result has the details"


@dataclass(frozen=True, slots=True)
class RunResult[T]:
    """The state of a run that has ended, or is waiting for an answer."""

    conversation: str
    status: Status
    reason: str
    """`end`, `waiting`, `aborted`, `max_ticks`, `length`, `refusal`, `interrupted`, `error`,
    `not_run`, `pending`, `deleted`, or the reason that a hook or a tool passed to `stop`."""
    text: str
    """The text of the last reply."""
    usage: Usage
    """The total for the run, including its sub-agents and compaction."""
    ticks: int = 0
    pending: tuple[Pending, ...] = ()
    sources: tuple[Source, ...] = ()
    _output: Any = None
    call_error: str | None = None
    """In the result of `answer`: why the approved call did not run. `reason` is then `not_run`."""

    @property
    def output(self) -> T:
        """The answer: an instance of the schema, or the text if the run has no schema.

        Raises:
            RunError: `status` is not `done`.
        """
        if self.status != "done":
            raise RunError(self)
        return cast(T, self._output)


class RunError(ViewfinderError):
    """The output of a run that is not `done` was requested.

    Attributes:
        result: The result of that run.
    """

    def __init__(self, result: RunResult[Any]) -> None:
        if result.status == "waiting":
            tool_names = ", ".join(wait.name for wait in result.pending)
            message = (
                f"The run is waiting for an answer about {tool_names}. Use a conversation's "
                "send() and answer(), or give the agent an approver=."
            )
        else:
            fix = _FIXES_BY_REASON.get(result.reason, _DEFAULT_FIX)
            message = f"The run was {result.status} before its answer ({result.reason}). {fix}."
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return RunError, (self.result,)
