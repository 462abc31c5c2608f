"""Process-local input data that is never logged: options, output types and context variables."""

import contextvars

from viewfinder.runtime.options import NO_LOCAL_OPTIONS, LocalOptions
from viewfinder.runtime.output import OutputParser
from viewfinder.runtime.state import ConversationState


class LocalInputs:
    """What this process has of the inputs that it sent, by input id."""

    __slots__ = ("_contexts", "_options", "_parsers")

    def __init__(self) -> None:
        self._options: dict[str, LocalOptions] = {}
        self._parsers: dict[str, OutputParser] = {}
        self._contexts: dict[str, contextvars.Context] = {}

    def get_options(self, input_id: str) -> LocalOptions:
        return self._options.get(input_id, NO_LOCAL_OPTIONS)

    def add_options(self, input_id: str, options: LocalOptions) -> None:
        """Keep `options`, unless an earlier send with the same id gave some."""
        if options != NO_LOCAL_OPTIONS:
            self._options.setdefault(input_id, options)

    def discard_options(self, input_id: str, options: LocalOptions) -> None:
        """Undo `add_options`, but keep the options of any other send with the same id."""
        if self._options.get(input_id) is options:
            del self._options[input_id]

    def reset_input(self, input_id: str, options: LocalOptions) -> None:
        """Replace the data of an earlier send with the same id, which failed or was deleted."""
        self._parsers.pop(input_id, None)
        self._options.pop(input_id, None)
        self.add_options(input_id, options)

    def get_parser(self, input_id: str) -> OutputParser | None:
        return self._parsers.get(input_id)

    def set_parser(self, input_id: str, parser: OutputParser) -> None:
        self._parsers[input_id] = parser

    def save_context(self, input_id: str) -> None:
        """Keep the caller's context variables for the run that takes the input."""
        self._contexts.setdefault(input_id, contextvars.copy_context())

    def pop_context(self, input_id: str) -> contextvars.Context | None:
        return self._contexts.pop(input_id, None)

    def is_needed(self, state: ConversationState) -> bool:
        """Whether the current run, or a queued input, needs options or a parser from here."""
        inputs = state.inputs
        return any(
            input_id in inputs.queue or inputs.runs_by_id.get(input_id) is state.runs.current
            for input_id in (*self._options, *self._parsers)
        )

    def evict_finished_inputs(self, state: ConversationState) -> None:
        """Drop the data that no run can use any more."""
        inputs = state.inputs
        last_send_id = state.runs.all[-1].send_id if state.runs.all else ""
        for table in (self._options, self._parsers):
            for input_id in list(table):
                # The last run's data stays, because `resume` may retry that run.
                if inputs.runs_by_id.get(input_id) and input_id != last_send_id:
                    del table[input_id]
        # This process may still take over a run that another process is executing.
        current_send_id = last_send_id if state.runs.current else ""
        self._contexts = {
            input_id: context
            for input_id, context in self._contexts.items()
            if input_id in inputs.queue or input_id == current_send_id
        }
