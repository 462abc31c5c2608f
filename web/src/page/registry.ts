import { createStore } from "../common/store.js";
import type { PageAction, PageOutcome } from "../protocol.js";
import { cloneAsJson, getErrorMessage } from "./results.js";
import { parseParameters, type Schema, toJsonSchema, type Values } from "./schema.js";

/** The second argument of a handler. */
export interface CallContext {
  /** Unique to the call: use it as an idempotency key. */
  callId: string;
  /** The page's `context` option. */
  context: unknown;
  /** Aborted when the user stops the run, or the call expires. */
  signal: AbortSignal;
}

/** A function of the page that the agent can call as a tool. */
export interface Action<Params = Values> {
  name: string;
  description: string;
  parameters?: Schema<Params>;
  handler(params: Params, call: CallContext): unknown;
  requiresApproval?: boolean;
  /** A larger result is truncated. Default: the page's `maxResultBytes` option. */
  maxResultBytes?: number;
  /** Replaces the server's timeout for the handler, up to ten minutes. */
  timeoutMs?: number;
  /** Whether a call opens another page, which must mount before the result is reported. */
  navigates?: boolean | ((params: Values) => boolean);
  /** Whether the handler validates each field itself, so that an invalid one is not fatal. */
  lenient?: boolean;
}

// biome-ignore lint/suspicious/noExplicitAny: the actions in a list have different parameter types.
export type AnyAction = Action<any>;

/** One call of an action. */
export interface Invocation {
  id: string;
  name: string;
  params: Values;
}

const MAX_TIMEOUT_SECONDS = 600;

/** Return `action` unchanged. It exists to infer the type of the handler's parameters. */
export function defineAction<Params = Values>(action: Action<Params>): Action<Params> {
  return action;
}

/** Return the manifest entry for `action`. */
export function describeAction(action: AnyAction): PageAction {
  return {
    name: action.name,
    description: action.description,
    parameters: toJsonSchema(action.parameters),
    requires_approval: action.requiresApproval || undefined,
    lenient: action.lenient || undefined,
    timeout: action.timeoutMs ? Math.min(action.timeoutMs / 1000, MAX_TIMEOUT_SECONDS) : undefined,
  };
}

/** A set of actions. A later action shadows an earlier one with its name, until it is removed. */
export class Registry {
  #registrations = new Set<{ action: AnyAction; manifestEntry: PageAction }>();
  #changes = createStore<void>(undefined);

  /** Add `action`. Returns a function that removes it. */
  register<Params = Values>(action: Action<Params>): () => void {
    const registration = { action, manifestEntry: cloneAsJson(describeAction(action)) };
    if (this.has(action.name)) {
      console.warn(`The page action "${action.name}" replaces an earlier one with that name.`);
    }
    this.#registrations.add(registration);
    this.#changes.set();
    return () => {
      if (this.#registrations.delete(registration)) this.#changes.set();
    };
  }

  /** Return the latest action with `name`, if there is one. */
  get(name: string): AnyAction | undefined {
    return [...this.#registrations].findLast(({ action }) => action.name === name)?.action;
  }

  has(name: string): boolean {
    return !!this.get(name);
  }

  /** The number of distinct action names. */
  get size(): number {
    return this.describeActions().length;
  }

  /** Return the manifest entry of each action that is not shadowed. */
  describeActions(): PageAction[] {
    const entriesByName = new Map<string, PageAction>();
    for (const { action, manifestEntry } of this.#registrations) {
      entriesByName.set(action.name, manifestEntry);
    }
    return [...entriesByName.values()];
  }

  /** Call `listener` when an action is added or removed. Returns a function that unsubscribes. */
  onChange(listener: () => void): () => void {
    return this.#changes.subscribe(listener);
  }
}

export interface CallOptions extends Partial<CallContext> {
  name: string;
  params?: Values;
  /** Whether `confirm` must approve the call. Default: the action's `requiresApproval`. */
  requiresConfirmation?: boolean;
  confirm?: (call: Invocation) => boolean | Promise<boolean>;
  /** Awaited immediately before the handler. If it throws, the handler does not run. */
  beforeHandler?: () => unknown;
}

/**
 * Look up `call.name` in `registry`, validate the parameters, confirm, and run the handler.
 *
 * @returns The outcome. An exception becomes an outcome with the status `error`.
 */
export async function callAction(registry: Registry, call: CallOptions): Promise<PageOutcome> {
  const { name, params = {}, callId = "", context, signal = new AbortController().signal } = call;
  try {
    const action = registry.get(name);
    if (!action) throw new Error(`Not run: the page has no action named "${name}" now.`);
    const parsedParams = action.lenient
      ? params
      : await parseParameters(action.parameters ?? {}, params);
    if (call.requiresConfirmation ?? action.requiresApproval) {
      if (!call.confirm) {
        throw new Error("Not run: it needs approval, and the page has no way to ask.");
      }
      const isApproved = await call.confirm({ id: callId, name, params });
      if (!isApproved) return { status: "rejected" };
    }
    await call.beforeHandler?.();
    if (registry.get(name) !== action) throw new Error("Not run: the page has changed.");
    const result = await action.handler(parsedParams, { callId, context, signal });
    return { status: "success", result };
  } catch (error) {
    return { status: "error", message: getErrorMessage(error) };
  }
}
