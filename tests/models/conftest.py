import os

import pytest

from tests.models.provider import MODEL_CLASSES, serve_provider

_PROVIDER_VARIABLE_SUFFIXES = ("_API_KEY", "_BASE_URL", "_PROXY", "_ENDPOINT", "OLLAMA_HOST")


@pytest.fixture
async def provider(monkeypatch):
    """A `MockProvider`, in an environment with no real API keys, base URLs or proxies."""
    for name in list(os.environ):
        if name.upper().endswith(_PROVIDER_VARIABLE_SUFFIXES):
            monkeypatch.delenv(name)
    async with serve_provider() as mock_provider:
        yield mock_provider


@pytest.fixture(params=MODEL_CLASSES, ids=lambda model_class: model_class.__name__)
def model_class(request):
    """The model class of each provider API."""
    return request.param
