"""The only test module that may sleep. Tests wait for a condition, never for a duration."""

import asyncio
import inspect
import time

_POLL_INTERVAL = 0.005
_DEFAULT_TIMEOUT = 60


async def wait_until(condition, timeout=_DEFAULT_TIMEOUT, interval=_POLL_INTERVAL):
    """Poll `condition`, which may be async, and return its first truthy result."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(interval)


def wait_until_sync(condition, timeout=_DEFAULT_TIMEOUT, interval=_POLL_INTERVAL):
    """Poll `condition` from blocking code, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {timeout} s.")
        time.sleep(interval)
    return value


async def wait_forever():
    """Block until the task is cancelled."""
    await asyncio.Event().wait()


async def yield_to_event_loop():
    """Suspend for one iteration of the event loop, as any real I/O would."""
    await asyncio.sleep(0)


async def wait_past_deadline(deadline):
    """Wait until the Unix time `deadline` of a product timer, such as a lease, has passed."""
    await wait_until(lambda: time.time() > deadline, timeout=None)


async def simulate_latency(seconds):
    """Delay a mock or a workload. No assertion may depend on the order that this produces."""
    await asyncio.sleep(seconds)


def simulate_latency_sync(seconds):
    """Like `simulate_latency`, for blocking code."""
    time.sleep(seconds)
