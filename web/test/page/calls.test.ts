import { expect, test, vi } from "vitest";
import { NetworkError } from "../../src/index.js";
import {
  createHttpError,
  createPageWait,
  createTestPage,
  TIMEOUT_MS,
  waitUntil,
} from "./support.js";

const OFFLINE_ERROR = new NetworkError("network", "Offline.");

/** Create a page with the action `save`, whose handler is a mock. */
function createPageWithAction({ options = {}, handleRequest = undefined, action = {} } = {}) {
  const testPage = createTestPage({ readinessTimeoutMs: 50, ...options }, handleRequest);
  const handler = vi.fn(() => "Saved.");
  testPage.page.action({ name: "save", description: "", handler, ...action });
  return { ...testPage, handler };
}

const waitForConfirmation = (page) => waitUntil(page.confirmation.get);

test("a call runs once, however often its wait is synced", async () => {
  const { syncWaits, handler, waitForReport, getRequestBodies } = createPageWithAction();
  const firstWait = createPageWait("save");
  const secondWait = createPageWait("save");
  syncWaits(firstWait, createPageWait("save", { tab: "another" }));
  syncWaits(firstWait);
  expect((await waitForReport()).outcome).toEqual({ status: "success", result: "Saved." });
  syncWaits();
  syncWaits(firstWait, secondWait);
  await waitForReport(2);
  expect(handler).toHaveBeenCalledTimes(2);
  const reportedIds = getRequestBodies("results").map((report) => report.call);
  expect(reportedIds).toEqual([firstWait.id, secondWait.id]);
});

test("only one of two clients in a tab runs a shared call", async () => {
  const testPages = [createPageWithAction(), createPageWithAction()];
  const sharedWait = createPageWait("save");
  for (const { syncWaits } of testPages) syncWaits(sharedWait, createPageWait("save"));
  await Promise.all([testPages[0].waitForReport(2), testPages[1].waitForReport(1)]);
  expect(testPages.map(({ handler }) => handler.mock.calls.length)).toEqual([2, 1]);
});

test("a call whose claim is denied is neither run nor reported", async () => {
  const deniedWait = createPageWait("save");
  const grantedWait = createPageWait("save");
  const { syncWaits, handler, waitForReport } = createPageWithAction({
    handleRequest: ({ body }) => ({ granted: body.call !== deniedWait.id }),
  });
  syncWaits(deniedWait, grantedWait);
  expect((await waitForReport()).call).toBe(grantedWait.id);
  expect(handler).toHaveBeenCalledTimes(1);
});

test("failed claim and result requests are retried, and the handler is not", async () => {
  const errors = [OFFLINE_ERROR, undefined, createHttpError(401), createHttpError(503)];
  const { syncWaits, handler, waitForReport, getRequestBodies } = createPageWithAction({
    handleRequest() {
      const error = errors.shift();
      if (error) throw error;
    },
  });
  syncWaits(createPageWait("save"));
  await waitForReport(3);
  expect(getRequestBodies("claims")).toHaveLength(2);
  expect(handler).toHaveBeenCalledTimes(1);
});

test("an undeliverable result sets the page's problem", async () => {
  const { page, syncWaits } = createPageWithAction({
    handleRequest: ({ route }) => (route === "results" ? Promise.reject(OFFLINE_ERROR) : null),
  });
  syncWaits(createPageWait("save", { timeout: 0.05 }));
  expect(await waitUntil(page.problem.get)).toMatch(/failed/);
});

test("a result that the server rejects is replaced with an error", async () => {
  const { syncWaits, waitForReport } = createPageWithAction({
    handleRequest: ({ body }) => (body.page ? Promise.reject(createHttpError(413)) : null),
  });
  syncWaits(createPageWait("save"));
  expect((await waitForReport(2)).outcome.message).toMatch(/ran, but its result was refused/);
});

test("a call waits for its action to be registered, and fails after the timeout", async () => {
  vi.useFakeTimers();
  const { page, controller, syncWaits, waitForReport } = createTestPage({
    readinessTimeoutMs: TIMEOUT_MS,
  });
  syncWaits(createPageWait("late"));
  await vi.advanceTimersByTimeAsync(1000);
  page.action({ name: "late", description: "", handler: () => 1 });
  expect((await waitForReport()).outcome.result).toBe(1);
  controller.updateOptions({ readinessTimeoutMs: 10 });
  syncWaits(createPageWait("never"));
  expect((await waitForReport(2)).outcome.message).toMatch(/no action named "never"/);
});

test("confirmation precedes the claim, so approving a closed call has no effect", async () => {
  const { page, syncWaits, handler, getRequestBodies, waitForReport } = createPageWithAction({
    action: { requiresApproval: true },
  });
  page.confirmation.subscribe(() => {});
  syncWaits(createPageWait("save"));
  const closedConfirmation = await waitForConfirmation(page);
  syncWaits();
  expect(page.confirmation.get()).toBeNull();
  closedConfirmation.approve();

  syncWaits(createPageWait("save"));
  (await waitForConfirmation(page)).reject();
  expect((await waitForReport()).outcome).toEqual({ status: "rejected" });
  expect(handler).not.toHaveBeenCalled();
  expect(getRequestBodies("claims")).toHaveLength(1);

  syncWaits(createPageWait("save", { approved: true }));
  expect((await waitForReport(2)).outcome.status).toBe("success");
});

test("an approval after the URL has changed does not run the handler", async () => {
  const { page, syncWaits, handler, waitForReport } = createPageWithAction({
    options: { approvalPolicy: ({ name }) => name === "save" },
  });
  page.confirmation.subscribe(() => {});
  syncWaits(createPageWait("save"));
  const confirmation = await waitForConfirmation(page);
  history.pushState(null, "", "/invoices/8");
  confirmation.approve();
  expect((await waitForReport()).outcome.message).toMatch(/gone to another page/);
  expect(handler).not.toHaveBeenCalled();
});

test("closing a call aborts its handler's signal, and unblocks the queue", async () => {
  const { page, syncWaits, waitForReport } = createPageWithAction();
  const handlerSignal = Promise.withResolvers<AbortSignal>();
  page.action({
    name: "hang",
    description: "",
    handler(_params, { signal }) {
      handlerSignal.resolve(signal);
      return new Promise(() => {});
    },
  });
  syncWaits(createPageWait("hang"));
  const signal = await handlerSignal.promise;
  syncWaits(createPageWait("save"));
  expect(signal.aborted).toBe(true);
  expect((await waitForReport(2)).outcome.result).toBe("Saved.");
});

test("a navigation is reported with the manifest of the new page", async () => {
  vi.useFakeTimers();
  const { page, syncWaits, waitForReport } = createTestPage({ readinessTimeoutMs: TIMEOUT_MS });
  const navigate = vi.fn();
  page.navigation(navigate, [{ name: "list", path: "/list" }]);
  syncWaits(createPageWait("navigate", { arguments: { page: "list" } }));
  await vi.advanceTimersByTimeAsync(1000);
  expect(navigate).toHaveBeenCalledExactlyOnceWith("/list");
  page.state([{ name: "status", schema: {}, set() {} }]);
  const actionNames = (await waitForReport()).page.actions.map(({ name }) => name);
  expect(actionNames).toEqual(["navigate", "set_page_state"]);
});

test("a session reset reopens the dispatch stream, and clears the recorded activity", async () => {
  const { page, controller, transport, getContext, getRequestBodies } = createPageWithAction();
  const streamSignals = [];
  transport.readEventStream = (_path, onData, signal) => {
    streamSignals.push(signal);
    onData({ calls: {} });
    return new Promise(() => {});
  };
  controller.updateOptions({ dispatch: true });
  page.recordActivity("opened the payroll");
  await waitUntil(() => getRequestBodies("manifest")[0]);
  controller.resetSession(false);
  await waitUntil(() => getRequestBodies("manifest")[1]);
  expect(streamSignals.map((signal) => signal.aborted)).toEqual([true, false]);
  expect(getContext()).toEqual({});
});
