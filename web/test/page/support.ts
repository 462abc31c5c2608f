import { vi } from "vitest";
import { Emitter } from "../../src/common/emitter.js";
import { PageController } from "../../src/page/controller.js";
import { getUrlHash } from "../../src/page/location.js";
import { getCurrentTab } from "../../src/page/tab.js";

/** Generous, because it only bounds a failing test. */
export const TIMEOUT_MS = 20_000;

let callCount = 0;
/** The `by` of each call's first claim. All pages share it, as they would share a server. */
const claimIdsByCallId = {};

/** Resolve with the first truthy result of `getValue`. */
export function waitUntil(getValue) {
  return vi.waitUntil(getValue, { timeout: TIMEOUT_MS });
}

/**
 * Create a page whose requests go to `handleRequest`. If that returns nothing, the response grants
 * each call's first claim.
 */
export function createTestPage(options = {}, handleRequest = (_request): unknown => undefined) {
  const requests = [];
  let conversationId = null;
  const transport = {
    async request(method, path, body) {
      const request = { method, path, body, route: path.split("/").at(-1) };
      requests.push(request);
      const response = await handleRequest(request);
      if (response) return response;
      claimIdsByCallId[body?.call] ??= body?.by;
      return { granted: claimIdsByCallId[body?.call] === body?.by };
    },
    readEventStream: () => new Promise(() => {}),
    async ensureConversation() {
      openConversation(conversationId ?? "c");
      return conversationId;
    },
  };
  const emitter = new Emitter();
  const controller = new PageController(transport, options, emitter);
  const { page } = controller;

  function openConversation(id) {
    conversationId = id;
    controller.setConversationId(id);
  }

  function getRequestBodies(route) {
    return requests.filter((request) => request.route === route).map(({ body }) => body);
  }

  return {
    page,
    controller,
    emitter,
    transport,
    openConversation,
    getRequestBodies,
    /** Set all the open waits of the conversation. */
    syncWaits: (...waits) => controller.syncCalls("c", waits),
    getResult: async (name, params = {}) => (await page.call(name, params)).result,
    getContext: () => toDataByName(page.readContext()),
    getMessageContext: async () => toDataByName((await controller.createMessageManifest()).context),
    /** Resolve with the body of the `count`th report. */
    waitForReport: (count = 1) => waitUntil(() => getRequestBodies("results")[count - 1]),
  };
}

function toDataByName(contextEntries) {
  return Object.fromEntries(contextEntries.map(({ name, data }) => [name, data]));
}

/** Create an open wait for a call of `action` in this tab. */
export function createPageWait(action, overrides = {}) {
  callCount++;
  const call = { tab: getCurrentTab().id, action, arguments: {}, timeout: 30, place: getUrlHash() };
  return { id: `call-${callCount}`, kind: "page", data: { ...call, ...overrides } };
}

export function createHttpError(status) {
  return Object.assign(new Error(`Status ${status}.`), { status });
}
