import signal

import pytest
from hypothesis import HealthCheck, settings

from viewfinder.stores import open_store

pytest_plugins = ["pytester", "tests.guards.plugin"]

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    """Each of the two stores that need no server."""
    return open_store(tmp_path / "log.db" if request.param == "sqlite" else None)
