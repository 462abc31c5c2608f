"""Resolution of model specs. A list of specs is itself a spec, and resolves to a `Fallback`."""

from collections.abc import Sequence

from viewfinder.models.function import FunctionModel, ModelFunction
from viewfinder.models.model_strings import parse_model_string
from viewfinder.records.calls import Reply, Request
from viewfinder.records.errors import ModelError, UsageError
from viewfinder.records.live import ModelEvent, ReasoningDelta, Retrying, TextDelta, TextReset
from viewfinder.records.model import Emit, LanguageModel

type ModelSpec = LanguageModel | str | ModelFunction | Sequence[ModelSpec]
"""A model, a string such as "openai:gpt-5", a function of a `Request`, or a fallback list."""


def resolve_model(spec: ModelSpec) -> LanguageModel:
    """Return the model that `spec` describes, without reading the environment or the network.

    Args:
        spec: A `LanguageModel`, which is returned unchanged, a model string, a function of a
            `Request`, or a list of these to try in order.

    Raises:
        UsageError: `spec` has another type, is an empty list, or names an unknown provider.
    """
    if isinstance(spec, LanguageModel):
        return spec
    if isinstance(spec, str):
        return parse_model_string(spec)
    if isinstance(spec, list | tuple):
        return Fallback(*spec)
    if callable(spec) and not isinstance(spec, type):
        return FunctionModel(spec)
    raise UsageError(
        f"A {type(spec).__name__} is not a model. Pass a string such as 'openai:gpt-5', an "
        "instance of LanguageModel, a function of a Request, or a list of these."
    )


class Fallback(LanguageModel):
    """Calls models in order until one succeeds. Each model first exhausts its own retries.

    Args:
        *choices: The specs of the models. The first provides `name` and `context_window`.

    Raises:
        UsageError: `choices` is empty or contains an invalid spec.
    """

    def __init__(self, *choices: ModelSpec) -> None:
        if not choices:
            raise UsageError("The list of models is empty. Pass at least one model.")
        self.models = [resolve_model(choice) for choice in choices]
        self.name = self.models[0].name

    @property
    def context_window(self) -> int | None:
        """The first model's context window in tokens, or None if it is unknown."""
        return self.models[0].context_window

    async def find_window(self) -> int | None:
        """Return `context_window` without blocking the event loop."""
        return await self.models[0].find_window()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Return the first successful reply to `request`, passing streaming events to `emit`.

        Raises:
            ModelError: Every model failed. The message lists each error.
        """
        errors: list[ModelError] = []
        has_partial_text = False

        def forward_event(event: ModelEvent) -> None:
            nonlocal has_partial_text
            has_partial_text = isinstance(event, TextDelta | ReasoningDelta)
            emit(event)

        for model in self.models:
            if has_partial_text:
                forward_event(TextReset())
            if errors:
                emit(Retrying(attempt=len(errors), delay=0, error=str(errors[-1])))
            try:
                return await model.complete(request, forward_event)
            except ModelError as error:
                errors.append(error)

        # An overflow takes precedence: it is the only error that the caller can fix, by compacting.
        primary_error = next((error for error in errors if error.kind == "overflow"), errors[-1])
        raise ModelError(
            "Every model failed:" + "".join(f"\n- {error}" for error in errors),
            kind=primary_error.kind,
            status=primary_error.status,
            retry_after=primary_error.retry_after,
            retryable=primary_error.retryable,
        ) from primary_error

    async def aclose(self) -> None:
        """Close the idle connections of every model."""
        for model in self.models:
            await model.aclose()
