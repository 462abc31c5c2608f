import asyncio
import time

import pytest

from tests.guards.sleep_guard import SleepError, find_sleeps, list_guarded_sources
from tests.waiting import simulate_latency, simulate_latency_sync
from viewfinder.testing import Say, ScriptedModel


@pytest.mark.parametrize("module", [time, asyncio])
def test_a_sleep_in_test_code_is_blocked_and_recorded(module, violation_log):
    with pytest.raises(SleepError):
        module.sleep(0)
    [violation] = violation_log.read_new_violations()
    assert violation.startswith(f"{module.__name__}.sleep at {__file__}:")


async def test_the_waiting_helpers_and_the_product_may_sleep():
    simulate_latency_sync(0)
    await simulate_latency(0)
    await ScriptedModel(Say("OK.", delay=0.001)).generate("Hi")


@pytest.mark.parametrize(
    "line",
    [
        "await anyio.sleep(1)",
        'SCRIPT = "import time; time.sleep(1)"',
        "await page.wait_for_timeout(100)",
        "await pilot.pause(0.1)",
        "threading.Event().wait(0.1)",
        "await new Promise((resolve) => setTimeout(resolve, 100));",
    ],
)
def test_the_source_scan_finds_each_kind_of_sleep(line):
    assert find_sleeps(f"first_line = 1\n{line}") == [2]


@pytest.mark.parametrize("line", ["await pilot.pause()", "await asyncio.Event().wait()"])
def test_the_source_scan_allows_waits_without_a_duration(line):
    assert find_sleeps(line) == []


def test_no_test_source_sleeps():
    locations = [
        f"{path}:{line_number}"
        for path in list_guarded_sources()
        for line_number in find_sleeps(path.read_text(encoding="utf-8"))
    ]
    assert locations == []
