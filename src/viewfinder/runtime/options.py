"""The options of one run: those that are logged with its input, and those that never are."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from msgspec import Struct

from viewfinder.models import ModelSpec
from viewfinder.records.calls import Settings, check_settings
from viewfinder.records.content import Json
from viewfinder.records.errors import UsageError
from viewfinder.records.model import LanguageModel
from viewfinder.records.redaction import VERBATIM_SETTINGS, redact_settings
from viewfinder.tools.results import to_json


class SendOptions(Settings, total=False):
    """The call settings, plus the `model` and `max_ticks` of one run."""

    model: ModelSpec | None
    max_ticks: int


class RunOptions(Struct, frozen=True, kw_only=True):
    """The options that are logged, as `InputQueued.options`, so that any process can use them."""

    settings: Json = {}
    """The redacted call settings, and the JSON Schema of a typed answer under the key `output`."""
    model: str | None = None
    max_ticks: int | None = None
    local_names: tuple[str, ...] = ()
    """The names of the `LocalOptions` that were given. The run cannot continue without them."""

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Decode the stored form."""
        settings = dict(stored)
        model = settings.pop("model", None)
        max_ticks = settings.pop("max_ticks", None)
        local_names = tuple(settings.pop("private", ()))
        return cls(settings=settings, model=model, max_ticks=max_ticks, local_names=local_names)

    def to_json(self) -> Json:
        """Encode the stored form, which omits the options that were not given."""
        stored = dict(self.settings)
        if self.model is not None:
            stored["model"] = self.model
        if self.max_ticks is not None:
            stored["max_ticks"] = self.max_ticks
        if self.local_names:
            stored["private"] = list(self.local_names)
        return stored


class LocalOptions(Struct, frozen=True, kw_only=True):
    """The options that only the sending process has. They may be secret, and are not logged."""

    headers: Mapping[str, str] | None = None
    model: LanguageModel | None = None
    settings: Json = {}
    """The complete values of those call settings that are logged with hidden values."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the options that were given."""
        names = [name for name in ("headers", "model") if getattr(self, name) is not None]
        return (*names, *self.settings)


NO_RUN_OPTIONS = RunOptions()
NO_LOCAL_OPTIONS = LocalOptions()


def parse_send_options(
    options: Mapping[str, Any],
    resolve_model: Callable[[ModelSpec], LanguageModel],
    output_schema: Json | None = None,
) -> tuple[RunOptions, LocalOptions]:
    """Validate the keyword arguments of `send`, and split them into logged and local options.

    Raises:
        UsageError: An option is unknown, or `max_ticks` or `model` is invalid.
    """
    if not options and output_schema is None:
        return NO_RUN_OPTIONS, NO_LOCAL_OPTIONS
    settings = {name: value for name, value in options.items() if value is not None}
    model_spec = settings.pop("model", None)
    max_ticks = settings.pop("max_ticks", None)
    check_settings(settings)
    if max_ticks is not None and (type(max_ticks) is not int or max_ticks < 1):
        raise UsageError(f"max_ticks must be a whole number above 0, not {max_ticks!r}.")

    # A string is resolved too, so that an unknown provider is reported before anything is logged.
    model = None if model_spec is None else resolve_model(model_spec)
    is_model_logged = isinstance(model_spec, str)
    headers = settings.pop("headers", None)
    settings = to_json(settings)
    logged_settings = redact_settings(settings)
    local_options = LocalOptions(
        headers=headers,
        model=None if is_model_logged else model,
        settings={
            name: settings[name]
            for name in VERBATIM_SETTINGS
            if settings.get(name) != logged_settings.get(name)
        },
    )
    if output_schema is not None:
        logged_settings["output"] = output_schema
    run_options = RunOptions(
        settings=logged_settings,
        model=to_json(model_spec) if is_model_logged else None,
        max_ticks=max_ticks,
        local_names=local_options.names,
    )
    return run_options, local_options
