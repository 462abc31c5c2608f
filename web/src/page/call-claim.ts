import { ApiError } from "../common/errors.js";
import { createRandomId } from "../common/ids.js";
import { isTransientError, retryRequest } from "../common/retry.js";
import type { PageGrant, PageOutcome } from "../protocol.js";
import { getErrorMessage } from "./results.js";
import type { PageRuntime } from "./runtime.js";
import { getCurrentTab, type UnreportedCall } from "./tab.js";

export const UNKNOWN_OUTCOME: PageOutcome = {
  status: "unknown",
  message: "The page was interrupted during the call. It may have had its effect.",
};

/** The requests for one call: claiming the exclusive right to run it, and reporting its outcome. */
export class CallClaim {
  /** Whether an earlier page load of this tab claimed the call. */
  readonly isInherited: boolean;
  #runtime: PageRuntime;
  #path: string;
  #callId: string;
  #sessionVersion: number;
  #retryDeadline: number;
  #record: UnreportedCall;
  #claimRequest?: Promise<boolean>;

  /** `path` is the gateway path that the call came from. */
  constructor(runtime: PageRuntime, path: string, callId: string, timeoutSeconds: number) {
    this.#runtime = runtime;
    this.#path = path;
    this.#callId = callId;
    this.#sessionVersion = runtime.sessionVersion;
    // The server applies the timeout twice: to the claim, and then to the result.
    this.#retryDeadline = Date.now() + 2 * timeoutSeconds * 1000;

    const { loadId, unreportedCalls } = getCurrentTab();
    const existingRecord = unreportedCalls.get(this.#recordKey);
    const inheritedRecord = existingRecord?.load === loadId ? undefined : existingRecord;
    this.isInherited = !!inheritedRecord;
    // The server repeats its grant to the same `by`, so each attempt to run the call needs its own.
    this.#record = inheritedRecord ?? {
      by: createRandomId(),
      load: loadId,
      end: this.#retryDeadline,
    };
  }

  get isRequested(): boolean {
    return !!this.#claimRequest;
  }

  get #recordKey(): string {
    return `${this.#path}/${this.#callId}`;
  }

  /** Resolve with whether the server granted the claim. Only the first call sends a request. */
  acquireClaim(): Promise<boolean> {
    this.#claimRequest ??= this.#postWithRetries<PageGrant>("claims").then(({ granted }) => {
      if (granted) getCurrentTab().unreportedCalls.set(this.#recordKey, this.#record);
      return granted;
    });
    return this.#claimRequest;
  }

  /** Record `outcome`, so that the next page load can report it if this one unloads first. */
  recordOutcome(outcome: PageOutcome): void {
    this.#record.outcome = outcome;
  }

  /** Send the recorded outcome with the current manifest, or an error if the server rejects it. */
  async reportOutcome(): Promise<void> {
    try {
      const page = await this.#runtime.createManifest();
      const outcome = this.#record.outcome ?? UNKNOWN_OUTCOME;
      await this.#postWithRetries("results", { outcome, page });
    } catch (error) {
      const { status } = error as ApiError;
      if (status === 409) return; // The run was stopped, the call expired or the user changed.
      if (status !== 400 && status !== 413) throw error;
      const message = `The action ran, but its result was refused: ${getErrorMessage(error)}`;
      await this.#postWithRetries("results", { outcome: { status: "error", message } });
    } finally {
      getCurrentTab().unreportedCalls.delete(this.#recordKey);
    }
  }

  /** Claims and results are idempotent, but must not be retried as a different user. */
  #postWithRetries<T>(route: string, fields?: object): Promise<T> {
    const body = { call: this.#callId, tab: getCurrentTab().id, by: this.#record.by, ...fields };
    const sendRequest = async () => {
      if (this.#sessionVersion !== this.#runtime.sessionVersion) {
        throw new ApiError("user_changed", "The user changed during the call.", 409);
      }
      return this.#runtime.transport.request<T>("POST", `${this.#path}/${route}`, body);
    };
    const shouldRetry = (error: ApiError) =>
      Date.now() < this.#retryDeadline && (isTransientError(error) || error.status === 401);
    return retryRequest(sendRequest, shouldRetry);
  }
}
