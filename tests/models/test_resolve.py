"""Model strings, model functions and fallback lists."""

import subprocess
import sys
import threading

import pytest

from tests.models.provider import (
    API_KEY,
    RawResponse,
    build_stream,
    build_truncated_stream,
    complete_with_events,
)
from viewfinder import Message, ModelError, Reply, ToolCall, Usage, UsageError
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses, resolve_model


@pytest.mark.parametrize(
    ("prefix", "model_class", "url_variable", "key_variable", "path_prefix"),
    [
        ("openai", OpenAIChat, "OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/"),
        ("openai-responses", OpenAIResponses, "OPENAI_BASE_URL", "OPENAI_API_KEY", "/responses"),
        ("anthropic", Anthropic, "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages"),
        ("google", Gemini, "GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY", "/v1beta/"),
        ("gemini", Gemini, "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "/v1beta/"),
        ("azure", OpenAIChat, "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/"),
        ("ollama", OpenAIChat, "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1/chat/"),
        ("groq", OpenAIChat, "GROQ_BASE_URL", "GROQ_API_KEY", "/openai/v1/chat/"),
        *[
            (name, OpenAIChat, f"{name.upper()}_BASE_URL", f"{name.upper()}_API_KEY", "/chat/")
            for name in ("openrouter", "deepseek", "mistral", "vllm", "llamacpp")
        ],
    ],
)
async def test_model_string_reads_its_providers_environment_variables(
    provider, monkeypatch, prefix, model_class, url_variable, key_variable, path_prefix
):
    model = resolve_model(f"{prefix}:some:model")
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-openai")
    monkeypatch.setenv(url_variable, provider.url)
    monkeypatch.setenv(key_variable, API_KEY + "\r\n")
    provider.script = [build_stream(model_class, "OK.")]
    assert (await model.generate("Hi")).text == "OK."
    (request,) = provider.requests
    assert request.path.startswith(path_prefix)
    assert any(value.endswith(API_KEY) for value in request.headers.values())
    assert model.context_window is None


async def test_openai_key_is_not_sent_to_other_servers(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("VLLM_BASE_URL", provider.url)
    await provider.create_model(OpenAIChat, api_key=None).generate("Hi")
    await resolve_model("vllm:m").generate("Hi")
    assert ["authorization" in request.headers for request in provider.requests] == [False, False]


@pytest.mark.parametrize(
    ("spec", "variable"),
    [
        ("openai:m", "OPENAI_API_KEY"),
        ("google:m", "GEMINI_API_KEY"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT"),
    ],
)
async def test_first_call_names_the_missing_variable(provider, monkeypatch, spec, variable):
    monkeypatch.setenv("HTTPS_PROXY", provider.url)  # Keeps an unexpected request on loopback.
    model = resolve_model(spec)
    with pytest.raises(ModelError, match=variable):
        await model.generate("Hi", max_retries=0)


@pytest.mark.parametrize("spec", ["gpt-5", "opnai:gpt-5", "openai:", "", None, OpenAIChat])
def test_error_for_an_invalid_spec_shows_a_valid_one(spec):
    with pytest.raises(UsageError, match="openai:gpt-5"):
        resolve_model(spec)


def test_base_url_requires_a_scheme():
    with pytest.raises(UsageError, match="http://"):
        OpenAIChat("m", base_url="localhost:8000")


def list_imported_modules(statement):
    """Return the names of the modules that a new process has imported after `statement`."""
    program = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_package_import_loads_no_provider_module():
    slow_modules = {"aiohttp", "genai_prices", "litellm", "xllamacpp", "viewfinder.models.chat"}
    assert slow_modules & list_imported_modules("import viewfinder.models") == set()


def test_model_string_imports_only_its_own_provider_module():
    modules = list_imported_modules(
        "from viewfinder.models import resolve_model; resolve_model('anthropic:m')"
    )
    names = ["anthropic", "chat", "gemini", "litellm", "local", "responses"]
    assert [name for name in names if f"viewfinder.models.{name}" in modules] == ["anthropic"]


async def test_sync_model_function_runs_in_a_thread():
    def describe_thread(request):
        return f"{request.text} from {threading.current_thread() is threading.main_thread()}"

    assert (await resolve_model(describe_thread).generate("Hi")).text == "Hi from False"


async def test_tool_calls_from_a_model_function_get_unique_ids():
    async def call_tools(request):
        return [ToolCall("", "a"), ToolCall("", "b")]

    reply = await resolve_model(call_tools).generate("Hi")
    assert reply.stop == "tool_calls"
    assert len({call.id for call in reply.tool_calls} - {""}) == 2


async def test_async_generator_streams_its_text():
    async def stream_text(request):
        yield "a\ud83d"
        yield "b"

    reply, events = await complete_with_events(resolve_model(stream_text))
    assert reply.text == "a\ufffdb"
    assert [event.text for event in events] == ["a\ufffd", "b"]


async def test_model_function_can_return_a_t_string():
    reply, events = await complete_with_events(resolve_model(lambda request: t"{request.text}!"))
    assert reply.text == "Hi!"
    assert [event.text for event in events] == ["Hi!"]


async def test_reply_from_a_model_function_is_returned_unchanged():
    reply = Reply(Message.of("assistant", "x"), usage=Usage(1, 2), stop="length", model="mine")
    assert await resolve_model(lambda request: reply).generate("Hi") == reply


async def test_model_function_with_an_invalid_result_raises():
    with pytest.raises(UsageError, match="gave a NoneType"):
        await resolve_model(lambda request: None).generate("Hi")


async def test_error_event_resets_the_text_before_the_fallback(provider):
    error_event = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    failing_stream = [*build_truncated_stream(Anthropic, "Hel"), error_event]
    primary_model = provider.create_model(Anthropic, failing_stream)
    model = resolve_model([primary_model, lambda request: "Hello"])
    reply, events = await complete_with_events(model)
    event_types = [event.type for event in events]
    assert event_types == ["text_delta", "text_reset", "retrying", "text_delta"]
    assert (reply.text, reply.model) == ("Hello", "<lambda>")


async def test_fallback_error_lists_every_failure_and_prefers_overflow(provider):
    responses = [RawResponse(400, "prompt is too long"), RawResponse(503, "down")]
    model = provider.create_model(OpenAIChat, *responses)
    with pytest.raises(ModelError, match=r"(?s)too long.*down") as raised:
        await resolve_model([model, model]).generate("Hi")
    assert raised.value.kind == "overflow"
