"""The Responses API model, and every field of its requests except `input`."""

from collections.abc import Sequence

from yarl import URL

from viewfinder.models.encoding import RequestBody, map_settings_to_fields
from viewfinder.models.http_model import TOOL_CHOICE_MODES, HTTPModel
from viewfinder.models.identifiers import derive_cache_key, sanitize_tool_name
from viewfinder.models.messages import is_blank
from viewfinder.models.responses.history import SUPPORTED_MEDIA, encode_history
from viewfinder.models.responses.reply import ResponsesReader
from viewfinder.models.schemas import append_schema_instruction, build_openai_format
from viewfinder.records.calls import Request, Settings
from viewfinder.records.content import Json, ToolSpec
from viewfinder.records.model import Emit

_FIELD_NAMES_BY_SETTING = frozendict(
    max_tokens="max_output_tokens",
    temperature="temperature",
    top_p="top_p",
    parallel_tool_calls="parallel_tool_calls",
)


class OpenAIResponses(HTTPModel):
    """A model on the Responses API. Requests set `store` to false, and contain the full history.

    The arguments are those of `HTTPModel`. `base_url` ends before `/responses`.
    """

    _api_name = "openai-responses"
    _default_provider = "openai"
    _supported_media = SUPPORTED_MEDIA
    _web_search_tool = {"type": "web_search"}

    def _build_url(self, base_url: URL) -> URL:
        return (base_url / "responses").with_query(base_url.query)

    def _create_reader(self, request: Request, emit: Emit) -> ResponsesReader:
        return ResponsesReader(emit)

    def _list_unsupported_settings(self, settings: Settings) -> Sequence[str]:
        names = ["top_k", "presence_penalty", "frequency_penalty", "stop", "seed"]
        if isinstance(settings.get("reasoning"), int):
            names.append("reasoning")
        return names

    def _build_tool_definition(self, tool: ToolSpec) -> Json:
        return {
            "type": "function",
            "name": sanitize_tool_name(tool.name),
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }

    def _build_body(self, request: Request, settings: Settings) -> RequestBody:
        fields: Json = {"model": self.model, "stream": True, "store": False}
        fields |= map_settings_to_fields(settings, _FIELD_NAMES_BY_SETTING)
        # GPT-4 models do not reason, and have been seen to reject this field.
        if not self.model.startswith("gpt-4"):
            fields["include"] = ["reasoning.encrypted_content"]
        if request.conversation:
            fields["prompt_cache_key"] = derive_cache_key(request.conversation)
        if effort := settings.get("reasoning"):
            fields["reasoning"] = {"effort": effort}
        choice = self._resolve_tool_choice(request, settings)
        if choice in TOOL_CHOICE_MODES:
            fields["tool_choice"] = choice
        elif choice:
            fields["tool_choice"] = {"type": "function", "name": choice}

        tools = self._encode_tools(request, settings)
        system = request.system
        if schema := request.output:
            # Other servers ignore a format, or cannot combine it with tools.
            if self._is_openai or not tools:
                fields["text"] = {"format": {"type": "json_schema", **build_openai_format(schema)}}
            if not self._is_openai:
                system = append_schema_instruction(system, schema)
        if not is_blank(system):
            fields["instructions"] = system

        items = encode_history(request.messages, self._origin)
        return RequestBody(fields, {"tools": tools, "input": items})
