"""Models that are called through LiteLLM."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.models.provider import API_KEY, RawResponse, build_stream, build_truncated_stream
from viewfinder import Message, ModelError, ToolSpec
from viewfinder.models import Anthropic, LiteLLM, OpenAIChat


async def run_program(program):
    command = [sys.executable, "-c", program]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)


@pytest.fixture
def claude_model(provider):
    return LiteLLM(
        "anthropic/claude-opus-4-5", base_url=provider.url, api_key=API_KEY, max_retries=0
    )


async def test_signature_is_sent_back_with_a_tool_result(provider, claude_model):
    provider.script = [
        build_stream(Anthropic, "Looking.", call=("c1", "find", '{"q": 1}'), signature="signed"),
        build_stream(Anthropic, "Done."),
    ]
    tools = [ToolSpec("find", "Find.", {"type": "object", "properties": {}})]
    reply = await claude_model.generate("Hi", tools=tools)
    assert (reply.text, reply.tool_calls[0].arguments) == ("Looking.", {"q": 1})
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 15)

    result = Message.of("tool", "found", call_id="c1")
    final_reply = await claude_model.generate(["Hi", reply.message, result], tools=tools)
    assert final_reply.text == "Done."
    thinking_block = {"type": "thinking", "thinking": "", "signature": "signed"}
    assert provider.last_body["messages"][1]["content"][0] == thinking_block


@pytest.mark.parametrize(
    ("response", "expected_kinds"),
    [
        (build_truncated_stream(Anthropic, "Cut"), ["stream", "server"]),
        (RawResponse(401, API_KEY), ["auth"]),
    ],
    ids=["truncated stream", "invalid key"],
)
async def test_failure_raises_model_error_without_the_key(
    provider, claude_model, response, expected_kinds
):
    provider.script = [response]
    with pytest.raises(ModelError) as raised:
        await claude_model.generate("Hi")
    assert raised.value.kind in expected_kinds
    assert API_KEY not in str(raised.value)


@pytest.mark.parametrize("name", ["gpt-4o", "openai/qwen3", "anthropic/claude-opus-4-5"])
async def test_providers_key_is_not_sent_to_another_server(provider, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    provider.script = [build_stream(Anthropic if "claude" in name else OpenAIChat, "Hello.")]
    assert (await LiteLLM(name, base_url=provider.url).generate("Hi")).text == "Hello."
    assert API_KEY not in str(provider.requests[0].headers.values())


async def test_environment_key_is_redacted_and_nothing_is_downloaded(provider, monkeypatch):
    program = """
import asyncio, sys
from viewfinder.models import LiteLLM

def block_name_lookup(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print(arguments[0])
        raise OSError

sys.addaudithook(block_name_lookup)
asyncio.run(LiteLLM("anthropic/claude-opus-4-5").generate("Hi"))
"""
    api_key = API_KEY.removeprefix("sk-")  # LiteLLM itself redacts only the formats that it knows.
    monkeypatch.setenv("ANTHROPIC_API_KEY", api_key)
    monkeypatch.setenv("ANTHROPIC_API_BASE", provider.url)
    for name in list(os.environ):
        if name.startswith("LITELLM_"):
            monkeypatch.delenv(name)
    provider.script = [RawResponse(401, f"Bad key {api_key}")]
    process = await run_program(program)
    assert "Bad key [hidden]" in process.stderr
    assert api_key not in process.stderr
    assert process.stdout == ""


async def test_missing_extra_raises_usage_error_from_an_import_in_a_thread(provider):
    program = f"""
import asyncio, sys, threading
from viewfinder import UsageError
from viewfinder.models import LiteLLM

class MissingLiteLLMFinder:
    def find_spec(self, name, path=None, target=None):
        if name == "litellm":
            print("In the main thread:", threading.current_thread() is threading.main_thread())
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, MissingLiteLLMFinder())
try:
    asyncio.run(LiteLLM("openai/m", base_url={provider.url!r}).generate("Hi"))
except UsageError as error:
    print(error)
"""
    process = await run_program(program)
    assert process.stdout.splitlines() == [
        "In the main thread: False",
        'LiteLLM needs litellm. In the Viewfinder checkout, run: pip install ".[litellm]"',
    ], process.stderr
