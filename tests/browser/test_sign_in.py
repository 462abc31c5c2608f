"""Changes of user. In most tests, the cookie becomes Bob's while Ana's page stays loaded."""

import pytest
from playwright.async_api import expect
from starlette.responses import HTMLResponse

from tests.browser.site import authenticate_by_cookie
from tests.gateway.serving import serve_app
from tests.waiting import wait_until
from viewfinder.gateway import Gateway
from viewfinder.kit import Tabs
from viewfinder.testing import call

pytestmark = pytest.mark.asyncio(loop_scope="module")

SCRIPT = """
chat.removeAttribute("token");
window.calls = [];
chat.page.context({ name: "account", data: "secret balance" });
chat.page.action({
  name: "pay",
  description: "Pay.",
  handler: (_, { signal }) => new Promise((resolve) => calls.push({ signal, resolve })),
});
"""


async def start_signed_in_chat(site, *steps, script=SCRIPT, **options):
    tab = await site.start_chat(*steps, script=script, auth=authenticate_by_cookie, **options)
    await site.set_user_cookie(tab, "ana")
    await tab.page.reload()
    # The draft key is set once the gateway has identified the user.
    await tab.page.wait_for_function("() => chat.client._draftKey")
    return tab


async def assert_session_reset(tab):
    await expect(tab.alert).to_contain_text("Someone else has signed in")
    await expect(tab.user_messages).to_have_count(0)
    await expect(tab.message_input).to_be_empty()


@pytest.mark.parametrize("has_conversation", [False, True])
async def test_a_message_is_not_sent_as_the_next_user(site, has_conversation):
    first_steps = ["Noted."] if has_conversation else []
    tab = await start_signed_in_chat(site, *first_steps, "Hello, Bob.", "Again.")
    if has_conversation:
        await tab.send_message("My secret is 42.")
        await tab.wait_for_text("Noted.")
    await tab.page.evaluate("chat.page.recordActivity('secret click')")
    await site.set_user_cookie(tab, "bob")
    await tab.send_message("Another secret")
    await assert_session_reset(tab)
    assert await site.agent.conversations(owner="bob") == []
    assert "secret" not in await tab.page.evaluate("JSON.stringify(sessionStorage)")

    await tab.send_message("Hi.")
    await expect(tab.replies).to_have_text(["Hello, Bob."])
    (bob_conversation,) = await site.agent.conversations(owner="bob")
    assert "secret" not in str(await site.agent.conversation(bob_conversation.id).log())
    assert not site.model.requests[-1].tools

    await tab.page.evaluate("chat.setAttribute('user', 'bob')")  # The app learns of the change.
    await tab.send_message("And now?")
    await tab.wait_for_text("Again.")
    assert [tool.name for tool in site.model.requests[-1].tools] == ["pay"]
    await expect(tab.alert).to_be_empty()


async def test_a_call_for_the_previous_user_is_not_run(site):
    async def switch_user_and_call(request):
        await tab.page.wait_for_function("() => chat.client.state.connection === 'connected'")
        await site.set_user_cookie(tab, "bob")
        return call("pay")

    tab = await start_signed_in_chat(site, switch_user_and_call)
    await tab.send_message("Pay.")
    await assert_session_reset(tab)
    assert await tab.page.evaluate("calls.length") == 0
    (wait,) = await site.agent.pending(owner="ana")
    assert wait.claimed_by is None


async def test_focus_detects_a_user_change_and_aborts_calls_and_dispatch(site):
    tabs = await site.stack.enter_async_context(Tabs())
    script = SCRIPT + "chat.configure({ dispatch: true });"
    tab = await start_signed_in_chat(site, call("pay"), script=script, tabs=tabs)
    await wait_until(lambda: tabs.manifest("ana"))
    await tab.send_message("Pay.")
    await tab.page.wait_for_function("() => calls.length")
    await tab.type_draft("A secret draft")
    await tab.get_button("History").click()
    await expect(tab.page.locator(".vf-entry")).to_have_count(1)
    await site.set_user_cookie(tab, "bob")
    request_urls = []
    tab.page.on("request", lambda request: request_urls.append(request.url))
    await tab.page.evaluate("dispatchEvent(new Event('focus'))")
    await assert_session_reset(tab)
    await expect(tab.page.get_by_text("No conversations yet.")).to_be_visible()
    assert await tab.page.evaluate("calls[0].resolve('secret'), calls[0].signal.aborted")

    async def is_disconnected():
        return not await tabs.connected("ana")

    await wait_until(is_disconnected)
    site.model.add("Hello, Bob.")
    await tab.send_message("Hi.")
    await tab.wait_for_text("Hello, Bob.")
    assert [url for url in request_urls if url.endswith(("/results", "/manifest"))] == []
    assert await tabs.connected("bob") == []


@pytest.mark.parametrize(
    ("initial_options", "later_options"),
    [
        ("{ token: 'key.1' }", "{ token: 'key.2' }"),
        ("{ token: () => window.key ?? 'key.1' }", "(window.key = 'key.2', {})"),
        ("{ credentials: 'include' }", "{}"),
    ],
    ids=["token", "token function", "cookie"],
)
async def test_new_credentials_from_another_origin_are_the_same_user(
    site, initial_options, later_options
):
    valid_credential = "key.1"

    async def authenticate_request(request):
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        return (bearer or request.cookies.get("user")) == valid_credential and "Zoë 100%41"

    async def serve_page(scope, receive, send):
        script = f'<script src="{gateway_url}/viewfinder.js"></script>'
        html = f"{script}<viewfinder-chat></viewfinder-chat>"
        if scope["type"] == "http":
            await HTMLResponse(html)(scope, receive, send)

    await site.start_chat("One.", "Two.")
    await site.serve_app(serve_page)
    gateway = Gateway({"test": site.agent}, auth=authenticate_request, origins=[str(site.url)])
    gateway_url = await site.stack.enter_async_context(serve_app(gateway))
    tab = await site.open_tab("/")
    for options, expected_replies in [
        (initial_options, ["One."]),
        (later_options, ["One.", "Two."]),
    ]:
        if "credentials" in initial_options:
            await site.set_user_cookie(tab, valid_credential)
        await tab.page.evaluate(f"document.querySelector('viewfinder-chat').configure({options})")
        await tab.page.evaluate("dispatchEvent(new Event('focus'))")
        await tab.send_message("Hi.")
        await expect(tab.replies).to_have_text(expected_replies)
        valid_credential = "key.2"
    await expect(tab.alert).to_be_empty()


async def test_send_immediately_after_a_token_change_uses_the_new_user(site):
    tab = await site.start_chat("Hello, Ana.", "Hello, Bob.")
    await tab.send_message("Hi.")
    await tab.wait_for_text("Hello, Ana.")
    reply = await tab.page.evaluate("chat.configure({ token: 'bob' }), chat.client.send('Hi.')")
    assert reply["text"] == "Hello, Bob."
    assert len(await site.agent.conversations(owner="bob")) == 1
