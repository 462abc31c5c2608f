"""How fast the inspector opens and scrubs a long conversation, in Chromium.

python3 scripts/bench.py inspector [--ticks 2000] [--clock]

The server is a separate process, over SQLite. With --clock, every tick breaks the cache.
"""

import argparse
import asyncio
import itertools
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.page.browser import open_browser
from viewfinder import Agent, Section, System, Timeline, component, tool, use_state
from viewfinder.testing import Recording, ScriptedModel, assert_replays, call

SERVER_SOURCE = """
import asyncio, sys
from viewfinder.inspector import serve_inspector
asyncio.run(serve_inspector(sys.argv[1], ready=lambda url: print(url, flush=True)))
"""

# The milliseconds from each move of the slider until a frame after that tick's panels are filled.
TIME_TICK_VISITS = """async (ticks) => {
  const [slider, panels] = ["[type=range]", ".columns"].map((selector) =>
    document.querySelector(selector),
  );
  const times = [];
  for (const tick of ticks) {
    const start = performance.now();
    slider.value = tick;
    slider.dispatchEvent(new Event("input"));
    while (panels.dataset.tick != tick) await new Promise(requestAnimationFrame);
    await new Promise((resolve) => setTimeout(resolve));
    times.push(performance.now() - start);
  }
  return times;
}"""

# The milliseconds between frames, while the slider moves on every one of them.
TIME_DRAG_FRAMES = """async (ticks) => {
  const slider = document.querySelector("[type=range]");
  const times = [];
  let last = await new Promise(requestAnimationFrame);
  for (const tick of ticks) {
    slider.value = tick;
    slider.dispatchEvent(new Event("input"));
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return times;
}"""

clock_seconds = itertools.count()


@component
def Notes():
    latest = use_state("latest", "")

    @tool
    def search_notes(topic: str) -> str:
        """Look a topic up."""
        latest.set(topic)
        return f"On {topic}: " + "a sentence of some length. " * 12

    return [Section(latest.value, id="latest"), search_notes]


@component
def Root(clock):
    rules = System("Answer from the notes. " * 100)
    return [rules, clock and System(f"Second {next(clock_seconds)}."), Notes(), Timeline()]


async def record_conversation(agent, ticks):
    chat = agent.conversation("long")
    for run in range(ticks // 4):
        calls = [call("search_notes", topic=f"topic {run}.{step}") for step in range(3)]
        agent.model.add(*calls, "Here is what I found. " * 8)
        await chat.send(f"Question {run}")
        agent.model.requests.clear()
    return await Recording.of(chat)


def report_distribution(name, times):
    p95 = statistics.quantiles(times, n=20)[-1]
    print(f"{name:<34}median {statistics.median(times):6.1f} ms   p95 {p95:6.1f} ms")


async def measure_page(url, ticks):
    async with open_browser() as browser:
        page = await browser.new_page(viewport={"width": 1440, "height": 900})
        for name in ("open, first time", "open again"):
            await page.goto("about:blank")
            start = time.perf_counter()
            await page.goto(f"{url}&id=long")
            await page.wait_for_function("() => document.querySelector('[data-tick]')")
            print(f"{name:<34}{(time.perf_counter() - start) * 1000:13.0f} ms")
        last_ticks = list(range(ticks - 1, ticks - 61, -1))
        report_distribution(
            "step back from the end", await page.evaluate(TIME_TICK_VISITS, last_ticks)
        )
        random_ticks = random.Random(1).sample(range(1, ticks), 60)
        report_distribution("jump to any tick", await page.evaluate(TIME_TICK_VISITS, random_ticks))
        sweep_ticks = [1 + step * ticks // 240 for step in range(240)]
        report_distribution(
            "frame time while dragging", await page.evaluate(TIME_DRAG_FRAMES, sweep_ticks)
        )
        await page.get_by_role("tab", name="Request").click()
        report_distribution(
            "step back, whole request shown", await page.evaluate(TIME_TICK_VISITS, last_ticks)
        )
        await browser.close()


async def main(ticks, clock):
    model = ScriptedModel()
    model.name = "openai:gpt-5"  # So that each tick is priced.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.db")
        async with Agent(Root(clock), model=model, store=path) as agent:
            recording = await record_conversation(agent, ticks)
        print(f"{ticks} ticks; the recording has {len(recording.encode()) / 1e6:.1f} MB")
        server = await asyncio.create_subprocess_exec(
            sys.executable, "-c", SERVER_SOURCE, path, stdout=asyncio.subprocess.PIPE
        )
        try:
            await measure_page((await server.stdout.readline()).decode().strip(), ticks)
        finally:
            server.terminate()
            await server.wait()
    start = time.perf_counter()
    await assert_replays(agent, recording, ignore=r"Second \d+" if clock else None)
    print(f"{'replay the recording':<34}{(time.perf_counter() - start) * 1000:13.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=2000)
    parser.add_argument("--clock", action="store_true")
    asyncio.run(main(**vars(parser.parse_args())))
