import { expect, test, vi } from "vitest";
import * as helpers from "../../src/page/helpers.js";
import { createTestPage } from "./support.js";

function callHelper(action, params) {
  const { page } = createTestPage();
  page.action(action);
  return page.call(action.name, params);
}

test.each([helpers.openUrl, helpers.getLocalStorage, helpers.setLocalStorage, helpers.submitForm])(
  "%o throws without an allow-list",
  (createAction) => expect(createAction).toThrow(/List what the agent may use/),
);

test("openUrl opens only the listed origins, with no opener", async () => {
  const openWindow = vi.spyOn(window, "open").mockImplementation(() => null);
  const action = helpers.openUrl({ origins: ["https://docs.test/"] });
  const disallowedUrls = [
    "https://docs.test.other.test",
    "https://docs.test@other.test",
    "//other.test",
  ];
  for (const url of [...disallowedUrls, "javascript:1", "blob:https://docs.test/1"]) {
    expect((await callHelper(action, { url })).status).toBe("error");
  }
  await callHelper(action, { url: "https://DOCS.test/a" });
  expect(openWindow.mock.calls).toEqual([["https://docs.test/a", "_blank", "noopener,noreferrer"]]);
});

test("storage is limited to the listed keys", async () => {
  localStorage.setItem("token", "s3cret");
  const keys = ["theme"];
  const getAction = helpers.getLocalStorage({ keys });
  const setAction = helpers.setLocalStorage({ keys });
  expect((await callHelper(getAction, { key: "token" })).status).toBe("error");
  expect((await callHelper(setAction, { key: "token", value: "" })).status).toBe("error");
  await callHelper(setAction, { key: "theme", value: "dark" });
  const { result } = await callHelper(getAction, { key: "theme" });
  expect(result).toEqual({ key: "theme", value: "dark", found: true });
});

test("showToast reports whether it has a function to call", async () => {
  const toast = { message: "Hi" };
  expect((await callHelper(helpers.showToast(), toast)).result).toEqual({ shown: false });
  expect((await callHelper(helpers.showToast(vi.fn()), toast)).result).toEqual({ shown: true });
});

test("withHandler replaces an action's handler", async () => {
  const action = helpers.withHandler(helpers.showToast(), () => "Mine.");
  expect((await callHelper(action, { message: "Hi" })).result).toBe("Mine.");
});

test("setTheme sets the root's attribute and class", async () => {
  await callHelper(helpers.setTheme(), { theme: "dark" });
  const { dataset, className } = document.documentElement;
  expect(dataset.theme).toBe("dark");
  expect(className).toBe("dark");
});

test("trackEvent calls its function", async () => {
  const onEvent = vi.fn();
  await callHelper(helpers.trackEvent(onEvent), { event: "seen", properties: { n: 1 } });
  expect(onEvent).toHaveBeenCalledWith("seen", { n: 1 });
});

test("a selector that matches no element is an error", async () => {
  const { message } = await callHelper(helpers.scrollToElement(), { selector: "#missing" });
  expect(message).toMatch(/Nothing on the page/);
});

test("copyToClipboard writes the text, and reports an error", async () => {
  await callHelper(helpers.copyToClipboard(), { text: "A-1" });
  expect(await navigator.clipboard.readText()).toBe("A-1");
  vi.spyOn(navigator.clipboard, "writeText").mockRejectedValueOnce(new Error("Not focused."));
  const outcome = await callHelper(helpers.copyToClipboard(), { text: "A-2" });
  expect(outcome).toEqual({ status: "error", message: "Not focused." });
});

test.each(["granted", "denied"])("showNotification when permission is %s", async (permission) => {
  const notificationMock = Object.assign(vi.fn(), { requestPermission: async () => permission });
  vi.stubGlobal("Notification", notificationMock);
  const { result } = await callHelper(helpers.showNotification(), { title: "Paid", body: "A-1" });
  expect(result).toEqual({ shown: permission === "granted" });
  expect(notificationMock.mock.calls).toEqual(result.shown ? [["Paid", { body: "A-1" }]] : []);
});

test("getUserLocation returns only the coordinates and accuracy, and reports an error", async () => {
  const position = { latitude: 48.9, longitude: 2.3, accuracy: 20 };
  const getCurrentPosition = vi
    .fn()
    .mockImplementationOnce((onSuccess) => onSuccess({ coords: { ...position, speed: 3 } }))
    .mockImplementationOnce((_, onError) =>
      onError({ code: 1, message: "User denied Geolocation" }),
    );
  vi.stubGlobal("navigator", { geolocation: { getCurrentPosition } });
  expect((await callHelper(helpers.getUserLocation(), {})).result).toEqual(position);
  const outcome = await callHelper(helpers.getUserLocation(), {});
  expect(outcome).toEqual({ status: "error", message: "User denied Geolocation" });
});

test.each([true, false])("showConfirmDialog returns the user's answer, %s", async (confirmed) => {
  const confirm = vi.fn(() => confirmed);
  vi.stubGlobal("confirm", confirm);
  const { result } = await callHelper(helpers.showConfirmDialog(), { message: "Sure?" });
  expect(result).toEqual({ confirmed });
  expect(confirm).toHaveBeenCalledExactlyOnceWith("Sure?");
});
