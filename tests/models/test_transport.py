"""Retries, API keys, proxies, connections and event loops."""

import asyncio
import socket
import subprocess
import sys
import time
import traceback
from email.utils import formatdate

import pytest

from tests.models.provider import (
    API_KEY,
    DISCONNECT,
    SIMPLE_REQUEST,
    STALL,
    RawResponse,
    build_error_response,
    build_stream,
    serve_provider,
)
from tests.waiting import simulate_latency
from viewfinder import ModelError
from viewfinder.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses

OK_STREAM = build_stream(OpenAIChat, "OK.")
RETRY_NOW = {"retry-after": "0"}


async def capture_error(model):
    """Call `model`, and return the `ModelError` that it must raise."""
    with pytest.raises(ModelError) as raised:
        await model.generate("Hi")
    return raised.value


async def generate_text(model):
    reply = await model.generate("Hi")
    return reply.text


@pytest.mark.parametrize(
    ("model_class", "path", "header_name", "header_value"),
    [
        (OpenAIChat, "/chat/completions", "authorization", f"Bearer {API_KEY}"),
        (OpenAIResponses, "/responses", "authorization", f"Bearer {API_KEY}"),
        (Anthropic, "/v1/messages", "x-api-key", API_KEY),
        (
            Gemini,
            "/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse",
            "x-goog-api-key",
            API_KEY,
        ),
    ],
)
async def test_url_and_key_header_match_the_providers_sdk(
    provider, model_class, path, header_name, header_value
):
    await provider.create_model(model_class, base_url=provider.url + "/base/").generate("Hi")
    (request,) = provider.requests
    assert request.path_qs == "/base" + path
    assert request.headers[header_name] == header_value


@pytest.mark.parametrize(
    ("response", "expected_kind", "expected_request_count"),
    [
        (build_error_response(429, headers=RETRY_NOW), "rate_limit", 5),
        (build_error_response(529, headers=RETRY_NOW), "server", 5),
        (build_error_response(408, headers=RETRY_NOW), "timeout", 5),
        (RawResponse(502, "<html>Bad gateway</html>", RETRY_NOW), "server", 5),
        (
            build_error_response(400, headers=RETRY_NOW | {"x-should-retry": "true"}),
            "invalid_request",
            5,
        ),
        (build_error_response(500, headers={"x-should-retry": "false"}), "server", 1),
        (build_error_response(429, code="insufficient_quota"), "quota", 1),
        (build_error_response(429, headers={"retry-after": "3600"}), "rate_limit", 1),
        (build_error_response(400), "invalid_request", 1),
        (build_error_response(401), "auth", 1),
        (build_error_response(400, details=[{"reason": "API_KEY_INVALID"}]), "auth", 1),
        (build_error_response(404), "not_found", 1),
        (build_error_response(413, type="request_too_large"), "overflow", 1),
        (build_error_response(400, code="context_length_exceeded"), "overflow", 1),
        *[
            (build_error_response(status, message), "overflow", 1)
            for status, message in [
                (400, "prompt is too long: 210000 tokens > 200000 maximum"),
                (400, "Your input exceeds the context window of this model."),
                (400, "The input token count (9) exceeds the maximum number"),
                (400, "This model's maximum context length is 8 tokens"),
                (400, "Please reduce the length of the messages"),
                (500, "the request exceeds the available context size"),
            ]
        ],
    ],
)
async def test_error_response_determines_the_kind_and_the_retries(
    provider, response, expected_kind, expected_request_count
):
    provider.script = [response]
    error = await capture_error(OpenAIChat("m", base_url=provider.url))
    assert (error.kind, error.status) == (expected_kind, response.status)
    assert len(provider.requests) == expected_request_count


@pytest.mark.parametrize(
    ("response", "expected_seconds"),
    [
        (build_error_response(429, headers={"retry-after-ms": "1500", "retry-after": "9"}), 1.5),
        (build_error_response(429, headers={"retry-after": "7"}), 7),
        (build_error_response(429, details=[{"retryDelay": "33s"}]), 33),
        (build_error_response(429, headers={"retry-after": "nan"}), None),
    ],
)
async def test_retry_after_is_parsed_from_a_duration(provider, response, expected_seconds):
    error = await capture_error(provider.create_model(OpenAIChat, response))
    assert error.retry_after == expected_seconds


async def test_retry_after_is_parsed_from_a_date(provider):
    date = formatdate(time.time() + 600, usegmt=True)
    response = build_error_response(503, headers={"retry-after": date})
    error = await capture_error(provider.create_model(OpenAIChat, response))
    assert error.retry_after == pytest.approx(600, abs=60)


async def test_rate_limit_delays_later_calls(provider):
    rate_limit = build_error_response(429, headers={"retry-after": "0.3"})
    model = provider.create_model(OpenAIChat, rate_limit, OK_STREAM)
    start_time = time.monotonic()
    await capture_error(model)
    await model.generate("Hi")
    assert time.monotonic() - start_time >= 0.3


async def test_max_concurrency_applies_across_threads(provider):
    active_count = 0
    observed_counts = []

    async def record_concurrency():
        nonlocal active_count
        active_count += 1
        observed_counts.append(active_count)
        await simulate_latency(0.02)
        active_count -= 1

    model = provider.create_model(OpenAIChat, [record_concurrency, *OK_STREAM], max_concurrency=2)
    threaded_calls = [asyncio.to_thread(asyncio.run, model.generate("Hi")) for _ in range(4)]
    await asyncio.gather(*threaded_calls, *(model.generate("Hi") for _ in range(4)))
    assert len(observed_counts) == 8
    assert max(observed_counts) <= 2


async def test_cancelled_calls_release_their_concurrency_slots(provider):
    model = provider.create_model(OpenAIChat, [STALL], OK_STREAM, max_concurrency=1)
    tasks = [asyncio.create_task(model.generate("Hi")) for _ in range(3)]
    await provider.wait_for_requests(1)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert await generate_text(model) == "OK."


async def test_more_than_100_calls_run_concurrently(provider):
    model = provider.create_model(OpenAIChat, [lambda: provider.wait_for_requests(120), *OK_STREAM])
    texts = await asyncio.gather(*(generate_text(model) for _ in range(120)))
    assert set(texts) == {"OK."}


async def test_connection_is_reused(provider, model_class):
    model = provider.create_model(model_class)
    for _ in range(3):
        await model.generate("Hi")
    assert len({request.protocol for request in provider.requests}) == 1


async def test_disconnect_of_a_reused_connection_does_not_count_as_a_retry(provider):
    script = [DISCONNECT, OK_STREAM, DISCONNECT, OK_STREAM, DISCONNECT]
    model = provider.create_model(OpenAIChat, *script)
    assert (await capture_error(model)).kind == "connection"
    assert await generate_text(model) == "OK."
    assert await generate_text(model) == "OK."
    assert (await capture_error(model)).kind == "connection"
    assert len(provider.requests) == 6


async def test_aclose_lets_active_and_later_calls_succeed(provider):
    closed = asyncio.Event()
    model = provider.create_model(OpenAIChat, [closed.wait, *OK_STREAM])
    active_call = asyncio.create_task(generate_text(model))
    await provider.wait_for_requests(1)
    await model.aclose()
    closed.set()
    assert await active_call == "OK."
    assert await generate_text(model) == "OK."


UNCLOSED_MODEL_PROGRAM = """
import asyncio, sys, threading
from viewfinder.models import OpenAIChat

model = OpenAIChat("m", base_url=sys.argv[1])

async def print_reply():
    print((await model.generate("Hi")).text)

"""


@pytest.mark.parametrize(
    "statements",
    [
        ["asyncio.run(print_reply())", "asyncio.run(print_reply())"],
        ["asyncio.new_event_loop().run_until_complete(print_reply())"],
        [
            "loop = asyncio.new_event_loop()",
            "loop.run_until_complete(print_reply())",
            "loop.close()",
            "asyncio.run(print_reply())",
        ],
        [
            "loop = asyncio.new_event_loop()",
            "threading.Thread(target=loop.run_forever, daemon=True).start()",
            "asyncio.run_coroutine_threadsafe(print_reply(), loop).result()",
        ],
    ],
    ids=["two loops", "unclosed loop", "manually closed loop", "daemon thread"],
)
async def test_unclosed_model_prints_no_warnings(provider, statements):
    provider.script = [OK_STREAM]
    command = [sys.executable, "-c", UNCLOSED_MODEL_PROGRAM + "\n".join(statements), provider.url]
    process = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert process.stderr == ""
    assert set(process.stdout.split()) == {"OK."}


async def test_secrets_that_the_server_echoes_are_redacted(provider, model_class, caplog):
    caplog.set_level("DEBUG", "viewfinder")
    response = build_error_response(500, f"Bad {API_KEY} and other-secret-1", RETRY_NOW)
    headers = {"X-Token": "Bearer other-secret-1"}
    model = provider.create_model(model_class, response, max_retries=1, headers=headers)
    events = []
    with pytest.raises(ModelError, match="Bad") as raised:
        await model.complete(SIMPLE_REQUEST, events.append)
    outputs = [
        *traceback.format_exception(raised.value),
        caplog.text,
        repr([raised.value, model, events]),
    ]
    for secret in (API_KEY, "other-secret-1"):
        assert secret not in "".join(outputs)


async def test_redirect_is_not_followed(provider, model_class):
    async with serve_provider() as redirect_target:
        redirect = RawResponse(307, "", {"location": redirect_target.url})
        error = await capture_error(provider.create_model(model_class, redirect))
    assert redirect_target.url in str(error)
    assert not redirect_target.requests


async def test_connection_error_names_the_server(provider):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        _, port = non_listening_socket.getsockname()
        url = f"http://127.0.0.1:{port}"
        error = await capture_error(provider.create_model(OpenAIChat, base_url=url))
    assert (error.kind, error.retryable) == ("connection", True)
    assert url in str(error)


async def test_proxy_from_the_environment_is_used_except_for_loopback(provider, monkeypatch):
    async with serve_provider() as proxy:
        proxy.script = [build_stream(OpenAIChat, "By proxy.")]
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//ann:pw@"))
        remote_model = provider.create_model(OpenAIChat, base_url="http://model.invalid/v1")
        assert await generate_text(remote_model) == "By proxy."
        assert await generate_text(provider.create_model(OpenAIChat)) == "OK."
    (request,) = proxy.requests
    assert request.host == "model.invalid"
    assert request.headers["proxy-authorization"] == "Basic YW5uOnB3"


async def test_large_request_body_is_sent_completely(provider):
    text = "x" * (3 << 20)
    await provider.create_model(OpenAIChat).generate(text)
    assert provider.last_body["messages"][0]["content"] == text
