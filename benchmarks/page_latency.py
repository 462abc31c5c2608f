"""The time from a tool call to its handler in Chromium, and on to the result, over loopback.

After `npm ci` in web/: python3 scripts/bench.py page_latency
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from tests.page.browser import open_browser, serve_test_app
from tests.page.support import AUTH
from tests.waiting import wait_until
from viewfinder import Agent
from viewfinder.gateway import Gateway
from viewfinder.kit.page import Tabs
from viewfinder.stores import MemoryStore
from viewfinder.testing import ScriptedModel, call

CALL_COUNT = 100
ADD_ACTIONS = """(count) => {
  const fields = Array.from({length: 10}, (_, index) => [`field${index}`, {type: "string"}]);
  const parameters = {type: "object", properties: Object.fromEntries(fields)};
  for (let index = 0; index < count; index++) {
    const description = "Text. ".repeat(40);
    client.page.action({name: `extra${index}`, description, parameters, handler() {}});
  }
}"""


async def measure_latency(browser, store, extra_action_count):
    model = ScriptedModel()
    tabs = Tabs(store)
    timestamps = []  # Each call appends its start and its end.

    def add_timestamp(step):
        def get_step(request):
            timestamps.append(time.time())
            return step

        return get_step

    async def call_through_agent():
        model.add(add_timestamp(call("pay")), add_timestamp("OK."))
        await page.evaluate("client.send('Pay.')")

    async def call_through_dispatch():
        timestamps.append(time.time())
        assert (await tabs.dispatch("ann", "pay")).result == "Paid."
        timestamps.append(time.time())

    gateway = Gateway(Agent(model=model, store=store), auth=AUTH, tabs=tabs)
    async with serve_test_app(browser, gateway) as open_tab:
        page = await open_tab()
        await page.evaluate(ADD_ACTIONS, extra_action_count)
        await wait_until(lambda: tabs.manifest("ann"))
        for name, make_call in [("agent", call_through_agent), ("dispatch", call_through_dispatch)]:
            to_handler = []
            to_result = []
            for _ in range(CALL_COUNT):
                await make_call()
                start, end = timestamps[-2:]
                handled_at_ms = await page.evaluate("paidAt")
                to_handler.append(handled_at_ms - start * 1000)
                to_result.append((end - start) * 1000)
            store_kind = "SQLite" if isinstance(store, Path) else "memory"
            label = f"{name}, {store_kind}, {extra_action_count + 2} actions"
            print(
                f"{label:32} to handler {format_distribution(to_handler)}   "
                f"to result {format_distribution(to_result)}"
            )


def format_distribution(values):
    p95 = statistics.quantiles(values, n=20)[-1]
    return f"{statistics.median(values):5.1f} ms (p95 {p95:5.1f})"


async def main():
    async with open_browser() as browser:
        for on_disk, extra_action_count in [(False, 0), (True, 0), (True, 98)]:
            with tempfile.TemporaryDirectory() as directory:
                store = Path(directory, "log.db") if on_disk else MemoryStore()
                await measure_latency(browser, store, extra_action_count)


if __name__ == "__main__":
    asyncio.run(main())
