import pytest

from tests.mcp_client.support import HTTPServerProcess


@pytest.fixture(scope="module")
def server_url():
    """The URL of a server that is shared by the tests that do not change its state."""
    with HTTPServerProcess("http") as server:
        yield server.url
