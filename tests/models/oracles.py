"""Validation of request bodies against each provider's rules and its SDK's types."""

import json
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

lazy from anthropic.types.message_create_params import MessageCreateParamsStreaming
lazy from google.genai import types as gemini_types
lazy from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
lazy from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses

_TOOL_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_get_type_hints = cache(typing.get_type_hints)


class _Call(NamedTuple):
    id: str
    name: str


def validate_body(model_class, body):
    """Assert that `body` is a valid request for `model_class`, and return its tool call ids."""
    validators = {
        OpenAIChat: _validate_chat_body,
        OpenAIResponses: _validate_responses_body,
        Anthropic: _validate_anthropic_body,
        Gemini: _validate_gemini_body,
    }
    calls = validators[model_class](body)
    call_ids = [call.id for call in calls]
    assert len(call_ids) == len(set(call_ids))
    assert all(_TOOL_NAME_PATTERN.fullmatch(call.name) for call in calls)
    return call_ids


def _is_instance_of(value, annotation):
    """Return whether the JSON `value` has the type `annotation`.

    Pydantic cannot do this: it validates an `Iterable` lazily, and so accepts any items.
    """
    if _is_typed_dict(annotation):
        return isinstance(value, dict) and _is_valid_typed_dict(value, annotation)
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is typing.Union:
        return any(_is_instance_of(value, member) for member in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (dict, Mapping):
        return isinstance(value, dict)
    if origin in (list, Iterable, Sequence) or "SequenceNotStr" in str(origin):
        item_type = arguments[0]
        return isinstance(value, list) and all(_is_instance_of(item, item_type) for item in value)
    return origin is None and isinstance(value, (int, float) if annotation is float else annotation)


def _is_typed_dict(annotation):
    # `typing.is_typeddict` does not recognize the backported `TypedDict` that the SDKs may use.
    return isinstance(annotation, type) and hasattr(annotation, "__required_keys__")


def _is_valid_typed_dict(value, typed_dict):
    field_types = _get_type_hints(typed_dict)
    required_keys = {
        key
        for key, qualified_type in _get_type_hints(typed_dict, include_extras=True).items()
        if typing.get_origin(qualified_type) is typing.Required
    }
    if not required_keys <= value.keys() <= field_types.keys():
        return False
    return all(_is_instance_of(item, field_types[key]) for key, item in value.items())


def _has_content(content):
    """Return whether `content`, a string or a list of blocks, is non-empty with no blank text."""
    if isinstance(content, str):
        return bool(content.strip())
    return bool(content) and all(_has_content(block.get("text", "media")) for block in content)


def _validate_chat_body(body):
    # Other servers add these fields, and get them back. OpenAI's types do not declare them.
    extension_fields = ("reasoning_details", "reasoning_content")
    messages = [
        {name: value for name, value in message.items() if name not in extension_fields}
        for message in body["messages"]
    ]
    assert _is_instance_of(body | {"messages": messages}, CompletionCreateParamsStreaming)
    calls = []
    pending_ids = []
    previous_role = None
    for index, message in enumerate(messages):
        role = message["role"]
        assert role != "system" or index == 0
        assert role != previous_role or role == "tool"
        assert (role == "tool") == bool(pending_ids)
        assert _has_content(message["content"] or "") or message["tool_calls"]
        if role == "tool":
            pending_ids.remove(message["tool_call_id"])
            assert isinstance(message["content"], str)
        for call in message.get("tool_calls", ()):
            assert 0 < len(call["id"]) <= 40
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            calls.append(_Call(call["id"], call["function"]["name"]))
            pending_ids.append(call["id"])
        previous_role = role
    assert not pending_ids
    return calls


def _validate_responses_body(body):
    assert _is_instance_of(body, ResponseCreateParamsStreaming)
    assert body["store"] is False
    calls = []
    pending_ids = []
    items = body["input"]
    for item, next_item in zip(items, [*items[1:], {}], strict=True):
        match item.get("type"):
            case "reasoning":
                assert item["encrypted_content"]
                assert next_item.get("id")
            case "function_call":
                assert 0 < len(item["call_id"]) <= 64
                assert isinstance(json.loads(item["arguments"]), dict)
                calls.append(_Call(item["call_id"], item["name"]))
                pending_ids.append(item["call_id"])
            case "function_call_output":
                pending_ids.remove(item["call_id"])
                assert _has_content(item["output"])
            case _:
                assert _has_content(item["content"])
                assert item["role"] == "assistant" or not pending_ids
    assert not pending_ids
    return calls


def _validate_anthropic_body(body):
    assert _is_instance_of(body, MessageCreateParamsStreaming)
    assert json.dumps(body).count('"cache_control"') <= 4
    calls = []
    pending_ids = []
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert message["role"] == ("assistant" if index % 2 else "user")
        assert _has_content(blocks)
        assert blocks[-1]["type"] != "thinking"

        results = [block for block in blocks if block["type"] == "tool_result"]
        assert results == blocks[: len(results)]
        assert sorted(result["tool_use_id"] for result in results) == sorted(pending_ids)
        assert all(_has_content(result["content"]) for result in results)

        tool_uses = [block for block in blocks if block["type"] == "tool_use"]
        pending_ids = [block["id"] for block in tool_uses]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]+", call_id) for call_id in pending_ids)
        calls += [_Call(block["id"], block["name"]) for block in tool_uses]
    assert not pending_ids
    return calls


def _validate_gemini_body(body):
    # The SDK's Pydantic models reject unknown fields.
    gemini_types.GenerationConfig.model_validate(body["generationConfig"])
    gemini_types.ToolConfig.model_validate(body.get("toolConfig", {}))
    gemini_types.Content.model_validate(body.get("systemInstruction", {}))
    for tool in body.get("tools", ()):
        gemini_types.Tool.model_validate(tool)
    calls = []
    pending_calls = []
    previous_role = "model"
    for content in body["contents"]:
        gemini_types.Content.model_validate_json(json.dumps(content))
        parts = content["parts"]
        assert parts
        assert all(part.get("text", "media").strip() or part["thoughtSignature"] for part in parts)
        assert (content["role"], previous_role) != ("model", "model")

        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        assert [_Call(result["id"], result["name"]) for result in results] == pending_calls
        assert len(results) in (0, len(parts))

        call_parts = [part for part in parts if "functionCall" in part]
        assert not call_parts or call_parts[0]["thoughtSignature"]
        pending_calls = [
            _Call(part["functionCall"]["id"], part["functionCall"]["name"]) for part in call_parts
        ]
        calls += pending_calls
        previous_role = content["role"]
    assert not pending_calls
    return calls
