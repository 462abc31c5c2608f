"""The inspector's page, in Chromium."""

import copy
import io
import json
import re
from contextlib import aclosing
from pathlib import Path

import PIL.Image
import pytest
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.gateway.serving import AUTH, serve_app
from tests.inspector import shop
from tests.inspector.shop import Clock, Shop
from tests.models.provider import build_stream
from tests.waiting import wait_forever
from viewfinder import Agent, Image, Middleware, Timeline, ToolContext, Usage, component
from viewfinder.client import RemoteAgent
from viewfinder.gateway import Gateway
from viewfinder.models import OpenAIChat
from viewfinder.stores import MemoryStore
from viewfinder.testing import Say, ScriptedModel, assert_replays, call

MAX_INT64 = 2**63 - 1


async def wait_for_tick(page, number):
    """Wait until the panels show the tick with `number`."""
    await expect(page.locator(".columns")).to_have_attribute("data-tick", str(number))


async def download_file(page, button_name):
    """Click the button, and return the path of the file that it downloads."""
    async with page.expect_download() as download_info:
        await page.get_by_role("button", name=button_name).click()
    download = await download_info.value
    return Path(await download.path())


async def select_tab(page, name):
    await page.get_by_role("tab", name=name).click()


def create_png(width, height):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (width, height)).save(buffer, "PNG")
    return buffer.getvalue()


async def test_page_attributes_a_cache_break_and_shows_each_provider_body(
    page, server_factory, provider, tmp_path
):
    store_path = tmp_path / "log.db"
    tool_call_stream = build_stream(OpenAIChat, call=("c1", "add_item", '{"item": "tea"}'))
    scripts_by_prompt = {
        "Tea, please": [tool_call_stream, build_stream(OpenAIChat, "Done.")],
        "Thanks": [],
    }
    # Each prompt runs on a new agent, as after a restart.
    for prompt, script in scripts_by_prompt.items():
        model = provider.create_model(OpenAIChat, *script)
        async with Agent(Shop(has_clock=True), model=model, store=store_path) as agent:
            await agent.conversation("c").send(prompt)

    await page.goto(await server_factory(store_path))
    await page.get_by_role("link", name="Tea, please").click()
    await wait_for_tick(page, 3)
    assert "token" not in page.url

    # The zero-based index of the `def` line is the line number of its decorator.
    decorator_line = Path(shop.__file__).read_text().split("\n").index("def Clock(zone):")
    blame = f"Clock shop.py:{decorator_line} changed the system text."
    await expect(page.locator(".alert.break")).to_contain_text(blame)
    await expect(page.get_by_role("region", name="Cache breaks")).to_contain_text(blame + "2 ticks")
    await expect(page.locator("ins").first).to_contain_text("It is minute")
    tree_panel = page.get_by_role("region", name="Components")
    await expect(tree_panel).to_contain_text('Clockzone="UTC"')
    await expect(tree_panel).to_contain_text('cart: ["tea"]')
    await expect(page.get_by_role("row", name="Clock")).to_contain_text("≈")

    await select_tab(page, "Provider JSON")
    assert len(provider.raw_bodies) == 3
    for tick_number in (3, 2, 1):
        await wait_for_tick(page, tick_number)
        system_text = provider.bodies[tick_number - 1]["messages"][0]["content"]
        await expect(page.get_by_role("tabpanel")).to_contain_text(json.dumps(system_text))
        body_path = await download_file(page, "Download")
        assert body_path.read_bytes() == provider.raw_bodies[tick_number - 1]
        await page.keyboard.press("ArrowLeft")


async def test_ticks_are_selected_by_keyboard_run_menu_pointer_and_url(page, server_factory):
    agent = Agent(Shop, model=ScriptedModel(*[call("add_item", item="tea"), "Done."] * 30))
    conversation = agent.conversation("a/b?c")
    for index in range(30):
        await conversation.send(f"Order {index}")
    await page.goto(await server_factory(agent))
    await page.get_by_role("link", name="Order 0").click()
    await wait_for_tick(page, 60)

    await select_tab(page, "Request")
    await expect(page.get_by_role("tabpanel")).not_to_contain_text("Order 0")
    await page.get_by_role("button", name="Show earlier messages").click()
    # The preview includes the last reply, as the page does. The extra card has the settings.
    preview = await conversation.preview()
    await expect(page.locator("article")).to_have_count(len(preview.parts) + 1)

    keystrokes = [("Home", 1), ("ArrowRight", 2), ("]", 3), ("Shift+ArrowRight", 13), ("[", 11)]
    for key, expected_tick in keystrokes:
        await page.keyboard.press(key)
        await wait_for_tick(page, expected_tick)

    await page.get_by_role("combobox", name="Run").select_option(label="Run 21: Order 20")
    await wait_for_tick(page, 41)

    track = await page.locator(".track").bounding_box()
    await page.mouse.move(track["x"] + 2, track["y"] + 20)
    await page.mouse.down()
    await page.mouse.move(track["x"] + track["width"] * 24.5 / 60, track["y"] + 20, steps=10)
    await page.mouse.up()
    await wait_for_tick(page, 25)

    await expect(page).to_have_url(re.compile("tick=25"))
    await page.reload()
    await wait_for_tick(page, 25)


async def test_page_updates_with_new_ticks_waits_and_feedback(page, server_factory):
    agent = Agent(Shop, model=ScriptedModel("Hello.", call("refund_order", order=7), "Refunded."))
    conversation = agent.conversation(owner="ana")
    await conversation.send("Hi")
    await page.goto(await server_factory(agent))
    await page.get_by_role("link", name="Hi").click()
    await wait_for_tick(page, 1)

    result = await conversation.send("Refund it")
    await wait_for_tick(page, 2)
    await select_tab(page, "Approvals")
    await expect(page.locator("nav .item")).to_contain_text(re.compile('refund_order.*{"order":7}'))
    await conversation.answer(result.pending[0].id, approve=True)
    await wait_for_tick(page, 3)
    await expect(page.locator("nav")).to_contain_text("Nothing is waiting.")
    await expect(page.locator(".span")).to_contain_text(
        ["scripted", "approval: refund_order", "refund_order"]
    )

    first_reply_id = next(event.id for event in await conversation.log() if event.type == "replied")
    report = {
        "message": first_reply_id,
        "rating": "negative",
        "reasons": ["wrong"],
        "comment": "Too curt",
        "by": "ana",
    }
    await conversation.record("feedback", report)
    await select_tab(page, "Feedback")
    await page.get_by_role("link", name="Too curt").click()
    await wait_for_tick(page, 1)


async def test_buttons_export_a_recording_and_fork_at_the_selected_tick(page, server_factory):
    agent = Agent(Shop, model=ScriptedModel(call("add_item", item="tea"), "Done.", "Bye."))
    conversation = agent.conversation("c", owner="ana")
    await conversation.send("Tea")
    await conversation.send("Bye")
    await page.goto(await server_factory(agent.store) + "&id=c&tick=1")
    await wait_for_tick(page, 1)
    await assert_replays(agent, await download_file(page, "Export recording"))

    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Fork from this tick").click()
    await expect(page.get_by_role("link", name="forked from")).to_be_visible()
    fork_info, *_ = await agent.conversations()
    fork = agent.conversation(fork_info.id)
    assert [message.text for message in await fork.messages()] == ["Tea", "", "Added tea."]
    assert (await fork.snapshot()).state == {"cart": ["tea"]}
    assert [info.id for info in await agent.conversations(owner="ana")] == ["c"]


async def test_page_shows_costs_altered_requests_and_sub_agent_links(page, server_factory):
    class SystemTextOverride(Middleware):
        async def request(self, call, proceed):
            request = copy.replace(call.request, system="Overridden.")
            return await proceed(copy.replace(call, request=request))

    async def delegate_task(context: ToolContext) -> str:
        """Ask a sub-agent."""
        child = Agent(name="researcher", model=ScriptedModel("Found it."))
        result = await context.spawn(child, "Look it up")
        return result.text

    usage = Usage(input_tokens=10_000, output_tokens=100, cache_read_tokens=9000)
    model = ScriptedModel(call("delegate_task"), Say("Done.", usage=usage))
    model.name = "openai:gpt-5"
    agent = Agent(model=model, tools=[delegate_task], middleware=[SystemTextOverride()])
    await agent.conversation("c").send("Go")

    await page.goto(await server_factory(agent) + "&id=c")
    await expect(page.locator("main")).to_contain_text("10,000 in90% cached100 out$0.003")
    await expect(page.locator("main")).to_contain_text("Middleware altered this request")
    await page.get_by_role("link", name="researcher").click()
    await expect(page.get_by_role("heading", name="Look it up")).to_be_visible()
    await expect(page.get_by_role("tabpanel")).to_contain_text("Found it.")
    await expect(page.get_by_role("link", name="parent conversation")).to_be_visible()


async def test_html_and_large_integers_are_literal_and_images_load_on_click(page, server_factory):
    markup = '<img src=x onerror="document.title=1"><b>bold</b>'
    model = ScriptedModel(
        call("add_item", item=markup, id=MAX_INT64), call("add_item", item=markup), markup
    )
    agent = Agent(Shop, model=model)
    conversation = agent.conversation("c", owner=markup)
    await conversation.send([markup, Image(create_png(width=3, height=2), media_type="image/png")])
    await conversation.record("feedback", {"rating": markup, "comment": markup})
    await conversation.record("feedback", [markup])

    await page.goto(await server_factory(agent) + "&id=c")
    await select_tab(page, "Request")
    await select_tab(page, "Feedback")
    await expect(page.locator("nav .item")).to_have_count(2)
    await expect(page.get_by_role("tabpanel")).to_contain_text(markup)
    await expect(page.get_by_role("tabpanel")).to_contain_text(str(MAX_INT64))
    assert await page.locator("img").count() == 1  # The logo.
    await page.get_by_role("button", name="Show", exact=True).click()
    await expect(page.locator("article img")).to_have_js_property("naturalWidth", 3)


async def test_gateway_under_a_prefix_requires_an_operator_token(page):
    agent = Agent(Shop, model=ScriptedModel("Hello."), store=MemoryStore())
    await agent.conversation("c", owner="ana").send("A private matter")
    gateway = Gateway({"shop": agent}, auth=AUTH, inspector=True)
    async with serve_app(Starlette(routes=[Mount("/ai", gateway)])) as url:
        async with aclosing(RemoteAgent(f"{url}/ai", token="ana")) as remote_agent:
            await remote_agent.conversation("c").feedback("negative", comment="Too curt")

        await page.goto(f"{url}/ai/inspector/#token=ana")
        await expect(page.get_by_role("heading")).to_have_text("The inspector is for operators")
        await expect(page.get_by_role("alert")).to_have_text("That token was refused.")

        await page.get_by_label("Token").fill("olga")
        await page.keyboard.press("Enter")
        await page.get_by_role("link", name="A private matter").click()
        await wait_for_tick(page, 1)
        await select_tab(page, "Feedback")
        await expect(page.locator("nav .badge.failed")).to_have_text("negative")


async def test_failure_of_a_paused_run_is_shown(page, server_factory):
    should_fail = False

    def create_deps(info):
        if should_fail:
            raise ConnectionError

    agent = Agent(Shop, model=ScriptedModel(call("refund_order", order=7)), deps=create_deps)
    conversation = agent.conversation("c")
    [wait] = (await conversation.send("Refund it")).pending
    should_fail = True
    with pytest.raises(ConnectionError):
        await conversation.answer(wait.id, approve=True)

    await page.goto(await server_factory(agent) + "&id=c")
    await expect(page.locator(".top")).to_contain_text("The last run failedConnectionError")


async def test_failed_tick_load_hides_the_stale_panels_and_is_retried(page, server_factory):
    agent = Agent(model=ScriptedModel("First answer.", "Second answer."))
    for prompt in ("One", "Two"):
        await agent.conversation("c").send(prompt)
    # Install the route first: one added to a loaded page can miss the page's next request.
    await page.route("**/api/tick?*&tick=1", lambda route: route.abort())
    await page.goto(await server_factory(agent) + "&id=c")
    await wait_for_tick(page, 2)

    await page.keyboard.press("ArrowLeft")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await expect(page.get_by_text("Second answer.")).to_be_hidden()

    await page.unroute("**/api/tick?*&tick=1")
    await wait_for_tick(page, 1)
    await expect(page.get_by_text("First answer.")).to_be_visible()
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_component_key_may_contain_the_path_separator(page, server_factory):
    @component
    def Root():
        return [Clock("UTC", key="Europe > West"), Timeline()]

    agent = Agent(Root, model=ScriptedModel("Hi."))
    await agent.conversation("c").send("Hi")
    await page.goto(await server_factory(agent) + "&id=c")
    await expect(page.locator(".tree li li b").first).to_have_text("Clock[Europe > West]")


async def test_partial_text_of_an_aborted_reply_is_shown(page, server_factory):
    async def stream_partial_reply(request):
        yield "Half an"
        await wait_forever()

    agent = Agent(model=stream_partial_reply)
    run = agent.conversation("c").send("Hi")
    async for event in run:
        if event.type == "text_delta":
            await run.abort()

    await page.goto(await server_factory(agent) + "&id=c")
    await expect(page.locator(".alert.failed")).to_have_text("No replyThe run was aborted.")
    await expect(page.get_by_role("tabpanel")).to_contain_text("Half an")


async def test_feedback_beyond_the_first_page_can_be_loaded(page, server_factory):
    agent = Agent()
    await agent.conversation("old").record("feedback", {"comment": "Too curt"})
    for _ in range(100):
        await agent.conversation().create()

    await page.goto(await server_factory(agent))
    await select_tab(page, "Feedback")
    await expect(page.locator("nav .note")).to_have_text("None in the latest conversations.")
    await page.get_by_role("button", name="Look in older").click()
    await expect(page.locator("nav .item")).to_contain_text("Too curt")


async def test_conversations_show_and_are_filtered_by_tenant(page, server_factory):
    agent = Agent(model=ScriptedModel("Hello.", "Hello."))
    for tenant in ("north", "south"):
        await agent.conversation(owner="ana", tenant=tenant).send("Hi")
    await page.goto(await server_factory(agent))
    await expect(page.locator("nav .item")).to_contain_text(["south · ana", "north · ana"])
    await page.get_by_placeholder("Tenant").fill("north")
    await page.keyboard.press("Enter")
    await expect(page.locator("nav .item")).to_have_count(1)
    await page.locator("nav .item").click()
    await expect(page.locator(".metadata").first).to_contain_text("tenant north")
