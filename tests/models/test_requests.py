"""Settings, typed output, media and provider-run tools."""

import base64
import json
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from tests.models.oracles import validate_body
from tests.models.provider import SIMPLE_REQUEST, build_stream, complete_with_events
from viewfinder import (
    Audio,
    Document,
    Image,
    Message,
    ModelError,
    Request,
    Source,
    ToolCall,
    ToolSpec,
    Usage,
    UsageError,
)
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses

FIND_TOOL = ToolSpec("docs.find", "Find.", {"type": "object", "properties": {}})
CITATION = {"url": "https://example.com", "title": "Example"}


async def test_call_settings_override_model_settings(provider, model_class):
    model = provider.create_model(
        model_class, max_tokens=5, reasoning="low", headers={"X-A": "1", "X-B": "1"}
    )
    await model.generate(
        "Hi",
        system="S",
        tools=[FIND_TOOL],
        max_tokens=77,
        tool_choice="docs.find",
        headers={"x-b": "2"},
    )
    validate_body(model_class, provider.last_body)
    (raw_body,) = provider.raw_bodies
    assert raw_body.count(b"docs_find_") == 2
    assert b":77" in raw_body
    assert b'"low"' in raw_body.lower()
    headers = provider.requests[0].headers
    assert (headers.getall("x-a"), headers.getall("x-b")) == (["1"], ["2"])


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("temperature", 0.25),
        ("top_p", 0.5),
        ("top_k", 7),
        ("presence_penalty", 0.5),
        ("frequency_penalty", 0.5),
        ("stop", "END"),
        ("seed", 0),
        ("tool_choice", "none"),
        ("tool_choice", "required"),
        ("parallel_tool_calls", False),
        ("reasoning", 2000),
        ("reasoning", "none"),
        ("provider_tools", ["web_search"]),
        ("extra", {"service_tier": "auto"}),
    ],
)
async def test_every_setting_changes_the_body_or_raises(provider, model_class, setting, value):
    model = provider.create_model(model_class)
    await model.generate("Hi", tools=[FIND_TOOL])
    try:
        await model.generate("Hi", tools=[FIND_TOOL], **{setting: value})
    except UsageError as error:
        assert setting in str(error)
    else:
        assert provider.raw_bodies[0] != provider.raw_bodies[1]


async def test_invalid_settings_raise_usage_error(provider, model_class):
    with pytest.raises(UsageError, match="temprature"):
        model_class("m", temprature=1)
    with pytest.raises(UsageError, match="provider_tools"):
        model_class("m", provider_tools=["websearch"])
    model = provider.create_model(model_class)
    with pytest.raises(UsageError, match="does not offer"):
        await model.generate("Hi", tools=[FIND_TOOL], tool_choice="other")


async def test_extra_is_merged_recursively(provider):
    model = provider.create_model(Gemini, seed=1, extra={"generationConfig": {"candidateCount": 1}})
    await model.generate("Hi", extra={"labels": {"a": "b"}})
    assert provider.last_body["generationConfig"] == {"seed": 1, "candidateCount": 1}
    assert provider.last_body["labels"] == {"a": "b"}


async def test_invalid_tool_name_is_sanitized_and_restored(provider, model_class):
    tools = [FIND_TOOL, ToolSpec("docs_find", "Other.", FIND_TOOL.parameters)]
    await provider.create_model(model_class).generate("Hi", tools=tools)
    digest = provider.raw_bodies[0].decode().partition("docs_find_")[2][:9]
    stream = build_stream(model_class, call=("c", f"docs_find_{digest}", ""))
    reply = await provider.create_model(model_class, stream).generate("Hi", tools=tools)
    assert reply.tool_calls[0].name == "docs.find"


class Address(BaseModel):
    kind: Literal["home"]
    floor: int = Field(0, ge=0)
    note: str | None = None


class Person(BaseModel):
    address: Address = Field(description="Where they live.")
    default: list[Address | int] = []


class Tree(BaseModel):
    children: list[Tree]


class FreeForm(BaseModel):
    counts: dict[str, int]
    anything: Any


async def send_typed_request(provider, model_class, output_type, tools=(), **options):
    """Request an `output_type`, and return the validated body that the provider received."""
    request = Request(
        SIMPLE_REQUEST.messages, system="S", tools=tools, output=output_type.model_json_schema()
    )
    await complete_with_events(provider.create_model(model_class, **options), request)
    validate_body(model_class, provider.last_body)
    return provider.last_body


async def test_strict_schema_closes_nested_objects(provider):
    body = await send_typed_request(provider, OpenAIChat, Person, [FIND_TOOL])
    output_format = body["response_format"]["json_schema"]
    assert output_format["strict"] is True

    person = output_format["schema"]
    assert person["required"] == ["address", "default"]
    assert person["additionalProperties"] is False
    assert "$ref" not in person["properties"]["address"]  # It has a sibling `description`.

    address = person["$defs"]["Address"]
    assert address["required"] == ["kind", "floor", "note"]
    assert address["additionalProperties"] is False
    assert address["properties"]["floor"]["type"] == "integer"  # Validation would reject a null.


async def test_strict_mode_is_disabled_for_a_free_form_schema(provider):
    body = await send_typed_request(provider, OpenAIResponses, FreeForm)
    output_format = body["text"]["format"]
    assert output_format["strict"] is False
    assert output_format["schema"] == FreeForm.model_json_schema()


@pytest.mark.parametrize(
    ("model_class", "model_name", "output_type", "tools", "is_enforced"),
    [
        (OpenAIChat, "llama", Person, [], True),
        (OpenAIChat, "llama", Person, [FIND_TOOL], False),
        (OpenAIResponses, "gpt-5", Tree, [FIND_TOOL], True),
        (Anthropic, "claude-sonnet-4-5-20250929", Person, [FIND_TOOL], True),
        (Anthropic, "claude-sonnet-4-20250514", Person, [], False),
        (Anthropic, "claude-opus-5", Tree, [], False),
        (Anthropic, "claude-opus-5", FreeForm, [], False),
        (Gemini, "gemini-3-pro", Person, [FIND_TOOL], True),
        (Gemini, "gemini-2.5-pro", Person, [], True),
        (Gemini, "gemini-2.5-pro", Person, [FIND_TOOL], False),
    ],
)
async def test_output_schema_is_enforced_or_added_to_the_system_text(
    provider, model_class, model_name, output_type, tools, is_enforced
):
    body = await send_typed_request(provider, model_class, output_type, tools, name=model_name)
    body_text = json.dumps(body)
    assert ('"json_schema"' in body_text or "responseJsonSchema" in body_text) == is_enforced
    assert is_enforced or "fits this JSON Schema" in body_text


async def test_media_in_a_tool_result_is_sent(provider, model_class):
    files = [Image(b"image-1", "image/png"), Document(b"%PDF-2", "application/pdf")]
    history = [
        Document(b"a,b", name="t.csv"),
        Message("assistant", (ToolCall("a", "shot"), ToolCall("b", "shot"))),
        Message.of("tool", files, call_id="a"),
        Message.of("tool", "", call_id="b"),
    ]
    await provider.create_model(model_class).generate(history)
    validate_body(model_class, provider.last_body)
    assert all(base64.b64encode(file.blob.data) in provider.raw_bodies[0] for file in files)
    assert b"a,b" in provider.raw_bodies[0]


@pytest.mark.parametrize("model_class", [OpenAIChat, Gemini])
async def test_audio_is_sent_to_apis_that_support_it(provider, model_class):
    await provider.create_model(model_class).generate(Audio(b"sound", name="memo.mp3"))
    validate_body(model_class, provider.last_body)
    assert base64.b64encode(b"sound") in provider.raw_bodies[0]


async def test_anthropic_caches_messages_only_if_they_can_be_reread(provider):
    model = provider.create_model(Anthropic)
    await model.generate("Hi", system="S")
    await model.generate("Hi", system="S", tools=[FIND_TOOL])
    assert all("cache_control" in body["system"][0] for body in provider.bodies)
    assert ["cache_control" in body for body in provider.bodies] == [False, True]


async def test_anthropic_web_search_has_sources_and_is_sent_back_verbatim(provider):
    content = [
        {
            "type": "server_tool_use",
            "id": "srvtoolu_1",
            "name": "web_search",
            "input": {"query": "x"},
        },
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        {"type": "text", "text": "So.", "citations": [CITATION]},
    ]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    response = {"content": content, "stop_reason": "pause_turn", "usage": usage}
    model = provider.create_model(Anthropic, response)
    reply = await model.generate("Hi", provider_tools=["web_search"])
    validate_body(Anthropic, provider.last_body)
    assert reply.stop == "pause"
    assert reply.sources == (Source(**CITATION),)
    assert reply.usage == Usage(input_tokens=321, cache_read_tokens=20, cache_write_tokens=300)

    await model.generate(["Hi", reply.message])
    assert provider.last_body["messages"][-1] == {"role": "assistant", "content": content}


CITING_BLOCK = {"type": "output_text", "text": "So.", "annotations": [CITATION]}
GROUNDING = {"groundingChunks": [{"web": {"uri": CITATION["url"], "title": CITATION["title"]}}]}


@pytest.mark.parametrize(
    ("model_class", "response"),
    [
        (OpenAIChat, {"choices": [{"message": {"annotations": [{"url_citation": CITATION}]}}]}),
        (
            OpenAIResponses,
            {"status": "completed", "output": [{"type": "message", "content": [CITING_BLOCK]}]},
        ),
        (Gemini, {"candidates": [{"finishReason": "STOP", "groundingMetadata": GROUNDING}]}),
    ],
)
async def test_web_search_citations_become_sources(provider, model_class, response):
    model = provider.create_model(model_class, response)
    reply = await model.generate("Hi", provider_tools=["web_search"])
    validate_body(model_class, provider.last_body)
    assert reply.sources == (Source(**CITATION),)


def build_incomplete_response(reason):
    return {"status": "incomplete", "incomplete_details": {"reason": reason}}


@pytest.mark.parametrize(
    ("model_class", "response", "expected_stop"),
    [
        (Anthropic, {"content": [], "stop_reason": "refusal"}, "refusal"),
        (Anthropic, {"content": [], "stop_reason": "model_context_window_exceeded"}, "length"),
        (OpenAIResponses, build_incomplete_response("max_output_tokens"), "length"),
        (OpenAIResponses, build_incomplete_response("content_filter"), "refusal"),
        (Gemini, {"promptFeedback": {"blockReason": "SAFETY"}}, "refusal"),
        (Gemini, {"candidates": [{"finishReason": "RECITATION"}]}, "refusal"),
    ],
)
async def test_stop_reason_is_normalized(provider, model_class, response, expected_stop):
    reply = await provider.create_model(model_class, response).generate("Hi")
    assert reply.stop == expected_stop


TOOL_USE_BLOCK = {"type": "tool_use", "id": "c", "name": "rm", "input": {}}
CALL_CONTENT = {"parts": [{"functionCall": {"name": "rm"}}]}


@pytest.mark.parametrize(
    ("model_class", "response"),
    [
        (Anthropic, {"content": [TOOL_USE_BLOCK], "stop_reason": "schema_enforcement_failed"}),
        (
            Gemini,
            {"candidates": [{"content": CALL_CONTENT, "finishReason": "UNEXPECTED_TOOL_CALL"}]},
        ),
    ],
)
async def test_tool_call_that_the_provider_marks_invalid_raises(provider, model_class, response):
    model = provider.create_model(model_class, response)
    with pytest.raises(ModelError) as raised:
        await model.generate("Hi", tools=[ToolSpec("rm", "", {})])
    assert raised.value.retryable


async def test_body_validation_rejects_an_unknown_field(provider, model_class):
    await provider.create_model(model_class).generate("Hi")
    invalid_body = provider.raw_bodies[0].replace(b'"role":"user"', b'"role":"user","unknown":1')
    with pytest.raises((AssertionError, ValueError)):
        validate_body(model_class, json.loads(invalid_body))
