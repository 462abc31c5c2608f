"""The invoices demo, which exercises the React entry."""

import json

import pytest
from playwright.async_api import expect

from examples.invoices.app import create_app
from viewfinder.testing import call

pytestmark = pytest.mark.asyncio(loop_scope="module")

OVERDUE_CUSTOMERS = ["Birch Dental", "Elm Logistics", "Hazel Studio"]


def get_customer_cells(tab):
    return tab.page.locator("main td:nth-child(2)")


async def test_one_run_navigates_filters_and_reads_the_rows(site, tmp_path):
    def list_customers(request):
        rows = json.loads(site.model.get_tool_results()[-1])["data"]
        return ", ".join(row["customer"] for row in rows)

    site.model.add(
        call("navigate", page="invoices"), call("set_page_state", status="overdue"), list_customers
    )
    await site.serve_app(create_app(site.model, tmp_path))
    tab = await site.open_tab("/")
    await tab.send_message("open the invoices and show only the overdue ones")
    await expect(tab.replies).to_have_text([", ".join(OVERDUE_CUSTOMERS)])
    await expect(get_customer_cells(tab)).to_have_text(OVERDUE_CUSTOMERS)
    await expect(tab.page).to_have_url(f"{site.url}/invoices?status=overdue")
    offered_tool_names = [{tool.name for tool in request.tools} for request in site.model.requests]
    assert ["set_page_state" in names for names in offered_tool_names] == [False, True, True]
    await tab.assert_accessible()
    await tab.page.emulate_media(color_scheme="dark")
    await tab.assert_accessible()


async def test_the_widget_styles_do_not_affect_the_page(site, tmp_path):
    await site.serve_app(create_app(site.model, tmp_path))
    tab = await site.open_tab("/")
    await expect(tab.message_input).to_be_visible()
    do_styles_leak = """() => {
      const probe = document.body.appendChild(document.createElement("div"));
      probe.innerHTML = "<li><a>a</a><code>b</code></li><blockquote><p></p><hr></blockquote>";
      const styles = [...probe.querySelectorAll("*")].map((element) => getComputedStyle(element));
      const readStyles = () => styles.map(({margin, padding, font}) => [margin, padding, font]);
      const withWidgetStyles = readStyles().join();
      document.adoptedStyleSheets = [];
      return withWidgetStyles !== readStyles().join();
    }"""
    assert await tab.page.evaluate(do_styles_leak) is False


async def test_a_delete_waits_for_approval_across_a_reload(site, tmp_path):
    site.model.add(call("delete_invoice", id=104), "It is gone.")
    await site.serve_app(create_app(site.model, tmp_path))
    tab = await site.open_tab("/invoices?status=overdue")
    await tab.send_message("Delete invoice 104")
    await tab.wait_for_text("Elm Logistics, $2,900.00")
    await tab.page.reload()
    await expect(get_customer_cells(tab)).to_have_text(OVERDUE_CUSTOMERS)
    await tab.get_button("Approve").click()
    await expect(get_customer_cells(tab)).to_have_text(["Birch Dental", "Hazel Studio"])


async def test_the_user_and_the_agent_fill_in_one_form(site, tmp_path):
    site.model.add(call("update_invoice", amount="75.5"), "Created it.")
    await site.serve_app(create_app(site.model, tmp_path))
    tab = await site.open_tab("/new")
    await tab.page.get_by_label("Customer").press_sequentially("Oak Cafe")
    await tab.send_message("It is for $75.50")
    await tab.wait_for_text("Created it.")
    await tab.page.get_by_role("link", name="See the invoices").click()
    await expect(tab.page.get_by_role("row", name="Oak Cafe")).to_contain_text("$75.50")


@pytest.mark.downloads
async def test_the_local_model_completes_the_first_suggestion(site, tmp_path):
    await site.serve_app(create_app("local", tmp_path))
    tab = await site.open_tab("/")
    await tab.get_button("Open the invoices and show only the overdue ones").click()
    await expect(get_customer_cells(tab)).to_have_text(OVERDUE_CUSTOMERS, timeout=240_000)
