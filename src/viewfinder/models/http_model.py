"""The base class of models behind an HTTP API: settings, request encoding and the retry loop."""

import asyncio
import logging
import re
from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from functools import cached_property
from sys import intern
from typing import ClassVar, Unpack, cast

from msgspec.structs import replace
from yarl import URL

from viewfinder.models import prices
from viewfinder.models.credentials import Credentials
from viewfinder.models.encoding import RequestBody, encode_json, merge_objects
from viewfinder.models.identifiers import (
    assign_unique_call_ids,
    deduplicate_call_ids,
    restore_tool_name,
    sanitize_tool_name,
)
from viewfinder.models.media import SupportedMedia
from viewfinder.models.messages import check_new_media
from viewfinder.models.pool import close_pool_when_idle
from viewfinder.models.providers import PROVIDERS, detect_provider
from viewfinder.models.reader import ReplyReader
from viewfinder.models.retries import compute_retry_delay, remove_rejected_content
from viewfinder.models.throttle import Throttle
from viewfinder.models.transport import Endpoint
from viewfinder.records.calls import Reply, Request, Settings, check_settings
from viewfinder.records.content import Json, Message, ToolSpec
from viewfinder.records.errors import ModelError, UsageError
from viewfinder.records.live import Retrying, TextReset
from viewfinder.records.model import Emit, LanguageModel
from viewfinder.records.redaction import redact_message, redact_settings

logger = logging.getLogger("viewfinder.models")

TOOL_CHOICE_MODES = ("auto", "none", "required")
"""The values of the `tool_choice` setting that are not tool names."""

_DEFAULT_SETTINGS: Settings = {"max_retries": 4, "timeout": 300}
_OPENAI_MODEL_PATTERN = re.compile(r"gpt-(?!oss)|o[0-9]")
_BACKPRESSURE_STATUSES = (429, 529)  # Rate limited, and overloaded.
_MIN_SECRET_LENGTH = 8


class HTTPModel(LanguageModel):
    """A model behind an HTTP API. A subclass builds that API's requests and reads its replies.

    Args:
        model: The provider's name for the model.
        base_url: The API's base URL. The default is the provider's.
        api_key: The API key. The default is read from the provider's environment variable.
        provider: A known provider, such as "groq", which determines the default URL and key, and
            the API dialect. The default is detected from `base_url`.
        context_window: The context window in tokens, for a model whose window is not known.
        max_concurrency: The maximum number of concurrent calls, over all threads and event loops.
        **settings: The default call settings, such as `temperature`.

    Raises:
        UsageError: An argument is invalid, or the provider does not support one of `settings`.
    """

    _api_name: ClassVar[str]
    """The prefix of `Message.origin`, which is stored with every reply."""
    _default_provider: ClassVar[str]
    _supported_media: ClassVar[SupportedMedia]
    _web_search_tool: ClassVar[Json | None] = None
    """The definition of the provider's web search, if the API models it as a tool."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        provider: str | None = None,
        context_window: int | None = None,
        max_concurrency: int | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if provider is not None and provider not in PROVIDERS:
            raise UsageError(f"Unknown provider {provider!r}. Choose from: {', '.join(PROVIDERS)}.")
        if max_concurrency is not None and max_concurrency < 1:
            raise UsageError(
                f"max_concurrency must be at least 1, or None for no limit, got {max_concurrency}."
            )
        self.model = model
        self.provider = self._resolve_provider(provider, base_url)
        self.name = self._format_name()
        self._credentials = Credentials(self.provider, base_url, api_key)
        self._context_window = context_window
        self._throttle = Throttle(max_concurrency)
        # Messages cache their encodings by the identity of this string. It is interned so that
        # equal models share those encodings.
        self._origin = intern(f"{self._api_name}/{self.name}")
        self._settings = self._merge_settings(_DEFAULT_SETTINGS, settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def context_window(self) -> int | None:
        """The context window in tokens, or None if it is unknown."""
        if self._context_window is None and self._uses_price_table:
            return prices.find_context_window(self.name)
        return self._context_window

    async def find_window(self) -> int | None:
        """Return `context_window` without blocking the event loop."""
        if self._context_window is None and self._uses_price_table:
            await prices.preload_table()
        return self.context_window

    def body(self, request: Request) -> bytes:
        """Return the JSON that `complete` would send for `request`, with no key and no network.

        Raises:
            UsageError: The provider does not support one of the request's settings.
        """
        return self._encode_body(request, self._merge_settings(self._settings, request.settings))

    def build_redacted_body(self, request: Request) -> bytes:
        """Like `body`, but hide the credentials in `extra` and `provider_tools`, for display."""
        settings = self._merge_settings(self._settings, request.settings)
        return self._encode_body(request, cast(Settings, redact_settings({**settings})))

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Send `request` and return the reply, passing deltas and retry events to `emit`.

        Raises:
            ModelError: The call failed, and either cannot be retried or exhausted `max_retries`.
            UsageError: The provider does not support one of the request's settings.
        """
        settings = self._merge_settings(self._settings, request.settings)
        check_new_media(request, self._supported_media, self.name)
        body = self._encode_body(request, settings)
        retry_count = 0
        while True:
            reader = self._create_reader(request, emit)
            async with self._throttle:
                try:
                    await self._send_request(body, settings, reader)
                    reply = self._build_reply(reader, request)
                    await self._validate_reply(request, reply)
                    return reply
                except ModelError as error:
                    # This matches on the provider's own message, so it precedes the annotation.
                    reduced_request = remove_rejected_content(request, error, self._origin)
                    self._annotate_error(error, settings)
                    delay = compute_retry_delay(error, retry_count)
                    if error.status in _BACKPRESSURE_STATUSES and delay is not None:
                        self._throttle.pause_calls(delay)
                    if reduced_request is not None:
                        request = reduced_request
                        body = self._encode_body(request, settings)
                        delay = 0
                    elif delay is None or retry_count >= settings["max_retries"]:
                        raise
                    retry_count += 1
                    logger.info("Retrying in %.1f s after: %s", delay, error)
                    if reader.has_emitted_delta:
                        emit(TextReset())
                    emit(Retrying(attempt=retry_count, delay=delay, error=str(error)))
            await asyncio.sleep(delay)

    async def aclose(self) -> None:
        """Close the running loop's idle connections. The model remains usable."""
        await close_pool_when_idle()

    # Hooks for each provider API.

    @abstractmethod
    def _build_url(self, base_url: URL) -> URL:
        """Return the URL to which requests are posted."""

    def _build_headers(self, api_key: str) -> dict[str, str]:
        """Return the headers of every request. `api_key` is empty if there is no key."""
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

    @abstractmethod
    def _list_unsupported_settings(self, settings: Settings) -> Sequence[str]:
        """Return the names of settings that are unsupported, always or with these values."""

    @abstractmethod
    def _build_body(self, request: Request, settings: Settings) -> RequestBody:
        """Return the body for `request`, without the `extra` setting."""

    @abstractmethod
    def _build_tool_definition(self, tool: ToolSpec) -> Json:
        """Return `tool` in the API's format."""

    def _wrap_tool_definitions(self, encoded_definitions: bytes) -> bytes:
        """Return the items of the `tools` array for comma-separated `encoded_definitions`."""
        return encoded_definitions

    @abstractmethod
    def _create_reader(self, request: Request, emit: Emit) -> ReplyReader:
        """Return a new reader for one response to `request`."""

    async def _validate_reply(self, request: Request, reply: Reply) -> None:
        """Raise `ModelError` if `reply` is well formed but must not be used."""

    # The provider.

    def _resolve_provider(self, provider: str | None, base_url: str | None) -> str | None:
        # `detect_provider` also validates `base_url`, so it runs even if `provider` is given.
        detected_provider = detect_provider(base_url) if base_url else self._default_provider
        return provider or detected_provider

    def _format_name(self) -> str:
        return f"{self.provider}:{self.model}" if self.provider else self.model

    @property
    def _is_openai(self) -> bool:
        """Whether OpenAI's own rules apply. For an unknown provider, the model name decides."""
        if self.provider is None:
            return bool(_OPENAI_MODEL_PATTERN.match(self.model))
        return self.provider in ("openai", "azure")

    @property
    def _uses_price_table(self) -> bool:
        """Whether the table's context window applies. A user's own server may have any window."""
        return self._credentials.is_hosted

    @cached_property
    def _endpoint(self) -> Endpoint:
        self._credentials.check_api_key()
        url = self._build_url(URL(self._credentials.base_url))
        return Endpoint(url, self._build_headers(self._credentials.api_key))

    # Settings.

    def _merge_settings(self, defaults: Settings, overrides: Settings) -> Settings:
        """Return `defaults` updated with the non-None `overrides`, normalized and validated."""
        if not overrides:
            return defaults
        check_settings(overrides)
        values: Json = {name: value for name, value in overrides.items() if value is not None}
        if "headers" in values:
            values["headers"] = {name.lower(): value for name, value in values["headers"].items()}
        merged = cast(Settings, merge_objects(defaults, values))
        if "stop" in merged:
            stop = merged["stop"]
            merged["stop"] = [stop] if isinstance(stop, str) else list(stop)
        self._check_settings_supported(merged)
        return merged

    def _check_settings_supported(self, settings: Settings) -> None:
        unsupported_names = list(self._list_unsupported_settings(settings))
        provider_tools = settings.get("provider_tools", ())
        if any(type(tool) is str and tool != "web_search" for tool in provider_tools):
            unsupported_names.append("provider_tools")
        for name in unsupported_names:
            if name in settings:
                value = redact_settings({**settings})[name]
                raise UsageError(
                    f"{self!r} does not support {name}={value!r}. Remove it, or pass "
                    "the provider's own field in extra={...}."
                )

    # The request.

    def _encode_body(self, request: Request, settings: Settings) -> bytes:
        messages = deduplicate_call_ids(request.messages)
        if messages is not request.messages:
            request = replace(request, messages=messages)
        body = self._build_body(request, settings)
        extra = settings.get("extra")
        if extra:
            body = _merge_extra_fields(body, extra)
        return body.to_bytes()

    def _encode_tools(self, request: Request, settings: Settings) -> list[bytes]:
        """Return the fragments of the `tools` array: the request's tools, then the provider's."""
        # Agents with different models may share a tool, so its cache key is the API, not `_origin`.
        cache_key = self._api_name
        definitions = [
            tool.get_cached_encoding(cache_key) or self._encode_and_cache_tool(tool)
            for tool in request.tools
        ]
        items = [self._wrap_tool_definitions(b",".join(definitions))] if definitions else []
        for provider_tool in settings.get("provider_tools", ()):
            definition = self._web_search_tool if provider_tool == "web_search" else provider_tool
            if definition:
                items.append(encode_json(definition))
        return [b",".join(items)] if items else []

    def _encode_and_cache_tool(self, tool: ToolSpec) -> bytes:
        encoded = encode_json(self._build_tool_definition(tool))
        tool.cache_encoding(self._api_name, encoded)
        return encoded

    def _resolve_tool_choice(self, request: Request, settings: Settings) -> str | None:
        """Return one of `TOOL_CHOICE_MODES`, a sanitized tool name, or None to omit the field."""
        choice = settings.get("tool_choice")
        if choice is None:
            return None
        has_tools = bool(request.tools or settings.get("provider_tools"))
        if choice in ("auto", "none"):
            return choice if has_tools else None
        if choice == "required" and has_tools:
            return choice
        if choice and any(tool.name == choice for tool in request.tools):
            return sanitize_tool_name(choice)
        raise UsageError(
            f"tool_choice={choice!r} requires a tool that this request does not offer."
        )

    def _send_request(
        self, body: bytes, settings: Settings, reader: ReplyReader
    ) -> Awaitable[None]:
        # Returning the awaitable avoids one more coroutine frame to resume for every chunk.
        return self._endpoint.post_request(
            body, settings.get("headers"), settings["timeout"], reader
        )

    # The response.

    def _build_reply(self, reader: ReplyReader, request: Request) -> Reply:
        stop, parts = reader.finish_reply()
        parts = [restore_tool_name(part, request.tools) for part in parts]
        return Reply(
            message=Message("assistant", assign_unique_call_ids(parts), origin=self._origin),
            usage=reader.usage,
            stop=stop,
            model=self.name,
            sources=reader.sources,
        )

    def _list_api_keys(self) -> list[str]:
        """Return every API key that a request may have contained."""
        return [self._credentials.api_key]

    def _annotate_error(self, error: ModelError, settings: Settings) -> None:
        """Add the model name and a hint to `error`, and redact secrets that the server echoed."""
        secrets = self._list_api_keys()
        for header_value in settings.get("headers", {}).values():
            secrets += header_value.split()
        message = redact_message(str(error), settings)
        for secret in secrets:
            if len(secret) >= _MIN_SECRET_LENGTH:
                message = message.replace(secret, "[hidden]")
        if error.kind == "auth" and error.status:
            message += f" ({self._credentials.api_key_hint})"
        elif error.status == 404:
            message += " (Check the model's name and the base URL.)"
        error.args = (f"{self.name}: {message}",)


def _merge_extra_fields(body: RequestBody, extra: Json) -> RequestBody:
    """Return `body` with `extra` merged into its fields. None removes a top-level field."""
    conflicting_names = [name for name in extra if body.encoded_arrays.get(name)]
    if conflicting_names:
        raise UsageError(f"extra cannot replace {min(conflicting_names)!r}. See provider_tools.")
    merged = merge_objects(body.fields, extra)
    fields = {name: value for name, value in merged.items() if value is not None}
    return RequestBody(fields, body.encoded_arrays)
