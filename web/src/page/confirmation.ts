import { createStore } from "../common/store.js";
import type { Invocation } from "./registry.js";

/** A call that is waiting for the user to confirm it in the browser. */
export interface Confirmation extends Invocation {
  approve(): void;
  reject(): void;
}

/** The calls that are waiting for confirmation. The user is shown one at a time. */
export class ConfirmationQueue {
  /** The oldest pending confirmation. */
  readonly current = createStore<Confirmation | null>(null);
  #pending: Confirmation[] = [];

  /** Resolve with whether the user approves `invocation`. Aborting `signal` rejects it. */
  requestConfirmation(invocation: Invocation, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const resolveConfirmation = (isApproved: boolean) => {
        this.#setPending(this.#pending.filter((other) => other !== confirmation));
        resolve(isApproved);
      };
      const confirmation: Confirmation = {
        ...invocation,
        approve: () => resolveConfirmation(true),
        reject: () => resolveConfirmation(false),
      };
      signal?.addEventListener("abort", confirmation.reject);
      this.#setPending([...this.#pending, confirmation]);
    });
  }

  rejectAllConfirmations(): void {
    for (const confirmation of this.#pending) confirmation.reject();
  }

  #setPending(pending: Confirmation[]): void {
    this.#pending = pending;
    this.current.set(pending[0] ?? null);
  }
}
