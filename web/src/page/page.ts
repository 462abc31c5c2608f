import type { Store } from "../common/store.js";
import type { PageContext, PageOutcome } from "../protocol.js";
import type { Confirmation } from "./confirmation.js";
import type { ContextSource } from "./context.js";
import type { Control } from "./controls.js";
import { Form, type FormOptions } from "./forms.js";
import { type Route, registerNavigation } from "./navigation.js";
import type { Action, Registry } from "./registry.js";
import type { ExecuteOptions, PageRuntime } from "./runtime.js";
import type { Values } from "./schema.js";
import { registerState, type StateOptions } from "./state.js";

/** What this tab offers the agent. Get it from `client.page`. */
export class Page {
  /** The actions that are registered now. */
  readonly actions: Registry;
  /** The call that awaits the user's confirmation. Such calls fail if this has no subscriber. */
  readonly confirmation: Store<Confirmation | null>;
  /** A message for the user, if the agent cannot use the page or a call could not be reported. */
  readonly problem: Store<string | null>;
  #runtime: PageRuntime;

  constructor(runtime: PageRuntime) {
    this.#runtime = runtime;
    this.actions = runtime.actions;
    this.confirmation = runtime.confirmations.current;
    this.problem = runtime.problem;
  }

  /** Offer `action` to the agent. Returns a function that removes it. */
  action<Params = Values>(action: Action<Params>): () => void {
    return this.actions.register(action);
  }

  /** Let the agent open any of `routes` through `navigate`. Returns a function that removes them. */
  navigation(navigate: (path: string) => unknown, routes: readonly Route[]): () => void {
    return registerNavigation(this.#runtime, navigate, routes);
  }

  /**
   * Let the agent read and set `controls`, such as filters, and read the rows in `options.data`.
   * Returns a function that removes them.
   */
  state(controls: readonly Control[], options: StateOptions = {}): () => void {
    return registerState(this.#runtime, controls, options);
  }

  /** Let the agent fill in a form during the conversation, until the form's `remove` is called. */
  form(options: FormOptions): Form {
    return new Form(this.#runtime, options);
  }

  /**
   * Add `source` to the model's context, in place of an earlier one with the same `key`.
   * Returns a function that removes it.
   */
  context(source: ContextSource, key?: unknown): () => void {
    return this.#runtime.addContext(source, key);
  }

  /** Add a user action to the model's context, which includes the last ten. */
  recordActivity(name: string, data?: unknown): void {
    this.#runtime.recordActivity(name, data);
  }

  /** Return the context that the model would receive now. */
  readContext(): PageContext[] {
    return this.#runtime.readContext(false);
  }

  /** Run the action `name` as the agent would: validate, confirm, call and truncate. Never throws. */
  call(
    name: string,
    params: Values = {},
    options: Omit<ExecuteOptions, "beforeHandler"> = {},
  ): Promise<PageOutcome> {
    return this.#runtime.executeAction(name, params, options);
  }
}
