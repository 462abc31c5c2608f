import { waitForDelay, waitUntil } from "../common/timing.js";
import type { PageCall, PageOutcome } from "../protocol.js";
import { CallClaim, UNKNOWN_OUTCOME } from "./call-claim.js";
import { getCurrentPath, getUrlHash } from "./location.js";
import { getErrorMessage } from "./results.js";
import type { PageRuntime } from "./runtime.js";
import { getCurrentTab } from "./tab.js";

const URL_CHANGED_MESSAGE =
  "Not run: the user has gone to another page since. Call it again if it still applies.";

const DEFAULT_READINESS_TIMEOUT_MS = 4000;
/** One frame, in which a framework renders what a handler changed. */
const RENDER_DELAY_MS = 16;
/** The time that a new page gets, after its first registration, to make the others. */
const MOUNT_DELAY_MS = 150;
const UNLOAD_TIMEOUT_MS = 10_000;

/** A call that the server has sent and not yet closed. */
interface OpenCall {
  id: string;
  /** The gateway path that the call came from. */
  path: string;
  call: PageCall;
  /** Aborted when the server closes the call. */
  signal: AbortSignal;
}

/** Claims, runs and reports the calls that the server sends to this tab, one at a time. */
export class CallExecutor {
  /** The controllers of the open calls, by path and then by call id. */
  #controllersByPath = new Map<string, Map<string, AbortController>>();
  #queue: Promise<void> = Promise.resolve();
  #runtime: PageRuntime;

  constructor(runtime: PageRuntime) {
    this.#runtime = runtime;
  }

  /** Given all the open `calls` at `path`, enqueue the new ones and abort the closed ones. */
  syncCalls(path: string, calls: Record<string, PageCall>): void {
    const controllers = this.#controllersByPath.get(path) ?? new Map<string, AbortController>();
    this.#controllersByPath.set(path, controllers);
    for (const [id, controller] of controllers) {
      if (calls[id]) continue;
      controllers.delete(id);
      controller.abort();
    }
    for (const [id, call] of Object.entries(calls)) {
      if (controllers.has(id) || call.tab !== getCurrentTab().id) continue;
      const controller = new AbortController();
      controllers.set(id, controller);
      this.#enqueueCall({ id, path, call, signal: controller.signal });
    }
  }

  /** Abort every call, and discard the outcomes that would be stored for the next page load. */
  abortAllCalls(): void {
    for (const path of this.#controllersByPath.keys()) {
      this.syncCalls(path, {});
      const { unreportedCalls } = getCurrentTab();
      for (const key of unreportedCalls.keys()) {
        if (key.startsWith(`${path}/`)) unreportedCalls.delete(key);
      }
    }
  }

  get #readinessTimeoutMs(): number {
    return this.#runtime.options.readinessTimeoutMs ?? DEFAULT_READINESS_TIMEOUT_MS;
  }

  #enqueueCall(openCall: OpenCall): void {
    this.#queue = this.#queue
      .then(() => this.#processCall(openCall))
      .catch((error) => {
        if (openCall.signal.aborted) return;
        this.#runtime.problem.set(`A page action failed: ${getErrorMessage(error)}`);
      });
  }

  async #processCall(openCall: OpenCall): Promise<void> {
    const { id, path, call, signal } = openCall;
    if (signal.aborted) return;
    const claim = new CallClaim(this.#runtime, path, id, call.timeout);
    if (claim.isInherited) {
      // The previous page claimed the call, and then reloaded or navigated to this one.
      await this.#waitForMount(() => document.readyState === "complete");
    } else {
      await this.#executeCall(openCall, claim);
      if (signal.aborted && !claim.isRequested) return;
      // Reporting needs the claim even if the handler did not run, as after a rejection.
      if (!(await claim.acquireClaim())) return;
    }
    await claim.reportOutcome();
  }

  /** Run the call, record its outcome in `claim`, and wait until the page shows its effect. */
  async #executeCall(openCall: OpenCall, claim: CallClaim): Promise<void> {
    const runtime = this.#runtime;
    const { call, signal } = openCall;
    // After a reload, the call may arrive before the component that registers its action mounts.
    await waitUntil(
      () => runtime.actions.has(call.action) || hasUrlChanged(call) || signal.aborted,
      this.#readinessTimeoutMs,
    );
    if (hasUrlChanged(call)) {
      claim.recordOutcome({ status: "error", message: URL_CHANGED_MESSAGE });
      return;
    }

    const navigates = runtime.actions.get(call.action)?.navigates;
    const expectsNewPage = typeof navigates === "function" ? navigates(call.arguments) : navigates;
    const previousPath = getCurrentPath();
    const previousRegistrationCount = runtime.registrationCount;
    let isUnloading = false;
    const handleBeforeUnload = () => {
      isUnloading = true;
    };
    globalThis.addEventListener?.("beforeunload", handleBeforeUnload);

    const outcome = await this.#callActionUntilAborted(openCall, claim);
    claim.recordOutcome(outcome);
    if (outcome.status === "success") {
      await waitForDelay(RENDER_DELAY_MS);
      if (navigates && !expectsNewPage) {
        // The route is already mounted, and only renders again.
        await waitForDelay(MOUNT_DELAY_MS);
      } else if (expectsNewPage || previousPath !== getCurrentPath()) {
        await this.#waitForMount(
          () => runtime.registrationCount > previousRegistrationCount || signal.aborted,
        );
      }
      // If another document is loading, that one reports the outcome, with its own manifest.
      await waitUntil(() => !isUnloading || signal.aborted, UNLOAD_TIMEOUT_MS);
    }
    globalThis.removeEventListener?.("beforeunload", handleBeforeUnload);
  }

  /** The claim comes after the user's confirmation, so a late confirmation has no effect. */
  #callActionUntilAborted({ id, call, signal }: OpenCall, claim: CallClaim): Promise<PageOutcome> {
    async function beforeHandler() {
      if (signal.aborted || !(await claim.acquireClaim())) {
        throw new Error("Not run: the call is closed.");
      }
      if (hasUrlChanged(call)) throw new Error(URL_CHANGED_MESSAGE);
    }
    const options = { callId: id, signal, beforeHandler, approved: call.approved };
    return Promise.race([
      this.#runtime.executeAction(call.action, call.arguments, options),
      new Promise<PageOutcome>((resolve) => {
        signal.addEventListener("abort", () => resolve(UNKNOWN_OUTCOME));
      }),
    ]);
  }

  async #waitForMount(isMounted: () => boolean): Promise<void> {
    await waitUntil(isMounted, this.#readinessTimeoutMs);
    await waitForDelay(MOUNT_DELAY_MS);
  }
}

/** Whether the URL differs from the one that the model saw when it made `call`. */
function hasUrlChanged(call: PageCall): boolean {
  return !!call.place && call.place !== getUrlHash();
}
