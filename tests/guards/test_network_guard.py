"""No test here opens a socket to an outside host: they raise audit events, or call predicates."""

import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import async_playwright

from tests.chromium import launch_chromium
from tests.guards.network_guard import BlockedNetworkError, is_loopback
from tests.guards.plugin import NODE_GUARD
from tests.guards.sleep_guard import TESTS_DIRECTORY, list_guarded_sources

OUTSIDE_NAME = "outside.invalid"
OUTSIDE_ADDRESS = ("192.0.2.1", 443)  # Reserved for documentation.
LOOKUP_SOURCE = f"sys.audit('socket.gethostbyname', {OUTSIDE_NAME!r})"

requires_node = pytest.mark.skipif(
    not (shutil.which("node") or os.environ.get("CI")), reason="Node is not installed."
)


def audit_lookup_from(module_name):
    """Raise the audit event of an outside name lookup, as code in `module_name` would."""
    exec(LOOKUP_SOURCE, {"__name__": module_name, "sys": sys})


def run_node(source):
    """Run `source` with the preloaded guard's exports as `guard`, and return its output."""
    prelude = f"const guard = require.cache[{json.dumps(str(NODE_GUARD))}].exports;"
    return subprocess.check_output(["node", "-e", prelude + source], text=True)


@pytest.mark.parametrize(
    "host", ["localhost", b"localhost", "127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "", None]
)
def test_loopback_hosts_are_recognized(host):
    assert is_loopback(host)


@pytest.mark.parametrize(
    "host", [OUTSIDE_NAME, "localhost.invalid", "127.0.0.1.invalid", "192.0.2.1", "2001:db8::1"]
)
def test_other_hosts_are_not_loopback(host):
    assert not is_loopback(host)


@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        ("socket.connect", (None, OUTSIDE_ADDRESS)),
        ("socket.sendto", (None, OUTSIDE_ADDRESS)),
        ("socket.sendmsg", (None, OUTSIDE_ADDRESS)),
        ("socket.getaddrinfo", (OUTSIDE_NAME, 443, 0, 0, 0)),
        ("socket.gethostbyname", (OUTSIDE_NAME,)),
        ("socket.gethostbyaddr", (OUTSIDE_ADDRESS[0],)),
        ("socket.getnameinfo", (OUTSIDE_ADDRESS,)),
    ],
)
def test_an_outside_target_is_blocked_and_recorded(event, arguments, violation_log):
    with pytest.raises(BlockedNetworkError):
        sys.audit(event, *arguments)
    [violation] = violation_log.read_new_violations()
    assert violation.startswith(event)


def test_loopback_and_unix_sockets_are_allowed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(("localhost", server.getsockname()[1])).close()
    sys.audit("socket.connect", None, "/run/example.sock")
    sys.audit("socket.sendmsg", None, None)


def test_an_unmarked_test_cannot_download(violation_log):
    with pytest.raises(BlockedNetworkError):
        audit_lookup_from("huggingface_hub.file_download")
    assert len(violation_log.read_new_violations()) == 1
    assert os.environ["UV_OFFLINE"] == "1"


@pytest.mark.downloads
def test_a_marked_test_can_download_only_through_the_hub_client(violation_log):
    audit_lookup_from("huggingface_hub.file_download")
    with pytest.raises(BlockedNetworkError):
        audit_lookup_from("viewfinder.models")
    assert len(violation_log.read_new_violations()) == 1


def test_a_python_subprocess_is_guarded(violation_log):
    command = [sys.executable, "-c", f"import sys; {LOOKUP_SOURCE}"]
    assert "BlockedNetworkError" in subprocess.run(command, capture_output=True, text=True).stderr
    [violation] = violation_log.read_new_violations()
    assert OUTSIDE_NAME in violation


def test_a_violation_fails_the_test_even_if_the_error_is_caught(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS_DIRECTORY.parent))
    pytester.makepyfile(f"""
        import contextlib, sys

        def test_caught():
            with contextlib.suppress(OSError):
                {LOOKUP_SOURCE}

        def test_unrelated():
            pass
    """)
    result = pytester.runpytest_subprocess("--disable-plugin-autoload", "-p", "tests.guards.plugin")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines([f"*{OUTSIDE_NAME}* is outside loopback*"])


@requires_node
def test_a_node_subprocess_is_guarded(violation_log):
    output = run_node(f"""
        for (const host of ["localhost", "127.0.0.1", "::1", "{OUTSIDE_NAME}", "192.0.2.1"]) {{
          try {{ guard.checkHost("connect", host); }} catch {{ console.log(host); }}
        }}
    """)
    assert output.split() == [OUTSIDE_NAME, "192.0.2.1"]
    assert len(violation_log.read_new_violations()) == 2


@requires_node
def test_the_node_guard_finds_the_host_in_each_connect_signature():
    output = run_node("""
        const calls = [[80, "a"], [{ host: "b" }], [[{ host: "c" }]], [{ path: "/d" }], [80]];
        console.log(JSON.stringify(calls.map((call) => guard.getConnectHost(...call))));
    """)
    assert json.loads(output) == ["a", "b", "c", None, None]


async def test_chromium_resolves_only_the_listed_loopback_hosts():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        async with async_playwright() as playwright:
            page = await (await launch_chromium(playwright)).new_page()
            assert (await page.goto(f"http://127.0.0.1:{server.server_port}")).ok
            # Without the launcher's rules, Chromium itself maps this name to the same server.
            with pytest.raises(PlaywrightError, match="ERR_NAME_NOT_RESOLVED"):
                await page.goto(f"http://unlisted.localhost:{server.server_port}")
    finally:
        server.shutdown()
        server.server_close()


def test_every_browser_is_started_by_the_shared_launcher():
    launchers = [path for path in list_guarded_sources() if "chromium.launch" in path.read_text()]
    assert launchers == [TESTS_DIRECTORY / "chromium.py"]
