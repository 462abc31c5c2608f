import { fireEvent, render, screen } from "@testing-library/react";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { getLocalStorage } from "../src/page/helpers.js";
import { anonymousId, createStore, FloatingChat } from "../src/react.js";
import { createMockClient } from "../src/testing.js";

function throwSecurityError() {
  throw new DOMException("Access is denied.", "SecurityError");
}

const failingStorage = {
  getItem: throwSecurityError,
  setItem: throwSecurityError,
  removeItem: throwSecurityError,
};

describe.each([
  ["is undefined", () => undefined],
  ["throws on access", throwSecurityError],
  ["throws from every method", () => failingStorage],
])("when web storage %s", (_, getStorage) => {
  beforeEach(() => {
    vi.spyOn(window, "localStorage", "get").mockImplementation(getStorage);
    vi.spyOn(window, "sessionStorage", "get").mockImplementation(getStorage);
  });

  test("the widget opens and sends a message", async () => {
    render(<FloatingChat client={createMockClient({ remember: true })} />);
    fireEvent.click(screen.getByLabelText("Open chat"));
    fireEvent.change(screen.getByLabelText("Message"), { target: { value: "Hi" } });
    fireEvent.click(screen.getByLabelText("Send"));
    await screen.findByText("This is a mock reply.");
  });

  test("a persistent store keeps its value in memory", () => {
    const store = createStore(1, { key: "count" });
    store.set(2);
    expect(store.get()).toBe(2);
  });

  test("a storage helper returns an error outcome", async () => {
    const { page } = createMockClient();
    page.action(getLocalStorage({ keys: ["theme"] }));
    expect((await page.call("get_local_storage", { key: "theme" })).status).toBe("error");
  });

  test("anonymousId is stable until the page unloads", () => {
    expect(anonymousId()).toBe(anonymousId());
  });
});
