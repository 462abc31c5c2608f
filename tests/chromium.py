"""The one Chromium launcher, which restricts the browser to loopback."""

import os
import shutil

import pytest

_LAUNCH_ARGUMENTS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    # The rules apply to IP addresses as well as to names.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1, EXCLUDE ::1",
)


async def launch_chromium(playwright):
    """Return a headless browser. Without Chromium, fail the test in CI and skip it elsewhere."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not path:
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("Chromium is not installed. Run scripts/test.py, or set CHROMIUM.")
    return await playwright.chromium.launch(executable_path=path, args=_LAUNCH_ARGUMENTS)
