"""Model strings of the form `PROVIDER:NAME`. Only the class that a string selects is imported."""

from typing import NamedTuple

from viewfinder.models.providers import PROVIDERS, ProviderAPI
from viewfinder.records.errors import UsageError
from viewfinder.records.model import LanguageModel
lazy from viewfinder.models.anthropic import Anthropic
lazy from viewfinder.models.chat import OpenAIChat
lazy from viewfinder.models.gemini import Gemini
lazy from viewfinder.models.http_model import HTTPModel
lazy from viewfinder.models.litellm import LiteLLM
lazy from viewfinder.models.local import LocalModel
lazy from viewfinder.models.responses import OpenAIResponses


class _Route(NamedTuple):
    """The provider and the API that a model string's prefix selects."""

    provider: str
    api: ProviderAPI


_ROUTES_BY_PREFIX = frozendict(
    {name: _Route(name, provider.default_api) for name, provider in PROVIDERS.items()}
    | {
        "gemini": _Route("google", "gemini"),
        "openai-responses": _Route("openai", "openai-responses"),
        "azure-responses": _Route("azure", "openai-responses"),
    }
)


def parse_model_string(model_string: str) -> LanguageModel:
    """Return the model for `model_string`, such as "openai:gpt-5" or "local".

    Raises:
        UsageError: The prefix is unknown, or the model name is missing.
    """
    prefix, _, model_name = model_string.partition(":")
    prefix = prefix.strip().lower()
    model_name = model_name.strip()
    if prefix == "local":
        return LocalModel(model_name or None)
    if prefix == "litellm" and model_name:
        return LiteLLM(model_name)
    if prefix in _ROUTES_BY_PREFIX and model_name:
        route = _ROUTES_BY_PREFIX[prefix]
        model_class = _get_model_class(route.api)
        return model_class(model_name, provider=route.provider)
    prefixes = ", ".join(sorted([*_ROUTES_BY_PREFIX, "litellm"]))
    raise UsageError(
        f"Unknown model {model_string!r}. Write 'local', or 'PROVIDER:NAME' as in 'openai:gpt-5'. "
        f"The providers are: {prefixes}."
    )


def _get_model_class(api: ProviderAPI) -> type[HTTPModel]:
    # Building a lookup table would resolve all four lazy imports.
    match api:
        case "openai-chat":
            return OpenAIChat
        case "openai-responses":
            return OpenAIResponses
        case "anthropic":
            return Anthropic
        case "gemini":
            return Gemini
