import { expect, test, vi } from "vitest";
import { countJsonBytes } from "../../src/page/results.js";
import { createTestPage } from "./support.js";

function createPageWithControls(options = {}) {
  const values = { status: "all", search: "acme", tags: ["a"], limit: 10 };
  const createControl = (name, schema, overrides = {}) => ({
    name,
    schema,
    get: () => values[name],
    set: vi.fn((value) => Object.assign(values, { [name]: value })),
    ...overrides,
  });
  const rejectValue = () => ({ result: "rejected", reason: "Busy." });
  const controls = [
    createControl("status", { type: "string", enum: ["all", "paid"] }),
    createControl("search", { type: "string", enum: ["acme"] }, { clearable: true }),
    createControl("tags", { type: "array", items: { type: "string" } }),
    createControl("limit", { type: "number" }),
    createControl("locked", {}, { get: undefined, set: rejectValue }),
    createControl("broken", {}, { set: () => Promise.reject(new Error("Broke.")) }),
  ];
  const testPage = createTestPage();
  testPage.page.state(controls, options);
  const setState = (fields) => testPage.getResult("set_page_state", fields);
  return { ...testPage, values, controls, setState };
}

/** Return the result of the read action, for a page that has only `data`. */
function readData(data, options = {}) {
  const { page, getResult } = createTestPage();
  page.state([], { data: { description: "Rows.", ...data }, name: "orders", ...options });
  return getResult("read_orders_data");
}

test("each field is applied, unchanged or rejected independently", async () => {
  const { setState, values, controls } = createPageWithControls();
  const fields = { unknown: 1, limit: "5", status: "paid", tags: ["a"], locked: 1, broken: null };
  expect(await setState(fields)).toEqual({
    success: false,
    applied: ["status"],
    unchanged: ["tags"],
    rejected: {
      unknown: expect.stringContaining("status, search"),
      limit: "must be of type number",
      locked: "Busy.",
    },
  });
  expect(controls[2].set).not.toHaveBeenCalled();
  expect(values.status).toBe("paid");
  const { rejected } = await setState({ status: "late", tags: ["b", 2], limit: Number.NaN });
  expect(Object.keys(rejected)).toEqual(["status", "tags", "limit"]);
});

test("an empty string is ignored, unless the control is clearable", async () => {
  const { setState, page } = createPageWithControls();
  const expected = { success: true, applied: ["search"], unchanged: [] };
  expect(await setState({ status: "", search: "" })).toStrictEqual(expected);
  const { properties, required } = page.actions.describeActions()[0].parameters;
  expect(required).toEqual([]);
  expect(properties.search.enum).toEqual(["acme", ""]);
  expect(properties.search.description).toMatch(/clear/);
});

test("a setter that throws fails the call, with no rollback", async () => {
  const { page, values } = createPageWithControls();
  const outcome = await page.call("set_page_state", { limit: 5, broken: 1 });
  expect(outcome.message).toBe("Broke.");
  expect(values.limit).toBe(5);
});

test("a setter is called only after the previous one's value has rendered", async () => {
  vi.useFakeTimers();
  const { page, getResult } = createTestPage();
  let renderedQuery = {};
  let pendingQuery = {};
  const controls = ["status", "sort"].map((name) => ({
    name,
    schema: {},
    get: () => renderedQuery[name],
    set(value) {
      pendingQuery = { ...renderedQuery, [name]: value };
    },
  }));
  page.state(controls, { data: { description: "", get: () => renderedQuery } });
  const fields = { status: "paid", sort: "id" };
  const result = getResult("set_page_state", fields);
  for (const expectedQuery of [{ status: "paid" }, fields]) {
    await vi.advanceTimersByTimeAsync(100);
    expect(pendingQuery).toEqual(expectedQuery);
    renderedQuery = pendingQuery;
  }
  await vi.advanceTimersByTimeAsync(100);
  expect((await result).data).toEqual(fields);
});

test("the context has the values and their changes, but not the rows", async () => {
  const data = { description: "", get: () => ["row"] };
  const { getContext, getMessageContext, values } = createPageWithControls({ data });
  expect(await getMessageContext()).toEqual({ "page-state": { ...values, broken: null } });
  values.limit = 20;
  const changes = (await getMessageContext())["state:delta"];
  expect(changes).toEqual([{ field: "limit", from: 10, to: 20 }]);
  expect(getContext()["state:delta"]).toHaveLength(1);
  values.limit = 30;
  history.pushState(null, "", "/elsewhere");
  expect((await getMessageContext())["state:delta"]).toBeUndefined();
});

test("changes are not reported across a session reset", async () => {
  const { page, controller, getMessageContext } = createTestPage();
  let search = "ana's secret";
  page.state([{ name: "search", schema: {}, get: () => search, set() {} }]);
  await getMessageContext();
  controller.resetSession(false);
  search = "";
  expect(await getMessageContext()).toEqual({ "page-state": { search: "" } });
});

test("rows are read after isLoading is false twice in a row", async () => {
  const loadingStates = [false, true, false, false];
  const { setState } = createPageWithControls({
    data: {
      description: "",
      isLoading: () => loadingStates.shift(),
      get: async () => loadingStates.length,
    },
  });
  expect(await setState({ limit: 1 })).toMatchObject({ success: true, data: 0 });
});

test("a read that times out or fails reports it in the result", async () => {
  const options = { settleTimeoutMs: 60 };
  const loadingResult = await readData({ isLoading: () => true, get: () => [1] }, options);
  expect(loadingResult).toEqual({ data: [1], timedOut: true });
  const pendingResult = await readData({ get: () => new Promise(() => {}) }, options);
  expect(pendingResult).toEqual({ data: null, timedOut: true });
  const failedResult = await readData({ get: () => Promise.reject(new Error("Offline.")) });
  expect(failedResult).toEqual({ data: { error: "page_data_unavailable", message: "Offline." } });
});

test("oversized data is truncated to the maximum number of whole rows", async () => {
  const rows = Array.from({ length: 5000 }, (_, id) => ({ id, name: "Société" }));
  const result = await readData({ get: () => rows, maxResultBytes: 1000 });
  const { items, truncation } = result.data;
  expect(items).toEqual(rows.slice(0, truncation.returnedItems));
  expect(truncation).toMatchObject({ truncated: true, totalItems: 5000 });
  expect(countJsonBytes(result)).toBeLessThanOrEqual(1000);
  expect(countJsonBytes(result) + countJsonBytes(rows[items.length]) + 1).toBeGreaterThan(1000);

  const { data } = await readData({ get: () => ({ total: 5000, tags: [1, 2], rows }) });
  expect(data.total).toBe(5000);
  expect(data.tags).toEqual([1, 2]);
  expect(data.rows.length).toBeLessThan(5000);
});

test("oversized data without rows becomes a preview, and the other fields stay", async () => {
  const data = { description: "", get: () => ({ text: "x".repeat(9000) }), maxResultBytes: 400 };
  const result = await createPageWithControls({ data }).setState({ limit: 1 });
  expect(result).toMatchObject({ applied: ["limit"], data: { truncated: true } });
  expect(countJsonBytes(result)).toBeLessThanOrEqual(400);
});
