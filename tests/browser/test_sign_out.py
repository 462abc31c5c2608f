"""Every route of signing out clears the widget. A refreshed token or a lost connection does not."""

import pytest
from playwright.async_api import expect

from tests.waiting import wait_until
from viewfinder.gateway import User

pytestmark = pytest.mark.asyncio(loop_scope="module")

PAGE_SCRIPT = "chat.page.context({ name: 'account', data: 'secret balance' });"
TOKEN_FUNCTION = "chat.configure({ token: () => localStorage.getItem('app-token') ?? undefined });"
FOCUS = "dispatchEvent(new Event('focus'))"
SHOW_TAB = "document.dispatchEvent(new Event('visibilitychange'))"


class Accounts:
    """Accepts a bearer token or a cookie of the form `id.tenant`, unless it is `revoked`."""

    def __init__(self):
        self.revoked = set()

    def __call__(self, request):
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        credential = bearer or request.cookies.get("user")
        if not credential or credential in self.revoked:
            return None
        user_id, tenant, *_ = credential.split(".")
        return User(user_id, tenant=tenant)


@pytest.fixture
def accounts():
    return Accounts()


async def start_private_chat(site, accounts, script=""):
    """Return a tab with a reply and a draft. It uses a cookie, unless `script` sets a token."""
    tab = await site.start_chat(
        "A secret reply.", script=PAGE_SCRIPT + script, auth=accounts, path="/"
    )
    if "token" in script:
        await tab.page.evaluate("localStorage.setItem('app-token', 'ana.north')")
    else:
        await site.set_user_cookie(tab, "ana.north")
    await tab.page.reload()
    await tab.send_message("A secret question")
    await tab.wait_for_text("A secret reply.")
    await tab.wait_until_idle()
    await tab.type_draft("A secret draft")
    return tab


async def assert_cleared(site, tab):
    await expect(tab.page.get_by_text("secret")).to_have_count(0)
    await expect(tab.message_input).to_be_empty()
    assert await tab.page.evaluate("chat.client.state.connection") == "closed"
    stored = await tab.page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    (conversation,) = await site.agent.conversations()
    assert "secret" not in stored
    assert conversation.id not in stored


async def assert_kept(tab):
    await expect(tab.replies).to_have_text(["A secret reply."])
    await expect(tab.message_input).to_have_value("A secret draft")


@pytest.mark.parametrize("trigger", [FOCUS, SHOW_TAB, "chat.client.stop()"])
async def test_a_removed_cookie_clears_the_chat_and_closes_the_stream(site, accounts, trigger):
    tab = await start_private_chat(site, accounts)
    await tab.get_button("History").click()
    await expect(tab.page.locator(".vf-entry")).to_have_count(1)
    aborted_urls = []
    tab.page.on("requestfailed", lambda request: aborted_urls.append(request.url))
    await tab.page.context.clear_cookies()
    await tab.page.evaluate(trigger)
    await assert_cleared(site, tab)
    await expect(tab.alert).to_contain_text("Sign in again")
    await wait_until(lambda: any("/events" in url for url in aborted_urls))


async def test_a_401_on_the_stream_clears_the_chat(site, accounts):
    tab = await start_private_chat(site, accounts)
    accounts.revoked.add("ana.north")
    site.url.drop_connections()
    await assert_cleared(site, tab)


async def test_a_page_load_without_the_cookie_clears_storage(site, accounts):
    tab = await start_private_chat(site, accounts)
    await tab.page.context.clear_cookies()
    await tab.page.reload()
    await tab.page.wait_for_function("() => !JSON.stringify(sessionStorage).includes('secret')")
    await assert_cleared(site, tab)


@pytest.mark.parametrize(
    ("script", "sign_out"),
    [
        ("chat.setAttribute('token', 'ana.north')", "chat.removeAttribute('token')"),
        ("chat.setAttribute('user', 'ana')", "chat.removeAttribute('user')"),
        (TOKEN_FUNCTION, f"localStorage.removeItem('app-token'), {FOCUS}"),
        ("", "chat.client.signOut()"),
    ],
    ids=["token", "user", "token function", "signOut"],
)
async def test_the_app_signs_out_all_tabs_while_offline(site, accounts, script, sign_out):
    tab = await start_private_chat(site, accounts, script)
    other_tab = await site.open_tab("/", same_browser_as=tab)
    await other_tab.wait_for_text("A secret reply.")
    await tab.page.context.set_offline(True)
    await tab.page.evaluate(sign_out)
    await expect(other_tab.replies).to_have_count(0)
    await assert_cleared(site, tab)
    await assert_cleared(site, other_tab)


async def test_a_401_in_one_tab_clears_the_others(site, accounts):
    tab = await start_private_chat(site, accounts)
    other_tab = await site.open_tab("/", same_browser_as=tab)
    await other_tab.wait_for_text("A secret reply.")
    await tab.page.context.clear_cookies()
    await other_tab.page.evaluate(FOCUS)
    await assert_cleared(site, tab)


@pytest.mark.parametrize("trigger", [FOCUS, "chat.client.send('Another secret')"])
async def test_the_same_id_in_another_tenant_is_another_user(site, accounts, trigger):
    tab = await start_private_chat(site, accounts)
    await site.set_user_cookie(tab, "ana.south")
    await tab.page.evaluate(trigger)
    await assert_cleared(site, tab)


@pytest.mark.parametrize(("next_user", "is_same_user"), [("ana.north", True), ("ana.south", False)])
async def test_the_page_context_returns_only_for_the_same_user(
    site, accounts, next_user, is_same_user
):
    tab = await start_private_chat(site, accounts)
    await tab.page.context.clear_cookies()
    await tab.page.evaluate(FOCUS)
    await assert_cleared(site, tab)
    await site.set_user_cookie(tab, next_user)
    site.model.add("Hello.")
    await tab.send_message("Hi.")
    await expect(tab.replies).to_have_text(["Hello."])
    assert ("secret balance" in site.model.requests[-1].text) is is_same_user


async def test_a_refreshed_token_keeps_the_chat(site, accounts):
    tab = await start_private_chat(site, accounts, TOKEN_FUNCTION)
    accounts.revoked.add("ana.north")
    await tab.page.evaluate("localStorage.setItem('app-token', 'ana.north.2')")
    await tab.page.evaluate("chat.client.list()")
    await assert_kept(tab)


async def test_a_network_failure_keeps_the_chat(site, accounts):
    tab = await start_private_chat(site, accounts, TOKEN_FUNCTION)
    await tab.page.context.set_offline(True)
    site.url.drop_connections()
    await tab.page.evaluate(FOCUS)
    await expect(tab.alert).to_contain_text("Reconnecting")
    await tab.page.evaluate("chat.configure({ token: () => Promise.reject(new TypeError()) })")
    assert await tab.page.evaluate("chat.client.list().catch(({ code }) => code)") == "network"
    await assert_kept(tab)


async def test_a_token_that_is_passed_after_the_page_loads_restores_the_chat(site, accounts):
    tab = await start_private_chat(site, accounts, TOKEN_FUNCTION)
    await tab.page.evaluate("localStorage.removeItem('app-token')")
    await tab.page.reload()
    await expect(tab.alert).to_contain_text("Sign in again")
    await tab.page.evaluate("chat.setAttribute('token', 'ana.north')")
    await assert_kept(tab)
