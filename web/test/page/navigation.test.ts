import { expect, test, vi } from "vitest";
import { createTestPage } from "./support.js";

const routes = [
  { name: "invoice", path: "/invoices/:id", description: "One invoice" },
  { name: "new", path: "/invoices/new" },
];

test("navigate encodes path parameters, and rejects invalid ones", async () => {
  const { page, getResult } = createTestPage();
  const navigate = vi.fn();
  page.navigation(navigate, routes);
  expect(page.actions.get("navigate").description).toContain("invoice (needs id): One invoice");
  for (const id of [undefined, "", "..", {}]) {
    const { message } = await page.call("navigate", { page: "invoice", id });
    expect(message).toMatch(/again with page "invoice" and id/);
  }
  expect((await page.call("navigate", { page: "admin" })).message).toMatch(/invoice, new/);
  expect(navigate).not.toHaveBeenCalled();
  const result = await getResult("navigate", { page: "invoice", id: "a/b?c" });
  expect(result).toEqual({ success: true, navigatedTo: "/invoices/a%2Fb%3Fc" });
});

test("a route with the parameter :page throws", () => {
  const { page } = createTestPage();
  expect(() => page.navigation(() => {}, [{ name: "p", path: "/:page" }])).toThrow(/reserved/);
});

test.each([
  ["/invoices/new", "new"],
  ["/invoices/7/?tab=2", "invoice"],
  ["/#/invoices/7?tab=2", "invoice"],
  ["/invoices", undefined],
])("the URL %s matches the route %s", (url, routeName) => {
  const { page, getContext } = createTestPage();
  page.navigation(() => {}, routes);
  history.pushState(null, "", url);
  expect(getContext()["current-page"].page).toBe(routeName);
});
