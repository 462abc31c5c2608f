import { type Cleanup, suppressErrors } from "../common/callbacks.js";
import type { Emitter } from "../common/emitter.js";
import { createRandomId } from "../common/ids.js";
import { createStore } from "../common/store.js";
import { waitUntil } from "../common/timing.js";
import type { Manifest, PageAction, PageContext, PageOutcome } from "../protocol.js";
import { ConfirmationQueue } from "./confirmation.js";
import { type ContextSource, collectContextEntries, truncateNestedValues } from "./context.js";
import { getPathAndTitle, getUrlHash } from "./location.js";
import { type CallOptions, callAction, type Invocation, Registry } from "./registry.js";
import {
  cloneAsJson,
  countJsonBytes,
  getErrorMessage,
  MAX_PAYLOAD_BYTES,
  truncateResult,
} from "./results.js";
import type { Values } from "./schema.js";
import { getCurrentTab } from "./tab.js";

/** The page's access to the gateway. */
export interface PageTransport {
  /** Send a JSON request. Rejects with an `ApiError` or a `NetworkError`. */
  request<T>(method: string, path: string, body?: unknown): Promise<T>;
  /** Read one connection of server-sent events. Settles when the connection ends. */
  readEventStream(path: string, onData: (data: never) => void, signal: AbortSignal): Promise<void>;
  /** Resolve with the open conversation's id, after creating the conversation if it is new. */
  ensureConversation(): Promise<string>;
}

export interface PageOptions {
  /** Passed to every handler. */
  context?: unknown;
  /** Returns whether the user must confirm a call, in addition to `requiresApproval`. */
  approvalPolicy?: (call: Invocation) => boolean;
  /** A larger result is truncated. Default: 50,000. */
  maxResultBytes?: number;
  /** Whether to add the page's path and title to the model's context. */
  autoContext?: boolean;
  /** Whether to also accept calls from server code. */
  dispatch?: boolean;
  /** How long to wait for a new page's first action or context entry. Default: 4,000. */
  readinessTimeoutMs?: number;
  /** Whether to log events and warn about large results. */
  debug?: boolean;
}

export interface PageEvents {
  "action:invoke": Invocation;
  "action:awaiting-approval": Invocation;
  "action:result": { id: string; name: string; outcome: PageOutcome };
  "form:submitted": { name: string; values: Values; result: unknown };
  "form:error": { name: string; error: string };
  "context:changed": undefined;
  "activity:recorded": { name: string; data?: unknown };
}

export type PageEmitter = Pick<Emitter<PageEvents>, "on" | "emit">;

export interface ExecuteOptions extends Pick<CallOptions, "callId" | "signal" | "beforeHandler"> {
  /** Whether the user has already approved the call on the server. */
  approved?: boolean;
}

const MAX_ACTIONS = 100;
const MAX_RECENT_ACTIVITIES = 10;
const DEFAULT_MAX_RESULT_BYTES = 50_000;
const LARGE_RESULT_BYTES = 20_000;
const CONFIRMATION_TIMEOUT_SECONDS = 300;
const MANIFEST_BLOCK_TIMEOUT_MS = 4000;

const TOO_LARGE_MESSAGE = `The assistant cannot use this page: it has over ${MAX_ACTIONS} actions or 256 kB of data.`;
const STALE_MESSAGE = "Someone else has signed in. Reload the page.";

/** The page's actions and context, on which navigation, controls, forms and calls are built. */
export class PageRuntime {
  readonly actions = new Registry();
  readonly confirmations = new ConfirmationQueue();
  readonly problem = createStore<string | null>(null);
  /** The open conversation's id. A session reset also notifies its subscribers. */
  readonly conversationId = createStore<string | null>(null);
  readonly transport: PageTransport;
  readonly emitter: PageEmitter;
  #options: PageOptions;
  /** Each source is boxed, so that a cleanup can tell whether its registration was replaced. */
  #contextRegistrations = new Map<unknown, { source: ContextSource }>();
  #recentActivities: unknown[] = [];
  #registrationCount = 0;
  #manifestBlockCount = 0;
  #sessionVersion = 0;
  #isStale = false;

  constructor(transport: PageTransport, options: PageOptions, emitter: PageEmitter) {
    this.transport = transport;
    this.#options = options;
    this.emitter = emitter;
    let previousActionCount = 0;
    this.actions.onChange(() => {
      if (this.actions.size >= previousActionCount) this.#registrationCount++;
      previousActionCount = this.actions.size;
    });
  }

  get options(): PageOptions {
    return this.#options;
  }

  /** The number of actions and context sources that have ever been added. */
  get registrationCount(): number {
    return this.#registrationCount;
  }

  /** Incremented whenever the user, the agent or the gateway changes. */
  get sessionVersion(): number {
    return this.#sessionVersion;
  }

  /** Whether the page was rendered for a user who is no longer signed in. */
  get isStale(): boolean {
    return this.#isStale;
  }

  updateOptions(changes: PageOptions): void {
    this.#options = { ...this.#options, ...changes };
  }

  /** Discard the previous user's activities, form values and pending confirmations. */
  resetSession(isStale: boolean): void {
    this.#sessionVersion++;
    this.#isStale = isStale;
    this.problem.set(isStale ? STALE_MESSAGE : null);
    this.#recentActivities = [];
    // Forms clear their values on this notification.
    this.conversationId.set(this.conversationId.get());
    this.confirmations.rejectAllConfirmations();
  }

  /** Add `source`, in place of an earlier one with the same `key`. The default key is unique. */
  addContext(source: ContextSource, key: unknown = Symbol()): Cleanup {
    const registration = { source };
    this.#contextRegistrations.set(key, registration);
    this.#registrationCount++;
    this.emitter.emit("context:changed", undefined);
    return () => {
      if (this.#contextRegistrations.get(key) === registration) {
        this.#contextRegistrations.delete(key);
      }
      this.emitter.emit("context:changed", undefined);
    };
  }

  recordActivity(name: string, data?: unknown): void {
    const activities = [...this.#recentActivities, truncateNestedValues({ name, data })];
    this.#recentActivities = activities.slice(-MAX_RECENT_ACTIVITIES);
    this.emitter.emit("activity:recorded", { name, data });
  }

  /** Evaluate every context source. `isForMessage` is true for a user's message. */
  readContext(isForMessage: boolean): PageContext[] {
    const sources = [...this.#contextRegistrations.values()].map(({ source }) => source);
    if (this.#options.autoContext) sources.push({ name: "browser-page", data: getPathAndTitle() });
    if (this.#recentActivities.length) {
      sources.push({ name: "activity:recent", data: this.#recentActivities });
    }
    return collectContextEntries(sources, isForMessage);
  }

  /** Return the size limit for a result: `override` or the option, capped at the server's limit. */
  getMaxResultBytes(override?: number): number {
    const maxBytes = override ?? this.#options.maxResultBytes ?? DEFAULT_MAX_RESULT_BYTES;
    return Math.min(maxBytes, MAX_PAYLOAD_BYTES);
  }

  /** Validate `params`, confirm if required, call the action `name`, and truncate its result. */
  async executeAction(name: string, params: Values, options: ExecuteOptions): Promise<PageOutcome> {
    const { context, debug } = this.#options;
    const { callId: id = createRandomId(), signal, beforeHandler, approved } = options;
    const action = this.actions.get(name);
    const invocation = { id, name, params };
    const requiresApproval = action?.requiresApproval || this.#isApprovalRequired(invocation);
    this.emitter.emit("action:invoke", invocation);

    const canConfirm = this.confirmations.current.hasSubscribers();
    let outcome = await callAction(this.actions, {
      name,
      params,
      context,
      signal,
      beforeHandler,
      callId: id,
      requiresConfirmation: requiresApproval && !approved,
      confirm: canConfirm ? () => this.#confirmInvocation(invocation, signal) : undefined,
    });
    if (outcome.status === "success") {
      outcome = serializeResult(outcome.result, this.getMaxResultBytes(action?.maxResultBytes));
    }
    if (debug && countJsonBytes(outcome) > LARGE_RESULT_BYTES) {
      console.warn(`The page action "${name}" returned over ${LARGE_RESULT_BYTES} bytes.`);
    }
    this.emitter.emit("action:result", { id, name, outcome });
    return outcome;
  }

  /** Delay `createManifest`, as while a form loads, until the returned function is called. */
  blockManifest(): Cleanup {
    this.#manifestBlockCount++;
    return () => {
      this.#manifestBlockCount--;
    };
  }

  /** Return the page's actions and context, or only a `problem` if it is stale or too large. */
  async createManifest({ isForMessage = false } = {}): Promise<Manifest> {
    await waitUntil(() => this.#manifestBlockCount === 0, MANIFEST_BLOCK_TIMEOUT_MS);
    const identity = { tab: getCurrentTab().id, place: getUrlHash() };
    const actions = this.#describeActions();
    const context = this.readContext(isForMessage);
    const manifest = { ...identity, actions, context };

    let problem: string | null = null;
    if (this.#isStale && (actions.length || context.length)) {
      problem = STALE_MESSAGE;
    } else if (actions.length > MAX_ACTIONS || countJsonBytes(manifest) > MAX_PAYLOAD_BYTES) {
      problem = TOO_LARGE_MESSAGE;
    }
    // A problem stays visible until the user sends another message.
    if (problem || isForMessage) this.problem.set(problem);
    return problem ? { ...identity, problem } : manifest;
  }

  #describeActions(): PageAction[] {
    const actions = this.actions.describeActions();
    if (!this.#options.approvalPolicy) return actions;
    // The policy may make any call wait for the user before the tab claims it.
    return actions.map((action) => ({ timeout: CONFIRMATION_TIMEOUT_SECONDS, ...action }));
  }

  /** Evaluate `approvalPolicy`. If it throws, approval is required. */
  #isApprovalRequired(invocation: Invocation): boolean {
    const { approvalPolicy } = this.#options;
    return suppressErrors(() => !!approvalPolicy?.(invocation)) ?? true;
  }

  #confirmInvocation(invocation: Invocation, signal?: AbortSignal): Promise<boolean> | boolean {
    if (signal?.aborted) return false;
    const decision = this.confirmations.requestConfirmation(invocation, signal);
    this.emitter.emit("action:awaiting-approval", invocation);
    return decision;
  }
}

/** Return the outcome for a handler's `result`: JSON within `maxBytes`, or else an error. */
function serializeResult(result: unknown, maxBytes: number): PageOutcome {
  try {
    return { status: "success", result: truncateResult(cloneAsJson(result), maxBytes) };
  } catch (error) {
    return { status: "error", message: `It ran, but gave no JSON: ${getErrorMessage(error)}` };
  }
}
