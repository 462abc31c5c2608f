"""Prices and context windows."""

import subprocess
import sys

import pytest

from viewfinder import Usage
from viewfinder.models import OpenAIChat, cost, resolve_model

pytestmark = pytest.mark.usefixtures("provider")  # It removes base URLs from the environment.


async def test_hosted_model_has_a_context_window_and_a_price():
    model = resolve_model("anthropic:claude-haiku-4-5")
    assert model.context_window == 200_000
    assert cost(model.name, Usage(1000, 100)) == pytest.approx(0.0015)
    assert cost(model.name, Usage(1000, 100, cache_read_tokens=1000)) == pytest.approx(0.0006)


@pytest.mark.parametrize("model_name", ["openai:unknown", "ollama:gpt-5", "f"])
async def test_unknown_or_self_hosted_model_has_no_price(model_name):
    assert cost(model_name, Usage(1, 1)) is None


async def test_model_with_a_custom_base_url_has_only_an_explicit_context_window(provider):
    assert provider.create_model(OpenAIChat).context_window is None
    assert provider.create_model(OpenAIChat, context_window=9).context_window == 9


@pytest.mark.parametrize("spec", ["google:gemini-2.5-pro", "groq:llama-3.3-70b-versatile"])
async def test_common_model_has_a_context_window(spec):
    assert await resolve_model(spec).find_window() > 100_000


async def test_find_window_imports_the_table_in_a_thread():
    program = """
import asyncio, sys, threading
from viewfinder.models import resolve_model

importing_threads = set()

def record_import(event, arguments):
    if event == "import" and arguments[0].startswith("genai_prices"):
        importing_threads.add(threading.current_thread())

sys.addaudithook(record_import)
context_window = asyncio.run(resolve_model(["anthropic:claude-haiku-4-5"]).find_window())
print(context_window, len(importing_threads), threading.main_thread() in importing_threads)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "200000 1 False\n"
