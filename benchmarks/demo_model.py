"""The local model's success rate in the invoices demo, judged by the effect of each turn.

python3 scripts/bench.py demo_model
"""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright

from examples.invoices.app import create_app
from tests.browser.site import Site
from tests.chromium import launch_chromium

LAST_INITIAL_INVOICE_ID = 108

# A turn is a prompt and its expected effect: a path, "created CUSTOMER" or "deleted ID".
OVERDUE = "Open the invoices and show only the overdue ones", "/invoices?status=overdue"
DETAILS = "Get the details of invoice 104", "/invoices/104"
CREATE = "Create an invoice for Oak Cafe for $250", "created Oak Cafe"
DELETE = "Delete invoice 103", "deleted 103"
TURNS = [OVERDUE, DETAILS, CREATE, DELETE]

# Each conversation starts on the first page. The demo was tuned on its own suggestions.
SUGGESTED = [TURNS[start:] + TURNS[:start] for start in range(len(TURNS))]
OTHER_WORDINGS = [
    [("List the paid invoices", "/invoices?status=paid")],
    [("I want to see what is still open", "/invoices?status=open")],
    [("Show the invoices of Cedar Books", "/invoices?customer=Cedar+Books")],
    [("Any overdue bills?", "/invoices?status=overdue")],
    [("How much is invoice 107?", "/invoices/107")],
    [("Look up invoice 101", "/invoices/101")],
    [("Remove invoice 108", "deleted 108")],
    [("Please get rid of number 105", "deleted 105")],
    [("Bill Pine Garage 90 dollars", "created Pine Garage")],
    [("Add an invoice: Fir Farm, 1200", "created Fir Farm")],
]


async def run_turn(tab, prompt):
    """Send `prompt`, approve every call, and wait until the run ends."""
    await tab.send_message(prompt)
    await tab.get_button("Stop").wait_for()
    while True:
        await tab.get_button("Stop").wait_for(state="hidden", timeout=600_000)
        if not await tab.get_button("Approve").is_visible():
            break
        await tab.get_button("Approve").click()
        await tab.get_button("Approve").wait_for(state="hidden")


async def has_effect(site, tab, expected_effect):
    if expected_effect.startswith("/"):
        return tab.page.url == site.url + expected_effect
    verb, subject = expected_effect.split(" ", 1)
    invoices = await (await tab.page.request.get(f"{site.url}/api/invoices")).json()
    if verb == "created":
        new_invoices = [row for row in invoices if row["id"] > LAST_INITIAL_INVOICE_ID]
        return [row["customer"] for row in new_invoices] == [subject]
    return int(subject) not in [row["id"] for row in invoices]


async def run_conversation(chromium, turns):
    """Run `turns` on a new instance of the app, and return whether each succeeded."""
    results = []
    async with contextlib.AsyncExitStack() as stack:
        site = Site(chromium, stack)
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        await site.serve_app(create_app("local", directory))
        tab = await site.open_tab("/", reduced_motion="reduce")
        for prompt, expected_effect in turns:
            await run_turn(tab, prompt)
            succeeded = await has_effect(site, tab, expected_effect)
            answers = await tab.replies.all_inner_texts()
            answer = " ".join(answers[-1].split()) if answers else ""
            print(f"{'yes' if succeeded else 'no ':3}  {prompt}\n     {answer[:200]}", flush=True)
            results.append(succeeded)
    return results


async def main():
    async with async_playwright() as playwright:
        chromium = await launch_chromium(playwright)
        for name, conversations in [("Suggested", SUGGESTED), ("Other wordings", OTHER_WORDINGS)]:
            results = []
            for turns in conversations:
                results += await run_conversation(chromium, turns)
            print(f"{name}: {sum(results)} of {len(results)}\n")


if __name__ == "__main__":
    asyncio.run(main())
