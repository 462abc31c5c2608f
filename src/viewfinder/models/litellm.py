"""The model for every other provider, through LiteLLM."""

import asyncio
import os
import re
from functools import cache

import msgspec
lazy import litellm  # Resolved by `_import_litellm`, which sets its environment first.

from viewfinder.extras import describe_missing_extra
from viewfinder.models.chat import OpenAIChat
from viewfinder.models.provider_errors import parse_provider_error
from viewfinder.models.providers import detect_provider
from viewfinder.models.reader import ReplyReader
from viewfinder.records.calls import Settings
from viewfinder.records.content import Json
from viewfinder.records.errors import ModelError, UsageError

_SECRET_VARIABLE_PATTERN = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS")
_API_PREFIXES = ("openai", "anthropic")
"""The LiteLLM prefixes that name both a provider and any server compatible with its API."""
# Without these, LiteLLM downloads tables and tokenizers. Older versions lack the first one.
_OFFLINE_VARIABLES = (
    "LITELLM_OFFLINE_MODE",
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
)


class LiteLLM(OpenAIChat):
    """A model with a LiteLLM name, such as `bedrock/...`. LiteLLM finds the provider's key.

    The arguments are those of `OpenAIChat`. A call raises `UsageError` if the `litellm` extra is
    not installed.
    """

    _api_name = "litellm"

    def _resolve_provider(self, provider: str | None, base_url: str | None) -> None:
        return None

    def _format_name(self) -> str:
        return f"litellm:{self.model}"

    @property
    def _uses_price_table(self) -> bool:
        return not self._credentials.explicit_base_url

    def _list_api_keys(self) -> list[str]:
        # LiteLLM does not report which variable it read the key from.
        environment_secrets = [
            value.strip()
            for name, value in os.environ.items()
            if _SECRET_VARIABLE_PATTERN.search(name)
        ]
        return [*super()._list_api_keys(), *environment_secrets]

    async def _send_request(self, body: bytes, settings: Settings, reader: ReplyReader) -> None:
        await asyncio.to_thread(_import_litellm)
        options = self._build_client_options(settings)
        stream = None
        try:
            arguments = options | msgspec.json.decode(body) | {"stream": True}
            stream = await litellm.acompletion(**arguments)
            async for chunk in stream:
                reader.read_events([chunk.model_dump_json(exclude_none=True).encode()])
        except litellm.exceptions.UnsupportedParamsError as error:
            raise UsageError(f"{self!r} does not support a setting: {error}") from None
        except Exception as error:  # LiteLLM's errors share no base class of its own.
            status = getattr(error, "status_code", None)
            if isinstance(error, ModelError) or not status:
                raise
            headers = getattr(error, "litellm_response_headers", None)
            raise parse_provider_error(str(error), status, headers) from None
        finally:
            if stream is not None:
                await stream.aclose()
        # LiteLLM appends a finish reason to every stream, even a truncated one.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            reader.mark_truncated()

    def _build_client_options(self, settings: Settings) -> Json:
        """Return the arguments of `litellm.acompletion` that are not part of the request body."""
        options = {
            "api_key": self._select_api_key(),
            "api_base": self._credentials.explicit_base_url,
            "max_retries": 0,  # `complete` does the retries.
            "timeout": settings["timeout"],
            "extra_headers": settings.get("headers"),
        }
        return {name: value for name, value in options.items() if value is not None}

    def _select_api_key(self) -> str | None:
        """Return the key to pass to LiteLLM, or None to let it read the environment."""
        base_url = self._credentials.explicit_base_url
        is_third_party_server = base_url and detect_provider(base_url) not in _API_PREFIXES
        if self._credentials.explicit_api_key:
            return self._credentials.explicit_api_key
        prefix = self.model.partition("/")[0] if "/" in self.model else ""
        if is_third_party_server and prefix in ("", *_API_PREFIXES):
            return "none"  # A placeholder, so that the server does not receive the provider's key.
        return None


@cache
def _import_litellm() -> None:
    """Import and configure LiteLLM. This takes seconds, so it must run in a thread."""
    for name in _OFFLINE_VARIABLES:
        os.environ.setdefault(name, "True")
    try:
        litellm.suppress_debug_info = True  # The first use of the name performs the import.
    except ImportError as error:
        raise UsageError(describe_missing_extra("LiteLLM", "litellm", error.name)) from None
