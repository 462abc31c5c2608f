"""The pytest plugin that installs the guards, and fails each test that violates one.

The guards of all processes append their violations to one log file, which is read after each
phase of each test.
"""

import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.guards.network_guard import (
    ALLOW_DOWNLOADS_VARIABLE,
    LOG_PATH_VARIABLE,
    install_network_guard,
)
from tests.guards.sleep_guard import install_sleep_guard

GUARDS_DIRECTORY = Path(__file__).parent
NODE_GUARD = GUARDS_DIRECTORY / "network_guard.cjs"

# An audit hook cannot see into these package clients, so they are switched offline.
_OFFLINE_VARIABLES = frozendict(UV_OFFLINE="1", PIP_NO_INDEX="1", npm_config_offline="true")
# A proxy on loopback would forward requests that the guard has allowed.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class ViolationLog:
    """The reader of the log file."""

    def __init__(self, file):
        self._file = file

    def read_new_violations(self):
        """Return the violations that were recorded since the last call."""
        return self._file.read().splitlines()


_VIOLATION_LOG = pytest.StashKey[ViolationLog]()


def pytest_configure(config):
    config.addinivalue_line("markers", "downloads: may download the local model or packages")
    log_file = tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="guards-")  # noqa: SIM115
    config.add_cleanup(log_file.close)
    config.stash[_VIOLATION_LOG] = ViolationLog(log_file)
    install_network_guard(log_file.name)
    install_sleep_guard(log_file.name)

    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv(LOG_PATH_VARIABLE, log_file.name)
    environment.setenv("PYTHONPATH", str(GUARDS_DIRECTORY), prepend=os.pathsep)
    quoted_node_guard = json.dumps(str(NODE_GUARD), ensure_ascii=False)
    environment.setenv("NODE_OPTIONS", f"--require {quoted_node_guard}", prepend=" ")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Set the download policy. Unlike a fixture, this also covers module-scoped fixtures."""
    with pytest.MonkeyPatch.context() as environment:
        if item.get_closest_marker("downloads"):
            environment.setenv(ALLOW_DOWNLOADS_VARIABLE, "1")
        else:
            for name, value in _OFFLINE_VARIABLES.items():
                environment.setenv(name, value)
            for name in _PROXY_VARIABLES:
                environment.delenv(name, raising=False)
                environment.delenv(name.lower(), raising=False)
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    """Fail the setup, call or teardown during which a violation was recorded."""
    report = yield
    if violations := item.config.stash[_VIOLATION_LOG].read_new_violations():
        summary = "\n".join(["A test guard was violated:", *dict.fromkeys(violations)])
        if report.failed:
            report.sections.append(("test guards", summary))
        else:
            report.outcome = "failed"
            report.longrepr = summary
    return report


@pytest.fixture
def violation_log(pytestconfig):
    """The `ViolationLog`. Violations that a test reads from it do not fail that test."""
    return pytestconfig.stash[_VIOLATION_LOG]
