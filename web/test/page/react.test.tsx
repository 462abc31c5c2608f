import { act, render, screen } from "@testing-library/react";
import { StrictMode } from "react";
import { renderToString } from "react-dom/server";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { ClientContext } from "../../src/react/context.js";
import {
  ConfirmationDialog,
  createStore,
  useAction,
  useForm,
  useNavigation,
  usePageContext,
  usePageState,
  useStore,
} from "../../src/react.js";
import { createTestPage } from "./support.js";

/** Render `element` with a stub client, which has only a test page and its emitter. */
function renderWithPage(element) {
  const testPage = createTestPage();
  const client = Object.assign(testPage.emitter, { page: testPage.page });
  const view = render(element, {
    wrapper: ({ children }) => (
      <StrictMode>
        <ClientContext.Provider value={client}>{children}</ClientContext.Provider>
      </StrictMode>
    ),
  });
  return { ...testPage, ...view };
}

function Cart({ count, description = "Count." }) {
  const parameters = z.object({ times: z.number().default(1) });
  useAction({ name: "count", description, parameters, handler: ({ times }) => count * times });
  usePageState([{ name: "count", schema: {}, get: () => count, set() {} }], {
    data: { description: "", get: () => count },
  });
  useNavigation(() => count, [{ name: "home", path: "/", element: <p>{count}</p> }]);
  usePageContext({ name: "cart", data: count });
  return null;
}

test("hooks use the latest closures, and re-register only if a definition changes", async () => {
  const { page, getResult, getContext, rerender, unmount } = renderWithPage(<Cart count={1} />);
  const onChange = vi.fn();
  page.actions.onChange(onChange);
  rerender(<Cart count={2} />);
  expect(await getResult("count")).toBe(2);
  expect(await getResult("read_page_data")).toEqual({ data: 2 });
  expect(getContext()).toMatchObject({ cart: 2, "page-state": { count: 2 } });
  expect(onChange).not.toHaveBeenCalled();
  rerender(<Cart count={2} description="Newer." />);
  expect(page.actions.get("count").description).toBe("Newer.");
  unmount();
  expect(page.actions.size).toBe(0);
  expect(page.readContext()).toEqual([]);
});

function SignupForm({ onSubmit }) {
  const schema = { properties: { email: { type: "string" } }, required: ["email"] };
  const form = useForm({ name: "signup", schema, submit: onSubmit });
  return <p>{form.submitted ? `Sent ${form.values.email}` : `Needs ${form.missing}`}</p>;
}

test("useForm renders the current state, and submits with the latest function", async () => {
  const firstOnSubmit = vi.fn();
  const latestOnSubmit = vi.fn();
  const { getResult, rerender } = renderWithPage(<SignupForm onSubmit={firstOnSubmit} />);
  await screen.findByText("Needs email");
  rerender(<SignupForm onSubmit={latestOnSubmit} />);
  await act(() => getResult("update_signup", { email: "a@b.test" }));
  await screen.findByText("Sent a@b.test");
  expect(firstOnSubmit).not.toHaveBeenCalled();
  expect(latestOnSubmit).toHaveBeenCalledOnce();
});

test("ConfirmationDialog renders a call until it is answered", async () => {
  const { page } = renderWithPage(
    <ConfirmationDialog>
      {({ name, params, approve }) => (
        <button type="button" onClick={approve}>{`${name} ${params.id}`}</button>
      )}
    </ConfirmationDialog>,
  );
  page.action({ name: "delete", description: "", requiresApproval: true, handler: () => "Gone." });
  const outcome = page.call("delete", { id: 7 });
  const button = await screen.findByText("delete 7");
  act(() => button.click());
  expect((await outcome).result).toBe("Gone.");
  expect(screen.queryByRole("button")).toBeNull();
});

function StoreValue({ store }) {
  return <p>{useStore(store)}</p>;
}

test("useStore renders the initial value on a server, and the current one in a browser", () => {
  const store = createStore("first");
  const { container } = renderWithPage(<StoreValue store={store} />);
  act(() => store.set("second"));
  expect(container.textContent).toBe("second");
  expect(renderToString(<StoreValue store={store} />)).toBe("<p>first</p>");
});
