"""The Gemini model, and every field of its requests except `contents`."""

import re
from collections.abc import Sequence
from functools import cached_property

from yarl import URL

from viewfinder.models import schemas
from viewfinder.models.encoding import RequestBody, map_settings_to_fields
from viewfinder.models.gemini.history import SUPPORTED_MEDIA, encode_history
from viewfinder.models.gemini.reply import GeminiReader
from viewfinder.models.http_model import HTTPModel
from viewfinder.models.identifiers import sanitize_tool_name
from viewfinder.models.messages import is_blank
from viewfinder.models.reasoning import THINKING_BUDGETS
from viewfinder.records.calls import Request, Settings
from viewfinder.records.content import Json, ToolSpec
from viewfinder.records.model import Emit

_FIELD_NAMES_BY_SETTING = frozendict(
    max_tokens="maxOutputTokens",
    temperature="temperature",
    top_p="topP",
    top_k="topK",
    presence_penalty="presencePenalty",
    frequency_penalty="frequencyPenalty",
    stop="stopSequences",
    seed="seed",
)
_CALLING_MODES_BY_TOOL_CHOICE = frozendict(auto="AUTO", none="NONE", required="ANY")
_LEGACY_MODEL_PATTERN = re.compile(r"gemini-[12]\b|gemma")


class Gemini(HTTPModel):
    """A model on the Gemini API.

    The arguments are those of `HTTPModel`. `base_url` ends before `/v1beta`.
    """

    _api_name = "gemini"
    _default_provider = "google"
    _supported_media = SUPPORTED_MEDIA
    _web_search_tool = {"googleSearch": {}}

    @cached_property
    def _is_legacy_model(self) -> bool:
        """Whether the model predates Gemini 3, and so has no thinking levels."""
        return bool(_LEGACY_MODEL_PATTERN.search(self.model))

    def _build_url(self, base_url: URL) -> URL:
        resource_name = self.model if "/" in self.model else f"models/{self.model}"
        url = base_url / f"v1beta/{resource_name}:streamGenerateContent"
        return url.with_query({**base_url.query, "alt": "sse"})

    def _build_headers(self, api_key: str) -> dict[str, str]:
        return {"x-goog-api-key": api_key} if api_key else {}

    def _create_reader(self, request: Request, emit: Emit) -> GeminiReader:
        return GeminiReader(emit, request.tools)

    def _list_unsupported_settings(self, settings: Settings) -> Sequence[str]:
        names = []
        if not settings.get("parallel_tool_calls"):  # Parallel calls cannot be disabled.
            names.append("parallel_tool_calls")
        reasoning = settings.get("reasoning")
        requires_budget = self._is_legacy_model
        if requires_budget and isinstance(reasoning, str) and reasoning not in THINKING_BUDGETS:
            names.append("reasoning")
        return names

    def _build_tool_definition(self, tool: ToolSpec) -> Json:
        return {
            "name": sanitize_tool_name(tool.name),
            "description": tool.description,
            "parametersJsonSchema": tool.parameters,
        }

    def _wrap_tool_definitions(self, encoded_definitions: bytes) -> bytes:
        return b'{"functionDeclarations":[%b]}' % encoded_definitions

    def _build_body(self, request: Request, settings: Settings) -> RequestBody:
        generation_config = map_settings_to_fields(settings, _FIELD_NAMES_BY_SETTING)
        if "reasoning" in settings:
            generation_config["thinkingConfig"] = self._build_thinking_config(settings["reasoning"])
        fields: Json = {"generationConfig": generation_config}
        if tool_config := self._build_tool_config(request, settings):
            fields["toolConfig"] = tool_config

        tools = self._encode_tools(request, settings)
        system = request.system
        if schema := request.output:
            # A legacy model cannot combine a response schema with tools.
            if (tools and self._is_legacy_model) or schemas.is_recursive(schema):
                system = schemas.append_schema_instruction(system, schema)
            else:
                response_schema = schemas.transform_schema(schema, _adapt_schema_node)
                generation_config["responseMimeType"] = "application/json"
                generation_config["responseJsonSchema"] = response_schema
        if not is_blank(system):
            fields["systemInstruction"] = {"parts": [{"text": system}]}

        contents = encode_history(request.messages, self._origin)
        return RequestBody(fields, {"tools": tools, "contents": contents})

    def _build_thinking_config(self, reasoning: str | int) -> Json:
        if isinstance(reasoning, str) and reasoning != "none" and not self._is_legacy_model:
            return {"thinkingLevel": reasoning.upper(), "includeThoughts": True}
        budget = THINKING_BUDGETS[reasoning] if isinstance(reasoning, str) else reasoning
        return {"thinkingBudget": budget, "includeThoughts": budget != 0}

    def _build_tool_config(self, request: Request, settings: Settings) -> Json:
        tool_config: Json = {}
        if request.tools and settings.get("provider_tools") and not self._is_legacy_model:
            tool_config["includeServerSideToolInvocations"] = True
        choice = self._resolve_tool_choice(request, settings)
        if choice in _CALLING_MODES_BY_TOOL_CHOICE:
            tool_config["functionCallingConfig"] = {"mode": _CALLING_MODES_BY_TOOL_CHOICE[choice]}
        elif choice:
            tool_config["functionCallingConfig"] = {"mode": "ANY", "allowedFunctionNames": [choice]}
        return tool_config


def _adapt_schema_node(node: Json) -> Json:
    """Rewrite the constructs that Gemini does not support: `const`, and `$ref` with siblings."""
    if type(node.get("const")) in (str, int, float):
        node["enum"] = [node.pop("const")]
    return schemas.isolate_reference(node)
