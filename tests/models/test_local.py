"""The default local model, running in llama.cpp."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import httpx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.waiting import yield_to_event_loop
from viewfinder import Agent, Document, Message, ModelError, Request, ToolCall, ToolSpec
from viewfinder.models import LocalModel

pytestmark = pytest.mark.downloads


def build_object_schema(**property_types):
    properties = {name: {"type": json_type} for name, json_type in property_types.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}


def build_tool_spec(name, description, **parameter_types):
    return ToolSpec(name, description, build_object_schema(**parameter_types))


WEATHER_TOOL = build_tool_spec("get_weather", "Get the current weather in a city.", city="string")
TOOLS = [
    WEATHER_TOOL,
    build_tool_spec("multiply", "Multiply two numbers.", a="integer", b="integer"),
    build_tool_spec("cancel_order", "Cancel an order.", order_id="string"),
]
CELSIUS_SCHEMA = build_object_schema(celsius="integer")


@pytest.fixture
async def model():
    async with LocalModel() as model:
        yield model


@pytest.fixture
async def http_client(model):
    server = await model.server()
    headers = {"Authorization": f"Bearer {server.api_key}"}
    async with httpx.AsyncClient(
        base_url=server.url, headers=headers, timeout=None, trust_env=False
    ) as client:
        yield client


@pytest.mark.parametrize(
    ("prompt", "name", "arguments"),
    [
        ("What is the weather in Oslo?", "get_weather", {"city": "Oslo"}),
        ("Multiply 17 by 23.", "multiply", {"a": 17, "b": 23}),
        ("Please cancel order A-481.", "cancel_order", {"order_id": "A-481"}),
    ],
)
async def test_model_calls_the_matching_tool(model, prompt, name, arguments):
    reply = await model.generate(prompt, tools=TOOLS)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [(name, arguments)]
    assert reply.model == "local"


async def test_stream_yields_deltas_and_then_the_reply(model):
    *deltas, reply = [event async for event in model.stream("What is the capital of France?")]
    assert len(deltas) > 1
    assert "".join(delta.text for delta in deltas) == reply.text
    assert "Paris" in reply.text


async def test_typed_output_matches_the_schema(model):
    request = Request(
        [Message.of("user", "At what temperature does water boil?")], output=CELSIUS_SCHEMA
    )
    reply = await model.complete(request, lambda event: None)
    assert json.loads(reply.text) == {"celsius": 100}


async def test_typed_output_allows_a_tool_call_first(model):
    events = []
    messages = [Message.of("user", "What is the weather in Oslo?")]
    request = Request(messages, tools=[WEATHER_TOOL], output=CELSIUS_SCHEMA)
    reply = await model.complete(request, events.append)
    [call] = reply.tool_calls
    messages += [reply.message, Message.of("tool", "37 degrees Celsius", call_id=call.id)]
    request = Request(messages, tools=[WEATHER_TOOL], output=CELSIUS_SCHEMA)
    reply = await model.complete(request, events.append)
    assert json.loads(reply.text) == {"celsius": 37}
    assert "".join(event.text for event in events) == reply.text


async def test_usage_counts_the_cached_prefix(model):
    system = "You are the keeper of a lighthouse. " * 10
    first_usage = (await model.generate("Hello", system=system, max_tokens=1)).usage
    second_usage = (await model.generate("Hello", system=system, max_tokens=1)).usage
    assert first_usage.input_tokens - first_usage.cache_read_tokens > 70
    assert second_usage.input_tokens - second_usage.cache_read_tokens == 1


async def test_prompt_larger_than_the_context_window_raises_overflow(model):
    with pytest.raises(ModelError, match=str(model.context_window)) as raised:
        await model.generate("word " * model.context_window)
    assert raised.value.kind == "overflow"


async def test_context_window_is_the_allocated_size_after_loading():
    model = LocalModel(context_window=1000)
    await model.server()
    assert model.context_window == 1024


async def test_tokenization_matches_the_original_tokenizer(http_client):
    path = hf_hub_download("ibm-granite/granite-4.0-350m", "tokenizer.json")
    text = (
        "I'LL pay 1234567.89 for naïve 日本語 🙂!\r\n\n\tdef f(x):\n        return x  \n"
        '<|start_of_role|>user<|end_of_role|><tool_call>\n{"a": 1}</tool_call><|end_of_text|>'
    )
    response = await http_client.post("/tokenize", json={"content": text, "add_special": True})
    assert response.json()["tokens"] == Tokenizer.from_file(path).encode(text).ids


@pytest.mark.parametrize(
    "control_token", ["<|end_of_text|>", "<|start_of_role|>", "</tool_response>"]
)
async def test_control_token_in_text_is_not_parsed_as_one_token(model, control_token):
    async def count_input_tokens(text):
        call = Message("assistant", (ToolCall("1", "find", {"query": text}),))
        messages = [Message.of("user", text), call, Message.of("tool", text, call_id="1")]
        return (await model.generate(messages, system=text, max_tokens=1)).usage.input_tokens

    single_count = await count_input_tokens(control_token)
    double_count = await count_input_tokens(control_token * 2)
    # The text occurs four times in the prompt, and each copy must add at least four tokens.
    assert double_count - single_count >= 4 * 4


async def test_control_token_in_a_reply_is_unescaped(model):
    tool = ToolSpec("insert", "Insert a tag.", {"type": "object", "required": ["tag"]})
    tool.parameters["properties"] = {"tag": {"type": "string", "enum": ["</schema>"]}}
    reply = await model.generate("Insert the tag </schema>.", tools=[tool], tool_choice="required")
    assert reply.tool_calls[0].arguments == {"tag": "</schema>"}


async def test_conversation_continues_after_an_unsupported_pdf(model):
    conversation = Agent(model=model).conversation()
    with pytest.raises(ModelError, match="local cannot take application/pdf"):
        await conversation.send(Document(b"%PDF", "application/pdf"))
    assert (await conversation.send("Never mind.", max_tokens=2)).text


async def test_server_listens_on_loopback_and_requires_its_key(model, http_client):
    server = await model.server()
    assert server.url.startswith("http://127.0.0.1:")
    assert server.api_key not in repr(server)
    del http_client.headers["Authorization"]
    assert (await http_client.post("/v1/chat/completions", json={})).status_code == 401


async def test_models_with_the_same_file_share_a_server(model):
    server = await model.server()
    other_servers = await asyncio.gather(LocalModel().server(), LocalModel(server.path).server())
    assert other_servers == [server, server]


async def test_cancelling_one_caller_does_not_cancel_the_load(model):
    cancelled_task = asyncio.create_task(model.server())
    remaining_task = asyncio.create_task(model.server())
    await yield_to_event_loop()
    cancelled_task.cancel()
    assert (await remaining_task).path.exists()


async def test_cached_model_loads_without_output_hub_or_proxy(model):
    await model.server()
    program = """
import asyncio, sys
from viewfinder.models import LocalModel
model = LocalModel()
assert "xllamacpp" not in sys.modules
for _ in range(2):
    assert asyncio.run(model.generate("Hi", max_tokens=2)).text
assert "huggingface_hub" not in sys.modules
"""
    env = os.environ | {"http_proxy": "http://127.0.0.1:0", "no_proxy": ""}
    result = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


async def test_sigint_during_a_reply_exits_the_process(model):
    await model.server()
    program = """
import asyncio, sys
from viewfinder.models import LocalModel
async def main():
    async with LocalModel(max_tokens=16000, extra={"ignore_eos": True}) as model:
        async for _ in model.stream("Tell a story."):
            print(flush=True)
try:
    asyncio.run(main())
except KeyboardInterrupt:
    sys.exit(130)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stderr) == (130, b"")


async def test_process_exits_with_active_and_queued_requests(model):
    await model.server()
    program = """
import asyncio, threading
from viewfinder.models import LocalModel
requests_queued = threading.Event()
async def main():
    other_model = LocalModel()
    await other_model.server()
    stream = LocalModel(max_tokens=16000, extra={"ignore_eos": True}).stream("Tell a story.")
    await anext(stream)
    queued_tasks = [asyncio.create_task(other_model.generate("Hi")) for _ in range(3)]
    # The tasks run as far as they can while the active request generates more tokens.
    for _ in range(20):
        await anext(stream)
    requests_queued.set()
    async for _ in stream:
        pass
threading.Thread(target=asyncio.run, args=[main()], daemon=True).start()
requests_queued.wait()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
