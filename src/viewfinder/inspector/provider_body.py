"""Rebuilds a request as the HTTP body of a provider's API, with no API key and no network."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from viewfinder import Agent, LanguageModel, Request, UsageError
lazy from viewfinder.models import Anthropic, Fallback, Gemini, OpenAIChat, OpenAIResponses

type _ProviderModel = OpenAIChat | OpenAIResponses | Anthropic | Gemini


class ProviderBody(NamedTuple):
    """An HTTP body, and whether the agent's model or only the log supplied its settings."""

    content: bytes
    built_by: Literal["agent", "log"]


def build_provider_body(
    request: Request, *, model_name: str, origin: str | None, agent: Agent | None
) -> ProviderBody:
    """Encode `request` with the matching model of `agent`, or else with a default model.

    The log does not hold the settings of the model object, so a default model's body lacks them.

    Args:
        request: The request to encode.
        model_name: The logged name of the model.
        origin: The `origin` of a reply from that model, which identifies the provider API.
        agent: The conversation's agent, if the inspector has it.

    Raises:
        UsageError: `agent` has no matching model, and `origin` names no known provider API.
    """
    model_class = _find_model_class(origin)
    for model in _flatten_fallbacks(agent.model if agent else None):
        has_same_api = model_class is None or isinstance(model, model_class)
        encode_body = getattr(model, "build_redacted_body", None) or getattr(model, "body", None)
        if model.name == model_name and has_same_api and encode_body:
            return ProviderBody(encode_body(request), built_by="agent")
    if model_class is None:
        hint = "" if agent else " Inspect the agent's file instead of its store."
        raise UsageError(f"The log does not identify the provider API of {model_name}.{hint}")
    default_model = _create_default_model(model_class, model_name)
    return ProviderBody(default_model.body(request), built_by="log")


def _find_model_class(origin: str | None) -> type[_ProviderModel] | None:
    api_name, _, _ = (origin or "").partition("/")
    # A lookup table would resolve all four lazy imports.
    match api_name:
        case "openai-chat":
            return OpenAIChat
        case "openai-responses":
            return OpenAIResponses
        case "anthropic":
            return Anthropic
        case "gemini":
            return Gemini
        case _:
            return None


def _flatten_fallbacks(model: LanguageModel | None) -> Iterator[LanguageModel]:
    if isinstance(model, Fallback):
        for candidate in model.models:
            yield from _flatten_fallbacks(candidate)
    elif model:
        yield model


def _create_default_model(model_class: type[_ProviderModel], model_name: str) -> _ProviderModel:
    provider, _, model_id = model_name.partition(":")
    try:
        return model_class(model_id, provider=provider)
    except UsageError:
        # An unknown provider means that the model had a custom `base_url`. No request is sent.
        return model_class(model_name, base_url="http://localhost")
