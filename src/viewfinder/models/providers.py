"""The known providers: their APIs, base URLs and environment variables."""

import os
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from viewfinder.records.errors import ModelError, UsageError

type ProviderAPI = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]

_OLLAMA_PORT = 11434


class Provider(NamedTuple):
    """The configuration of one known provider."""

    default_api: ProviderAPI
    default_url: str
    """Empty if each customer has a different URL."""
    url_variable: str
    """The environment variable that overrides `default_url`."""
    key_variables: tuple[str, ...]
    """The environment variables that may hold the API key, in order of precedence."""
    path_suffix: str = ""
    """The path that the value of `url_variable` conventionally omits."""

    @property
    def is_hosted(self) -> bool:
        """Whether the provider is a hosted service rather than a server that the user runs."""
        return not self.default_url.startswith("http://")


def _define_chat_provider(url: str, variable_prefix: str, path_suffix: str = "") -> Provider:
    """Return a Chat Completions provider with conventionally named environment variables."""
    return Provider(
        default_api="openai-chat",
        default_url=url,
        url_variable=f"{variable_prefix}_BASE_URL",
        key_variables=(f"{variable_prefix}_API_KEY",),
        path_suffix=path_suffix,
    )


PROVIDERS = frozendict(
    openai=_define_chat_provider("https://api.openai.com/v1", "OPENAI"),
    anthropic=Provider(
        default_api="anthropic",
        default_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
    ),
    google=Provider(
        default_api="gemini",
        default_url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ),
    azure=Provider(
        default_api="openai-chat",
        default_url="",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        path_suffix="/openai/v1",
    ),
    openrouter=_define_chat_provider("https://openrouter.ai/api/v1", "OPENROUTER"),
    groq=_define_chat_provider("https://api.groq.com/openai/v1", "GROQ", path_suffix="/openai/v1"),
    deepseek=_define_chat_provider("https://api.deepseek.com", "DEEPSEEK"),
    mistral=_define_chat_provider("https://api.mistral.ai/v1", "MISTRAL"),
    ollama=Provider(
        default_api="openai-chat",
        default_url=f"http://localhost:{_OLLAMA_PORT}/v1",
        url_variable="OLLAMA_HOST",
        key_variables=("OLLAMA_API_KEY",),
        path_suffix="/v1",
    ),
    vllm=_define_chat_provider("http://localhost:8000/v1", "VLLM"),
    llamacpp=_define_chat_provider("http://localhost:8080/v1", "LLAMACPP"),
)


def detect_provider(base_url: str) -> str | None:
    """Return the name of the provider that serves `base_url`, or None if it is unknown.

    Raises:
        UsageError: `base_url` is not an HTTP or HTTPS URL with a host.
    """
    host, port = _parse_host_and_port(base_url)
    if port == _OLLAMA_PORT:
        return "ollama"
    if host.endswith(".openai.azure.com"):
        return "azure"
    for name, provider in PROVIDERS.items():
        if provider.is_hosted and urlsplit(provider.default_url).hostname == host:
            return name
    return None


def resolve_base_url(provider_name: str) -> str:
    """Return the provider's base URL from its environment variable, or else its default.

    Raises:
        ModelError: The provider has no default URL, and its variable is not set.
        UsageError: The variable is not an HTTP or HTTPS URL with a host.
    """
    provider = PROVIDERS[provider_name]
    url = os.environ.get(provider.url_variable, "").strip().rstrip("/") or provider.default_url
    if not url:
        raise ModelError(
            f"The base URL of {provider_name} is unknown. "
            f"Set {provider.url_variable}, or pass base_url=.",
            kind="not_found",
        )
    if provider_name == "ollama" and "://" not in url:  # Ollama's own client accepts a bare host.
        url = f"http://{url}" if ":" in url else f"http://{url}:{_OLLAMA_PORT}"
    _parse_host_and_port(url)  # Raises if the URL is invalid.
    return url if url.endswith(provider.path_suffix) else url + provider.path_suffix


def _parse_host_and_port(base_url: str) -> tuple[str, int | None]:
    try:
        url = urlsplit(base_url)
        if url.hostname and url.scheme in ("http", "https"):
            return url.hostname, url.port
    except ValueError:  # The host or the port is malformed.
        pass
    # The message omits `base_url`, which may contain a password.
    raise UsageError("A base URL needs a scheme and a host, as in 'http://localhost:8000/v1'.")
