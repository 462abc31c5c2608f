import { expect, test, vi } from "vitest";
import { z } from "zod";
import { callAction, createStore, Registry } from "../../src/index.js";
import { countJsonBytes } from "../../src/page/results.js";
import { createTestPage } from "./support.js";

const echoAction = { name: "cart.add", description: "Add.", handler: (params) => params };

function throwError() {
  throw new Error("Failed.");
}

test("a later action shadows an earlier one with a warning, until it is removed", () => {
  const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
  const registry = new Registry();
  const onChange = vi.fn();
  registry.onChange(onChange);
  const removeFirst = registry.register(echoAction);
  const removeSecond = registry.register({ ...echoAction, description: "Newer." });
  expect(registry.size).toBe(1);
  expect(registry.describeActions()[0].description).toBe("Newer.");
  removeSecond();
  removeSecond();
  expect(registry.get("cart.add")).toBe(echoAction);
  removeFirst();
  expect(registry.has("cart.add")).toBe(false);
  expect(warn).toHaveBeenCalledTimes(1);
  expect(onChange).toHaveBeenCalledTimes(4);
});

const properties = { id: { type: "string" }, count: { type: "integer", default: 1 } };
test.each([
  ["Zod", z.object({ id: z.string(), count: z.int().default(1) })],
  ["JSON Schema", { type: "object", properties, required: ["id"] }],
])("%s parameters are published, validated and given defaults", async (_, parameters) => {
  const registry = new Registry();
  registry.register({ ...echoAction, parameters });
  const callEcho = (params) => callAction(registry, { name: "cart.add", params });
  expect(registry.describeActions()[0].parameters).toMatchObject({ properties, required: ["id"] });
  expect(await callEcho({ id: "a" })).toEqual({ status: "success", result: { id: "a", count: 1 } });
  expect((await callEcho({ id: "a", count: 1.5 })).message).toMatch(/^Invalid arguments. count/);
  expect((await callEcho({})).message).toMatch(/id/);
});

test("a schema without Standard JSON Schema throws an error that names the fix", () => {
  const parameters = { "~standard": { validate: (value) => ({ value }) } };
  expect(() => new Registry().register({ ...echoAction, parameters })).toThrow(/Zod 4.2/);
});

test("an action that requires approval runs only if it is confirmed", async () => {
  const registry = new Registry();
  const handler = vi.fn();
  registry.register({ ...echoAction, handler, requiresApproval: true });
  const getStatus = async (confirm) =>
    (await callAction(registry, { name: echoAction.name, confirm })).status;
  expect(await getStatus(undefined)).toBe("error");
  expect(await getStatus(() => false)).toBe("rejected");
  expect(handler).not.toHaveBeenCalled();
  expect(await getStatus(() => true)).toBe("success");
});

test("unknown names, exceptions and non-JSON results are error outcomes", async () => {
  const { page } = createTestPage();
  const circular = { self: {} };
  circular.self = circular;
  page.action({ ...echoAction, name: "throws", handler: () => Promise.reject(Error("No row.")) });
  page.action({ ...echoAction, name: "circular", handler: () => circular });
  expect((await page.call("missing")).message).toMatch(/no action named "missing"/);
  expect(await page.call("throws")).toEqual({ status: "error", message: "No row." });
  expect((await page.call("circular")).message).toMatch(/^It ran, but/);
});

test("a handler receives the latest context option", async () => {
  const { page, controller, getResult } = createTestPage({ context: 1 });
  page.action({ ...echoAction, handler: (_, { context }) => context });
  controller.updateOptions({ context: 2 });
  expect(await getResult(echoAction.name)).toBe(2);
});

test("an approval policy that throws requires approval", async () => {
  const { page, controller } = createTestPage();
  page.action(echoAction);
  controller.updateOptions({ approvalPolicy: throwError });
  expect((await page.call(echoAction.name)).message).toMatch(/needs approval/);
});

test("a result over the limit in UTF-8 bytes becomes a preview", async () => {
  const { page, getResult } = createTestPage();
  const action = { ...echoAction, handler: () => "é".repeat(30_000) };
  page.action(action);
  page.action({ ...action, name: "unlimited", maxResultBytes: Number.POSITIVE_INFINITY });
  page.action({ ...action, name: "small", maxResultBytes: 300 });
  const result = await getResult(action.name);
  expect(result).toMatchObject({ truncated: true, originalBytes: 60_002, maxBytes: 50_000 });
  expect(result.preview).toHaveLength(2000);
  expect(await getResult("unlimited")).toHaveLength(30_000);
  expect(countJsonBytes(await getResult("small"))).toBeLessThanOrEqual(300);
});

test("context is evaluated lazily, and invalid entries are omitted", () => {
  const { page, getContext } = createTestPage();
  let itemCount = 1;
  page.context(() => ({ name: "cart", data: itemCount }));
  page.context({ name: "cart", data: "again" });
  page.context(() => null);
  page.context(throwError);
  page.context({ name: "deep", data: JSON.parse(`${"[".repeat(70)}${"]".repeat(70)}`) });
  const removeReplaced = page.context({ name: "user", data: "old" }, "key");
  page.context({ name: "user", data: "new" }, "key");
  removeReplaced();
  itemCount = 2;
  expect(getContext()).toEqual({ cart: 2, "cart 2": "again", user: "new" });
});

test("the manifest has the URL's path, but not its query or fragment", async () => {
  history.replaceState(null, "", "/inbox?token=s3cret#access_token=s3cret");
  const { controller, getContext } = createTestPage({ autoContext: true });
  expect(getContext()["browser-page"].path).toBe("/inbox");
  expect(JSON.stringify(await controller.createMessageManifest())).not.toContain("s3cret");
});

test("the context has the last ten activities, truncated", () => {
  const { page, getContext } = createTestPage();
  for (let index = 0; index < 12; index++) {
    page.recordActivity(`n${index}`, ["x".repeat(5000), Array(99).fill(0)]);
  }
  const activities = getContext()["activity:recent"];
  expect(activities).toHaveLength(10);
  expect(activities[0].name).toBe("n2");
  expect(activities[0].data.map((item) => item.length)).toEqual([1000, 50]);
});

test("an oversized manifest is replaced with a problem, until it fits again", async () => {
  const { page, controller } = createTestPage();
  const removeContext = page.context({ data: "x".repeat(300_000) });
  const manifest = await controller.createMessageManifest();
  expect(manifest.context).toBeUndefined();
  expect(manifest.problem).toBe(page.problem.get());
  expect(manifest.problem).toMatch(/256 kB/);
  removeContext();
  await controller.createMessageManifest();
  expect(page.problem.get()).toBeNull();
});

test("a store notifies synchronously, persists, and ignores corrupt storage", () => {
  const store = createStore(1, { key: "count" });
  const listener = vi.fn();
  store.subscribe(listener);
  store.set(2);
  expect(listener).toHaveBeenCalledWith(2);
  expect(createStore(1, { key: "count" }).get()).toBe(2);
  const corruptStore = createStore(1, { key: "k", storage: { getItem: () => "{" } });
  expect(corruptStore.get()).toBe(1);
  corruptStore.set(3);
  expect(corruptStore.get()).toBe(3);
});
