"""The Chat Completions model, and every field of its requests except `messages`."""

import re
from collections.abc import Sequence
from functools import cached_property

from yarl import URL

from viewfinder.models.chat import ollama
from viewfinder.models.chat.history import SUPPORTED_MEDIA, HistoryEncoder
from viewfinder.models.chat.reply import ChatReader
from viewfinder.models.encoding import RequestBody
from viewfinder.models.http_model import TOOL_CHOICE_MODES, HTTPModel
from viewfinder.models.identifiers import derive_cache_key, sanitize_tool_name
from viewfinder.models.schemas import append_schema_instruction, build_openai_format
from viewfinder.records.calls import Reply, Request, Settings
from viewfinder.records.content import Json, ToolSpec
from viewfinder.records.model import Emit

_PENALTY_SETTINGS = ("presence_penalty", "frequency_penalty")
_PASSTHROUGH_SETTINGS = ("temperature", "top_p", "top_k", *_PENALTY_SETTINGS, "stop")
_UNSUPPORTED_SETTINGS: frozendict[str | None, tuple[str, ...]] = frozendict(
    {
        "openai": ("top_k",),
        "google": ("top_k", "seed", "frequency_penalty"),
        "groq": ("top_k", *_PENALTY_SETTINGS),
        "deepseek": ("top_k", "seed", "parallel_tool_calls", *_PENALTY_SETTINGS),
        "ollama": ("top_k", "parallel_tool_calls"),
    }
)
_WEB_SEARCH_FIELDS: frozendict[str | None, Json] = frozendict(
    {
        "openai": {"web_search_options": {}},
        "openrouter": {"plugins": [{"id": "web"}]},
    }
)
_MISTRAL_MODEL_PATTERN = re.compile(
    r"(mi|mini|magi|dev|code)stral|[mp]ixtral|voxtral", re.IGNORECASE
)


class OpenAIChat(HTTPModel):
    """A model on the Chat Completions API, at OpenAI or any compatible server.

    The arguments are those of `HTTPModel`. `base_url` ends before `/chat/completions`, as in
    `http://localhost:8000/v1`.
    """

    _api_name = "openai-chat"
    _default_provider = "openai"
    _supported_media = SUPPORTED_MEDIA

    @cached_property
    def _dialect(self) -> str | None:
        """The provider whose API variant applies. For an unknown one, the model name decides."""
        if self._is_openai:
            return "openai"
        if self.provider is None and self.model.startswith("deepseek"):
            return "deepseek"
        return self.provider

    @property
    def _supports_json_schema(self) -> bool:
        """Whether `response_format` may contain a schema."""
        if self._dialect == "groq":
            return "gpt-oss" in self.model
        return self._dialect != "deepseek"

    @cached_property
    def _history_encoder(self) -> HistoryEncoder:
        is_mistral = self.provider == "mistral" or bool(_MISTRAL_MODEL_PATTERN.search(self.model))
        return HistoryEncoder(self._origin, self._dialect, is_mistral_model=is_mistral)

    def _build_url(self, base_url: URL) -> URL:
        return (base_url / "chat/completions").with_query(base_url.query)

    def _create_reader(self, request: Request, emit: Emit) -> ChatReader:
        return ChatReader(emit)

    async def _validate_reply(self, request: Request, reply: Reply) -> None:
        if self.provider == "ollama" and request.tokens > ollama.MAX_SAFE_PROMPT_TOKENS:
            # Once the window is known, the runtime compacts the history before it overflows.
            if not self._context_window:
                self._context_window = await ollama.fetch_context_window(self._endpoint, self.model)
            ollama.check_prompt_not_truncated(
                request, reply.usage.input_tokens, self._context_window
            )

    def _list_unsupported_settings(self, settings: Settings) -> Sequence[str]:
        # This does not use `_dialect`: any server may host DeepSeek's open models, and support
        # settings that DeepSeek does not.
        provider = "openai" if self._is_openai else self.provider
        names = list(_UNSUPPORTED_SETTINGS.get(provider, ()))
        if isinstance(settings.get("reasoning"), int) and self.provider != "openrouter":
            names.append("reasoning")
        if self.provider == "ollama" and settings.get("tool_choice") not in ("auto", "none"):
            names.append("tool_choice")
        uses_web_search = "web_search" in settings.get("provider_tools", ())
        if uses_web_search and self._dialect not in _WEB_SEARCH_FIELDS:
            names.append("provider_tools")
        return names

    def _build_tool_definition(self, tool: ToolSpec) -> Json:
        function = {
            "name": sanitize_tool_name(tool.name),
            "description": tool.description,
            "parameters": tool.parameters,
        }
        return {"type": "function", "function": function}

    def _build_body(self, request: Request, settings: Settings) -> RequestBody:
        dialect = self._dialect
        fields: Json = {"model": self.model, "stream": True}
        if dialect != "mistral" and settings.get("extra", {}).get("stream", True):
            fields["stream_options"] = {"include_usage": True}
        if self.provider == "openai" and request.conversation and self._credentials.is_hosted:
            fields["prompt_cache_key"] = derive_cache_key(request.conversation)
        if dialect == "openrouter" and self.model.startswith("anthropic/"):
            fields["cache_control"] = {"type": "ephemeral"}
        self._add_generation_fields(fields, settings)
        self._add_tool_fields(fields, request, settings)

        tools = self._encode_tools(request, settings)
        if dialect == "ollama" and settings.get("tool_choice") == "none":
            tools = []  # Ollama ignores `tool_choice`.

        system = request.system
        if request.output:
            # Other servers reject a format beside tools, or compile it to a grammar that prevents
            # tool calls.
            if dialect == "openai" or not tools:
                fields["response_format"] = self._build_response_format(request.output)
            if dialect != "openai":  # A grammar does not tell the model what the fields mean.
                system = append_schema_instruction(system, request.output)

        messages = self._history_encoder.encode_history(system, request.messages)
        return RequestBody(fields, {"tools": tools, "messages": messages})

    def _add_generation_fields(self, fields: Json, settings: Settings) -> None:
        dialect = self._dialect
        for name in _PASSTHROUGH_SETTINGS:
            if name in settings:
                fields[name] = settings.get(name)
        if "max_tokens" in settings:
            field_name = "max_completion_tokens" if dialect == "openai" else "max_tokens"
            fields[field_name] = settings["max_tokens"]
        if "seed" in settings:
            field_name = "random_seed" if dialect == "mistral" else "seed"
            fields[field_name] = settings["seed"]
        if "reasoning" in settings:
            fields |= self._build_reasoning_fields(settings["reasoning"])

    def _build_reasoning_fields(self, reasoning: str | int) -> Json:
        if self._dialect == "openrouter":
            field_name = "effort" if isinstance(reasoning, str) else "max_tokens"
            return {"reasoning": {field_name: reasoning}}
        if self.provider == "deepseek" and reasoning == "none":
            return {"thinking": {"type": "disabled"}}
        return {"reasoning_effort": reasoning}

    def _add_tool_fields(self, fields: Json, request: Request, settings: Settings) -> None:
        choice = self._resolve_tool_choice(request, settings)
        if choice in TOOL_CHOICE_MODES:
            fields["tool_choice"] = choice
        elif choice:
            fields["tool_choice"] = {"type": "function", "function": {"name": choice}}
        if request.tools and "parallel_tool_calls" in settings:
            fields["parallel_tool_calls"] = settings["parallel_tool_calls"]
        if "web_search" in settings.get("provider_tools", ()):
            fields |= _WEB_SEARCH_FIELDS[self._dialect]

    def _build_response_format(self, schema: Json) -> Json:
        if self._supports_json_schema:
            return {"type": "json_schema", "json_schema": build_openai_format(schema)}
        return {"type": "json_object"}
