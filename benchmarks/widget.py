"""The standalone widget's time on Chromium's main thread: to load a history, and per chunk.

python3 scripts/bench.py widget
"""

import asyncio
import contextlib

from playwright.async_api import async_playwright

from tests.browser.site import Site
from tests.chromium import launch_chromium

CHUNK_COUNT = 100
TEXT = "Some **bold** text, `code` and [a link](/here).\n\n- one\n- two\n\n"
WAIT_FOR_NEXT_FRAME = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


async def measure_widget(chromium, message_count, answer_length):
    async with contextlib.AsyncExitStack() as stack:
        site = Site(chromium, stack)
        tab = await site.start_chat("Ready.")
        await tab.send_message("Start.")
        await tab.wait_for_text("Ready.")
        await tab.wait_until_idle()
        chat = site.agent.conversation(await tab.page.evaluate("chat.client.state.id"))
        roles = ["user", "assistant"] * (message_count // 2 - 1)
        await chat.import_messages([{"role": role, "content": TEXT} for role in roles])
        await tab.page.reload()
        await tab.page.wait_for_function("() => chat.client.state.messages.length > 0")
        session = await tab.page.context.new_cdp_session(tab.page)
        await session.send("Performance.enable", {"timeDomain": "threadTicks"})

        async def get_main_thread_ms():
            await tab.page.evaluate(WAIT_FOR_NEXT_FRAME)
            metrics = (await session.send("Performance.getMetrics"))["metrics"]
            return next(1000 * item["value"] for item in metrics if item["name"] == "TaskDuration")

        async def stream_chunk(text):
            await tab.page.evaluate("void (chunkReceived = chat.client.waitFor('message:chunk'))")
            emit_chunk(text)
            await tab.page.evaluate(f"chunkReceived.then(() => {WAIT_FOR_NEXT_FRAME})")

        await tab.page.evaluate("chat.client.open(null)")
        start = await get_main_thread_ms()
        await tab.page.evaluate("(id) => chat.client.open(id)", chat.id)
        await tab.page.wait_for_function("() => !chat.client.state.loading")
        load_ms = await get_main_thread_ms() - start
        emit_chunk = site.model.add_streamed_reply()
        await tab.page.evaluate("chat.client.post('Go on.')")
        await stream_chunk(TEXT * (answer_length // len(TEXT)) + "And")
        start = await get_main_thread_ms()
        for _ in range(CHUNK_COUNT):
            await stream_chunk(" word")
        chunk_ms = (await get_main_thread_ms() - start) / CHUNK_COUNT
        print(f"{message_count:8} {answer_length:12} {load_ms:8.0f} {chunk_ms:9.1f}")


async def main():
    print("messages  answer so far  load ms  chunk ms")
    async with async_playwright() as playwright:
        chromium = await launch_chromium(playwright)
        for message_count, answer_length in [(4, 0), (500, 0), (5000, 0), (4, 50_000)]:
            await measure_widget(chromium, message_count, answer_length)


if __name__ == "__main__":
    asyncio.run(main())
