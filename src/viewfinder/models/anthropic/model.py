"""The Messages API model, and every field of its requests except `messages`."""

import re
from collections.abc import Sequence
from functools import cached_property

from yarl import URL

from viewfinder.models import schemas
from viewfinder.models.anthropic.history import SUPPORTED_MEDIA, encode_history
from viewfinder.models.anthropic.reply import AnthropicReader
from viewfinder.models.encoding import RequestBody, map_settings_to_fields
from viewfinder.models.http_model import HTTPModel
from viewfinder.models.identifiers import sanitize_tool_name
from viewfinder.models.messages import is_blank
from viewfinder.models.reasoning import THINKING_BUDGETS
from viewfinder.records.calls import Request, Settings
from viewfinder.records.content import Json, ToolSpec
from viewfinder.records.model import Emit

_FIELD_NAMES_BY_SETTING = frozendict(
    temperature="temperature", top_p="top_p", top_k="top_k", stop="stop_sequences"
)
_TOOL_CHOICE_TYPES_BY_MODE = frozendict(auto="auto", none="none", required="any")
_CACHE_CONTROL = {"type": "ephemeral"}

_VERSION_PATTERN = re.compile(
    r"claude-(?:[a-z]+-)?(?P<major>[0-9]+)(?:[-.](?P<minor>[0-9])(?![0-9]))?"
)
# The first Claude version with each feature.
_LONG_OUTPUT_VERSION = 3.7
_STRUCTURED_OUTPUT_VERSION = 4.5
_ADAPTIVE_THINKING_VERSION = 4.6

_LONG_OUTPUT_TOKENS = 32_000
_SHORT_OUTPUT_TOKENS = 4096
# The API does not compile a schema that exceeds these limits.
_MAX_OPTIONAL_PROPERTIES = 24
_MAX_UNIONS = 16


class Anthropic(HTTPModel):
    """A model on the Messages API.

    The arguments are those of `HTTPModel`. `base_url` ends before `/v1/messages`.
    """

    _api_name = "anthropic"
    _default_provider = "anthropic"
    _supported_media = SUPPORTED_MEDIA
    _web_search_tool = {"type": "web_search_20250305", "name": "web_search"}

    @cached_property
    def _claude_version(self) -> float:
        """The version in the model name, such as 4.5, or 0 if the model is not Claude."""
        match = _VERSION_PATTERN.search(self.model)
        return float(f"{match['major']}.{match['minor'] or 0}") if match else 0

    def _build_url(self, base_url: URL) -> URL:
        return (base_url / "v1/messages").with_query(base_url.query)

    def _build_headers(self, api_key: str) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if api_key:
            headers["x-api-key"] = api_key
        return headers

    def _create_reader(self, request: Request, emit: Emit) -> AnthropicReader:
        return AnthropicReader(emit)

    def _list_unsupported_settings(self, settings: Settings) -> Sequence[str]:
        names = ["presence_penalty", "frequency_penalty", "seed"]
        reasoning = settings.get("reasoning")
        requires_budget = self._claude_version < _ADAPTIVE_THINKING_VERSION
        if requires_budget and isinstance(reasoning, str) and reasoning not in THINKING_BUDGETS:
            names.append("reasoning")
        return names

    def _build_tool_definition(self, tool: ToolSpec) -> Json:
        return {
            "name": sanitize_tool_name(tool.name),
            "description": tool.description,
            "input_schema": tool.parameters,
        }

    def _build_body(self, request: Request, settings: Settings) -> RequestBody:
        fields: Json = {"model": self.model, "stream": True}
        fields |= map_settings_to_fields(settings, _FIELD_NAMES_BY_SETTING)
        if "reasoning" in settings:
            fields |= self._build_thinking_fields(settings["reasoning"])
        thinking_budget = fields.get("thinking", {}).get("budget_tokens", 0)
        fields["max_tokens"] = self._resolve_max_tokens(settings, thinking_budget)
        if tool_choice := self._build_tool_choice(request, settings):
            fields["tool_choice"] = tool_choice

        system = request.system
        if request.output:
            if output_format := self._build_output_format(request.output, settings):
                fields.setdefault("output_config", {})["format"] = output_format
            else:
                system = schemas.append_schema_instruction(system, request.output)
        if not is_blank(system):
            # All conversations with the same tools and system text share this cache entry.
            fields["system"] = [{"type": "text", "text": system, "cache_control": _CACHE_CONTROL}]
        # A cache write costs 25% more, and the messages of a single-turn request are never reread.
        if request.tools or any(message.role == "assistant" for message in request.messages):
            fields["cache_control"] = _CACHE_CONTROL

        tools = self._encode_tools(request, settings)
        messages = encode_history(request.messages, self._origin)
        return RequestBody(fields, {"tools": tools, "messages": messages})

    def _build_thinking_fields(self, reasoning: str | int) -> Json:
        if reasoning in (0, "none"):
            return {"thinking": {"type": "disabled"}}
        if isinstance(reasoning, str) and self._claude_version >= _ADAPTIVE_THINKING_VERSION:
            return {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": reasoning},
            }
        budget = THINKING_BUDGETS[reasoning] if isinstance(reasoning, str) else reasoning
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _resolve_max_tokens(self, settings: Settings, thinking_budget: int) -> int:
        """Return `max_tokens`, which the API requires, and which includes `thinking_budget`."""
        if "max_tokens" in settings:
            return settings["max_tokens"]
        has_long_output = self._claude_version >= _LONG_OUTPUT_VERSION
        default = _LONG_OUTPUT_TOKENS if has_long_output else _SHORT_OUTPUT_TOKENS
        return max(default, thinking_budget + _SHORT_OUTPUT_TOKENS)

    def _build_tool_choice(self, request: Request, settings: Settings) -> Json | None:
        choice = self._resolve_tool_choice(request, settings)
        disables_parallel_calls = (
            settings.get("parallel_tool_calls") is False and request.tools and choice != "none"
        )
        if not (choice or disables_parallel_calls):
            return None
        choice_type = _TOOL_CHOICE_TYPES_BY_MODE.get(choice or "auto")
        tool_choice: Json = (
            {"type": choice_type} if choice_type else {"type": "tool", "name": choice}
        )
        if disables_parallel_calls:
            tool_choice["disable_parallel_tool_use"] = True
        return tool_choice

    def _build_output_format(self, schema: Json, settings: Settings) -> Json | None:
        """Return the format that enforces `schema`, or None if the API cannot enforce it."""
        # Web search adds citations, which the API cannot combine with a format.
        if self._claude_version < _STRUCTURED_OUTPUT_VERSION or settings.get("provider_tools"):
            return None
        strict_schema = schemas.build_strict_schema(schema, require_all=False)
        if strict_schema is None or not _is_compilable(strict_schema):
            return None
        return {"type": "json_schema", "schema": strict_schema}


def _is_compilable(strict_schema: Json) -> bool:
    if schemas.is_recursive(strict_schema):
        return False
    nodes = schemas.list_subschemas(strict_schema)
    optional_count = sum(
        len(node.get("properties", ())) - len(node.get("required", ())) for node in nodes
    )
    union_count = sum("anyOf" in node for node in nodes)
    return optional_count <= _MAX_OPTIONAL_PROPERTIES and union_count <= _MAX_UNIONS
