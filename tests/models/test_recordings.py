"""Recorded responses are parsed as the providers' SDKs parse them, and are sent back unchanged."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.models.provider import RawResponse, complete_with_events
from viewfinder import Message, ModelError
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses

RECORDINGS_DIRECTORY = Path(__file__).parents[3] / "shared" / "recordings"
FILENAMES = frozendict(
    {
        OpenAIChat: "openai-chat.jsonl",
        OpenAIResponses: "openai-responses.jsonl",
        Anthropic: "anthropic.jsonl",
        Gemini: "gemini.jsonl",
    }
)
STOPS_BY_PROVIDER_REASON = frozendict(
    MAX_TOKENS="length", max_tokens="length", length="length", pause_turn="pause"
)
SIGNATURE_FIELDS = (
    "signature",
    "thoughtSignature",
    "encrypted_content",
    "reasoning_content",
    "data",
    "phase",
)

pytestmark = pytest.mark.skipif(
    not RECORDINGS_DIRECTORY.is_dir(), reason=f"No recorded traffic in {RECORDINGS_DIRECTORY}."
)


def load_recordings(model_class):
    """Return the recordings for `model_class`, by their `source`."""
    with (RECORDINGS_DIRECTORY / FILENAMES[model_class]).open(encoding="utf-8") as lines:
        return {recording["source"]: recording for recording in map(json.loads, lines)}


def create_replaying_model(provider, model_class, recording):
    headers = {"content-type": recording["content_type"]}
    response = RawResponse(recording["status"], recording["body"], headers)
    return provider.create_model(model_class, response)


def count_tokens_as_sdk(model_class, recording, usage):
    """Return `usage` by the provider's own definitions, which is how its SDK reports it."""
    input_tokens = usage.input_tokens
    output_tokens = usage.output_tokens
    if model_class is Anthropic:
        input_tokens -= usage.cache_read_tokens + usage.cache_write_tokens
    if model_class is Gemini:
        tool_token_counts = re.findall(r'"toolUsePromptTokenCount": ?(\d+)', recording["body"])
        input_tokens -= int(tool_token_counts[-1]) if tool_token_counts else 0
    if model_class is Gemini or recording["host"] == "api.x.ai":
        output_tokens -= usage.reasoning_tokens
    return {"input_tokens": input_tokens, "output_tokens": output_tokens}


async def find_mismatches(provider, model_class, recording):
    """Replay `recording`, and describe how the result differs from the SDK's. Falsy if equal."""
    sdk_result = recording["expect"]
    model = create_replaying_model(provider, model_class, recording)
    try:
        reply, events = await complete_with_events(model)
    except ModelError as error:
        return None if sdk_result.get("error") and error.kind != "stream" else repr(error)
    if sdk_result.get("error"):
        # Groq rejects the model's invalid tool call. That call is recovered, and is not a failure.
        return None if "tool_use_failed" in recording["body"] and reply.tool_calls else "no error"

    actual = {
        "text": reply.text,
        "streamed_text": "".join(event.text for event in events if event.type == "text_delta"),
        "tool_calls": [
            {"name": call.name, "arguments": call.arguments} for call in reply.tool_calls
        ],
        "stop": reply.stop,
        **count_tokens_as_sdk(model_class, recording, reply.usage),
    }
    # The SDKs leave a `<think>` element in the text.
    text = re.sub(r"(?s)\A\s*<think>.*?</think>\s*", "", sdk_result["text"])
    default_stop = "tool_calls" if sdk_result["tool_calls"] else "end"
    stop = STOPS_BY_PROVIDER_REASON.get(sdk_result["stop"], default_stop)
    expected = sdk_result | {"text": text, "streamed_text": text, "stop": stop}
    return {
        key: (value, expected[key])
        for key, value in actual.items()
        if expected[key] not in (None, value)
    }


async def test_every_recorded_reply_matches_the_sdk_result(provider, model_class):
    recordings = load_recordings(model_class)
    assert len(recordings) > 50
    mismatches_by_source = {}
    for source, recording in recordings.items():
        if mismatches := await find_mismatches(provider, model_class, recording):
            mismatches_by_source[source] = mismatches
    assert mismatches_by_source == {}


class Signature(NamedTuple):
    block_type: str
    field_name: str
    value: str


def collect_signatures(value, block_type=""):
    """Return the signatures in the JSON `value` in order, with the type of the enclosing block."""
    if isinstance(value, list):
        return [signature for item in value for signature in collect_signatures(item, block_type)]
    if not isinstance(value, dict):
        return []
    block_type = value.get("type") or value.get("functionCall", {}).get("name") or block_type
    signatures = [
        # Google's SDK encodes the same bytes in the URL-safe Base64 alphabet.
        Signature(block_type, name, value[name].replace("-", "+").replace("_", "/"))
        for name in SIGNATURE_FIELDS
        if isinstance(value.get(name), str) and value[name]
    ]
    return signatures + collect_signatures([value[name] for name in sorted(value)], block_type)


def collect_reply_signatures(body):
    """Return the signatures in the assistant turns of the request `body`."""
    turns = body.get("messages") or body.get("contents") or body["input"]
    assistant_turns = [
        turn
        for turn in turns
        if turn.get("role") not in ("user", "tool", "system", "developer")
        and turn.get("type") != "function_call_output"
    ]
    return collect_signatures(assistant_turns)


async def test_signatures_are_sent_back_as_in_the_next_recorded_request(provider, model_class):
    recordings = load_recordings(model_class)
    comparison_count = 0
    for source, recording in recordings.items():
        cassette, _, index = source.rpartition("#")
        next_recording = cassette and recordings.get(f"{cassette}#{int(index) + 1}")
        if not next_recording or recording["expect"].get("error"):
            continue
        earlier_signatures = collect_reply_signatures(recording["request"])
        expected_signatures = [
            signature
            for signature in collect_reply_signatures(next_recording["request"])
            if signature not in earlier_signatures
        ]
        if not expected_signatures:
            continue
        model = create_replaying_model(provider, model_class, recording)
        reply = await model.generate("Hi")
        results = [Message.of("tool", "done", call_id=call.id) for call in reply.tool_calls]
        await model.generate(["Hi", reply.message, *(results or ["Go on."])])
        assert collect_reply_signatures(provider.last_body) == expected_signatures, source
        comparison_count += 1
    assert comparison_count > 0
