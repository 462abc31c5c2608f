import asyncio
import io

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.browser.site import authenticate_by_cookie
from tests.waiting import wait_until
from viewfinder import ModelError, Source, ToolContext, Wait, tool
from viewfinder.gateway import Limits, suggest
from viewfinder.kit import Form
from viewfinder.testing import call

pytestmark = pytest.mark.asyncio(loop_scope="module")


def create_refund_tool():
    """Return the list of refunded orders, and a tool that requires approval to add to it."""
    refunded_orders = []

    @tool(requires_approval=True)
    def refund(order: str) -> str:
        """Refund an order."""
        refunded_orders.append(order)
        return "Refunded."

    return refunded_orders, refund


async def test_a_streamed_reply_survives_reloads_and_disconnects_without_duplicates(site):
    tab = await site.start_chat()
    emit_chunk = site.model.add_streamed_reply()
    await tab.send_message("Count.")
    emit_chunk("One, ")
    await tab.wait_for_text("One,")
    await tab.page.reload()
    emit_chunk("two, ")
    await expect(tab.replies).to_have_text(["One, two,"])
    site.url.drop_connections()
    emit_chunk("three, ")
    await expect(tab.replies).to_have_text(["One, two, three,"])
    site.url.drop_connections()
    emit_chunk("four.")
    emit_chunk(None)
    await tab.wait_until_idle()
    await expect(tab.replies).to_have_text(["One, two, three, four."])
    await expect(tab.user_messages).to_have_text(["Count."])


async def test_an_approval_survives_a_reload_and_applies_once_across_tabs(site):
    refunded_orders, refund = create_refund_tool()
    tab = await site.start_chat(call("refund", order="A-1"), "It is refunded.", tools=[refund])
    await tab.send_message("Refund it.")
    await tab.wait_for_text("A-1")
    await tab.page.reload()
    other_tab = await site.open_tab("/as/ana", same_browser_as=tab)
    await expect(other_tab.get_button("Approve")).to_be_visible()
    assert refunded_orders == []
    await tab.get_button("Approve").dblclick()
    for current_tab in (tab, other_tab):
        await current_tab.wait_for_text("It is refunded.")
        await expect(current_tab.get_button("Approve")).to_be_hidden()
    assert refunded_orders == ["A-1"]


async def test_rejecting_by_keyboard_skips_the_tool_and_focuses_the_input(site):
    refunded_orders, refund = create_refund_tool()
    tab = await site.start_chat(call("refund", order="A-1"), "Very well.", tools=[refund])
    await tab.send_message("Refund it.")
    await tab.get_button("Reject").press("Enter")
    await expect(tab.message_input).to_be_focused()
    await tab.wait_for_text("Very well.")
    await tab.wait_for_text("Refund · Declined")
    assert refunded_orders == []


async def test_two_users_of_one_browser_are_isolated(site):
    tab = await site.start_chat("Noted.", "Hello, Bob.")
    await tab.send_message("My secret is 42.")
    await tab.wait_for_text("Noted.")
    bob_tab = await site.open_tab("/as/bob", same_browser_as=tab)
    await expect(bob_tab.page.get_by_text("How can I help?")).to_be_visible()
    await bob_tab.send_message("Hi.")
    await expect(bob_tab.replies).to_have_text(["Hello, Bob."])
    await bob_tab.get_button("History").click()
    await expect(bob_tab.page.locator(".vf-entry")).to_contain_text(["Hi."])
    await expect(bob_tab.page.locator(".vf-entry")).to_have_count(1)
    assert "42" not in str(site.model.requests[-1].messages)
    await tab.page.reload()
    await expect(tab.replies).to_have_text(["Noted."])
    await tab.page.evaluate("chat.setAttribute('token', 'bob')")
    await expect(tab.user_messages).to_have_count(0)


@pytest.mark.parametrize("credential_type", ["token", "cookie"])
async def test_a_draft_is_shown_only_to_the_user_who_typed_it(site, credential_type):
    async def load_page_as_user(user):
        await site.set_user_cookie(tab, user)
        await tab.page.goto(f"{site.url}/as/{user if credential_type == 'token' else 'anyone'}")

    options = {"auth": authenticate_by_cookie} if credential_type == "cookie" else {}
    tab = await site.start_chat(**options)
    await load_page_as_user("ana")
    await tab.type_draft("My secret")
    await load_page_as_user("bob")
    await tab.type_draft("Mine")
    await expect(tab.message_input).to_have_value("Mine")
    await load_page_as_user("ana")
    await expect(tab.message_input).to_have_value("My secret")


async def test_a_new_token_clears_the_input_only_if_the_user_changed(site):
    async def authenticate_request(request):
        return request.headers["authorization"].removeprefix("Bearer ").removesuffix("-renewed")

    tab = await site.start_chat("Noted.", "Hello.", auth=authenticate_request)
    await tab.type_draft("First")
    await tab.page.evaluate("chat.setAttribute('token', 'ana-renewed')")
    await tab.message_input.press("Enter")
    await tab.wait_for_text("Noted.")
    await tab.type_draft("My secret")
    await tab.page.evaluate("chat.page.recordActivity('secret')")
    await tab.page.evaluate("chat.setAttribute('token', 'bob')")
    await expect(tab.message_input).to_be_empty()
    await expect(tab.user_messages).to_have_count(0)
    await tab.send_message("Hi.")
    await tab.wait_for_text("Hello.")
    assert "secret" not in str(site.model.requests[-1].messages)


async def test_stop_aborts_the_run_and_keeps_the_partial_reply(site):
    tab = await site.start_chat()
    emit_chunk = site.model.add_streamed_reply()
    await tab.send_message("Tell a story.")
    emit_chunk("Once upon")
    await tab.wait_for_text("Once upon")
    await expect(tab.get_button("Send")).to_be_hidden()
    await tab.get_button("Stop").click()
    await tab.wait_for_text("Stopped")
    emit_chunk(" a time")
    site.model.add("Another.")
    await tab.page.reload()
    await tab.send_message("Again.")
    await expect(tab.replies).to_have_text(["Once upon", "Another."])


async def test_a_message_during_a_reply_steers_the_run(site):
    tab = await site.start_chat()
    emit_chunk = site.model.add_streamed_reply()
    site.model.add("En français.")
    await tab.send_message("Explain.")
    emit_chunk("In English")
    await tab.wait_for_text("In English")
    await tab.send_message("In French, please.")
    await tab.wait_for_text("Queued")
    emit_chunk(None)
    await expect(tab.replies).to_have_text(["In English", "En français."])
    await expect(tab.user_messages).to_have_text(["Explain.", "In French, please."])
    assert site.model.requests[-1].messages[-1].text == "In French, please."


async def test_a_draft_survives_a_reload_and_a_network_error(site):
    tab = await site.start_chat("First.", "Second.")
    await tab.type_draft("Half a thought")
    await tab.page.reload()
    await expect(tab.message_input).to_have_value("Half a thought")
    await tab.message_input.press("Enter")
    await tab.wait_for_text("First.")
    await tab.page.context.set_offline(True)
    site.url.drop_connections()
    await expect(tab.alert).to_contain_text("Reconnecting")
    await tab.send_message("Are you there?")
    await expect(tab.alert).to_contain_text("Could not reach the server")
    await expect(tab.message_input).to_have_value("Are you there?")
    await tab.page.context.set_offline(False)
    await tab.message_input.press("Enter")
    await tab.wait_for_text("Second.")
    await tab.page.reload()
    await expect(tab.user_messages).to_have_text(["Half a thought", "Are you there?"])
    await expect(tab.message_input).to_be_empty()


async def test_a_message_whose_response_is_lost_is_logged_once(site):
    tab = await site.start_chat("Once.")

    async def drop_response(route):
        await route.fetch()
        await route.abort()

    await tab.page.route("**/messages", drop_response, times=1)
    async with tab.page.expect_response("**/messages"):
        await tab.send_message("Hello.")
    await tab.wait_for_text("Once.")
    await tab.page.reload()
    await expect(tab.user_messages).to_have_text(["Hello."])
    assert len(site.model.requests) == 1


async def test_an_expired_token_ends_the_session_and_a_token_function_is_retried(site):
    valid_token = "ana"

    async def authenticate_request(request):
        token = request.headers["authorization"].removeprefix("Bearer ")
        return "ana" if token == valid_token else None

    tab = await site.start_chat("One.", "Two.", auth=authenticate_request)
    await tab.send_message("First")
    await tab.wait_for_text("One.")
    valid_token = "fresh"
    await tab.send_message("Second")
    await expect(tab.alert).to_contain_text("Your session has expired")
    await expect(tab.message_input).to_be_empty()
    await expect(tab.replies).to_have_count(0)
    await tab.page.evaluate(
        "tokens = ['stale', 'fresh']; chat.configure({token: () => tokens.shift()})"
    )
    await tab.send_message("Second")
    await tab.wait_for_text("Two.")
    await expect(tab.alert).to_be_empty()


async def test_a_failed_run_can_be_retried(site):
    tab = await site.start_chat(ModelError("secret detail"), "Recovered.")
    await tab.send_message("Hello.")
    await expect(tab.get_button("Retry")).to_be_visible()
    await expect(tab.alert).not_to_contain_text("secret")
    await tab.get_button("Retry").click()
    await tab.wait_for_text("Recovered.")
    await expect(tab.alert).to_be_empty()


async def test_enter_that_ends_a_composition_does_not_send(site):
    tab = await site.start_chat("はい")
    await tab.message_input.fill("日本")
    await tab.message_input.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    await tab.message_input.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    await tab.message_input.press("Shift+Enter")
    await tab.message_input.press_sequentially("go")
    await tab.message_input.press("Enter")
    await tab.wait_for_text("はい")
    assert site.model.requests[0].messages[-1].text == "日本\ngo"


async def test_untrusted_markdown_runs_no_script_and_loads_no_resource(site):
    tab = await site.start_chat()
    leak_url = f"{site.url}/leak"
    site.model.add(
        f'<img src="{leak_url}" onerror="window.ran = 1"><script>window.ran = 1</script>\n\n'
        f"![chart]({leak_url}?secret) [a](javascript:window.ran=1) "
        "[b](<jAva\tscript:window.ran=1>) "
        f"[c](data:text/html,x) [d](&#106;avascript:1) <iframe src={leak_url}></iframe>\n\n"
        + "> " * 5000
        + "[*_`" * 5000
        + "\n\nThe end."
    )
    request_urls = []
    tab.page.on("request", lambda request: request_urls.append(request.url))
    await tab.send_message("<b>Hi</b>")
    await tab.wait_for_text("The end.")
    await tab.wait_for_text("<script>window.ran = 1</script>")
    await expect(tab.user_messages).to_have_text(["<b>Hi</b>"])
    await expect(tab.log.locator("img, script, iframe, b")).to_have_count(0)
    schemes = await tab.log.locator("a").evaluate_all("links => links.map(link => link.protocol)")
    assert set(schemes) == {"http:"}
    assert await tab.page.evaluate("window.ran") is None
    assert not [url for url in request_urls if "leak" in url]


async def test_streaming_into_500_messages_renders_only_the_last(site):
    tab = await site.start_chat("Ready.")
    await tab.send_message("Start.")
    await tab.wait_for_text("Ready.")
    await tab.wait_until_idle()
    chat = site.agent.conversation(await tab.page.evaluate("chat.client.state.id"))
    roles = ["user", "assistant"] * 249
    messages = [{"role": role, "content": f"**{index}**"} for index, role in enumerate(roles)]
    await chat.import_messages(messages)
    emit_chunk = site.model.add_streamed_reply()
    await tab.send_message("Go on.")
    emit_chunk("Here")
    await tab.wait_for_text("Here")
    # Rendering a message reads its attachments.
    message_count = await tab.page.evaluate(
        """() => {
          window.renderCount = 0;
          function getAttachments() {
            window.renderCount++;
            return [];
          }
          const {messages} = chat.client.state;
          for (const message of messages) {
            Object.defineProperty(message, "attachments", {get: getAttachments});
          }
          return messages.length;
        }"""
    )
    for index in range(20):
        emit_chunk(f" word{index}")
        await expect(tab.replies.last).to_contain_text(f"word{index}")
    assert message_count == 501
    assert await tab.page.evaluate("renderCount") == 0
    await expect(tab.replies.last).to_be_in_viewport()

    await tab.page.locator(".vf-scroll").evaluate("element => element.scrollTo(0, 0)")
    await expect(tab.get_button("Jump to the latest")).to_be_visible()
    emit_chunk("\n\nMore.")
    await expect(tab.replies.last).to_contain_text("More.")
    await expect(tab.user_messages.first).to_be_in_viewport()
    await tab.page.evaluate("chat.configure({showAgentName: true})")
    await tab.page.wait_for_function("() => renderCount >= 501")


async def test_only_images_are_inline_and_a_rejected_upload_stays_in_the_input(site):
    tab = await site.start_chat("Got them.", limits=Limits(upload_bytes=1000))
    png = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(png, "PNG")
    files = [
        {"name": "dot.png", "mimeType": "image/png", "buffer": png.getvalue()},
        {"name": "page.html", "mimeType": "text/html", "buffer": b"<script>1</script>"},
        {"name": "big.txt", "mimeType": "text/plain", "buffer": b"x" * 2000},
    ]
    await tab.page.locator("input[type=file]").set_input_files(files)
    await tab.send_message("Look.")
    await expect(tab.alert).to_contain_text("1,000")
    await tab.get_button("Remove big.txt").click()
    await tab.message_input.press("Enter")
    await tab.wait_for_text("Got them.")
    await expect(tab.log.get_by_role("img", name="dot.png")).to_have_js_property("naturalWidth", 8)
    async with tab.page.expect_download() as download:
        await tab.get_button("page.html").click()
    assert (await download.value).suggested_filename == "page.html"


async def test_progress_sources_suggestions_and_feedback_are_rendered(site):
    search_finished = asyncio.Event()

    async def search_docs(context: ToolContext) -> str:
        """Search."""
        context.progress("Reading **two** pages")
        await search_finished.wait()
        context.cite(Source("Guide", f"{site.url}/guide"), Source("Trap", "javascript:1"))
        await suggest(site.agent.conversation(context.conversation.id), "Tell me more")
        return "Found."

    tab = await site.start_chat("Hi.", call("search_docs"), "See the guide.", tools=[search_docs])
    await tab.send_message("Hi.")
    await expect(tab.replies).to_have_text(["Hi."])
    await tab.wait_until_idle()
    await tab.send_message("How?")
    await expect(tab.status.locator("strong")).to_have_text("two")
    search_finished.set()
    await expect(tab.page.get_by_role("list", name="Sources")).to_have_text("GuideTrap")
    await expect(tab.log.get_by_role("link")).to_have_text(["Guide"])

    await tab.get_button("Not helpful").last.click()
    await tab.page.get_by_label("Incomplete").check()
    await tab.page.get_by_label("Tell us more").fill("Too short.")
    await tab.get_button("Submit").click()
    await tab.wait_for_text("Thank you.")
    chat = site.agent.conversation(await tab.page.evaluate("chat.client.state.id"))
    rating, details = [record.data for record in await chat.records("feedback")]
    assert rating["rating"] == "negative"
    assert list(details["reasons"]) == ["incomplete"]
    assert details["comment"] == "Too short."

    await tab.page.reload()
    await expect(tab.get_button("Not helpful").last).to_have_attribute("aria-pressed", "true")
    site.model.add("More.")
    await tab.get_button("Tell me more").click()
    await expect(tab.user_messages.last).to_have_text("Tell me more")


async def test_question_and_conditional_form_waits_return_their_values(site):
    condition = {"property": "kind", "value": "company"}
    fields = {
        "kind": {"type": "string", "enum": ["person", "company"]},
        "staff": {"type": "integer", "requiredWhen": condition},
    }
    form = Form("account", "Your account", {"properties": fields, "required": ["kind"]})

    def ask_size() -> Wait:
        """Ask for the size."""
        return Wait("question", {"text": "Which size?"})

    def create_account(context: ToolContext):
        """Create an account."""
        return form.ask(context)

    tab = await site.start_chat(
        call("ask_size"), call("create_account"), "Done.", tools=[ask_size, create_account]
    )
    await tab.send_message("Go.")
    await tab.page.get_by_role("form", name="Which size?").get_by_label("Answer").fill("Large")
    await tab.get_button("Submit").click()
    await expect(tab.page.get_by_label("Kind")).to_be_visible()
    await expect(tab.page.get_by_label("Staff")).to_be_hidden()
    await tab.page.get_by_label("Kind").select_option("company")
    await tab.get_button("Submit").click()
    await tab.page.get_by_label("Staff").fill("12")
    await tab.assert_accessible()
    await tab.get_button("Submit").click()
    await tab.wait_for_text("Done.")
    assert site.model.get_tool_results() == ["Large", '{"kind":"company","staff":12}']


async def test_history_opens_renames_and_deletes_conversations(site):
    tab = await site.start_chat("About cats.", "About dogs.")
    await tab.send_message("Cats?")
    await tab.wait_for_text("About cats.")
    await tab.get_button("New chat").click()
    await tab.send_message("Dogs?")
    await expect(tab.replies).to_have_text(["About dogs."])
    await tab.get_button("History").click()
    await tab.get_button("Rename: Cats?").click()
    await tab.page.get_by_role("textbox", name="Rename").fill("Felines")
    await tab.page.keyboard.press("Enter")
    await tab.get_button("Delete: Dogs?").click()
    await tab.assert_accessible()
    await tab.get_button("Delete").click()
    await expect(tab.page.locator(".vf-entry, .vf-history form")).to_have_count(1)
    await tab.page.get_by_text("Felines").click()
    await expect(tab.replies).to_have_text(["About cats."])
    await expect(tab.alert).to_be_empty()


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_the_widget_is_accessible_and_fits_a_narrow_viewport(site, scheme):
    _, refund = create_refund_tool()
    markdown = (
        "# Title\n\n| Wide | Table |\n|---|--:|\n| " + "long" * 40 + " | 1 |\n\n- [x] done\n\n"
        "```py\n" + "code " * 40 + "\n```\n\n> A [link](/here) and `code` " + "word" * 40
    )
    tab = await site.start_chat(markdown, call("refund", order="A" * 200), tools=[refund])
    await tab.page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
    await tab.page.set_viewport_size({"width": 320, "height": 640})
    await tab.assert_accessible()
    await tab.send_message("Show me.")
    await tab.get_button("Not helpful").click()
    await expect(tab.get_button("Submit")).to_be_visible()
    await tab.assert_accessible()
    await tab.send_message("Refund it.")
    await expect(tab.get_button("Approve")).to_be_in_viewport()
    await tab.assert_accessible()
    has_no_overflow = "element => element.scrollWidth <= element.clientWidth"
    for selector in ("html", ".vf-scroll"):
        assert await tab.page.locator(selector).evaluate(has_no_overflow)


async def test_the_gateway_chat_page_sends_and_approves(site):
    refunded_orders, refund = create_refund_tool()
    await site.start_chat(call("refund", order="A-1"), "Done.", tools=[refund], chat_page=True)
    tab = await site.open_tab("/assistant/?token=bob")
    await tab.send_message("Refund it.")
    await tab.get_button("Approve").click()
    await wait_until(lambda: refunded_orders)
    await tab.wait_for_text("Done.")
