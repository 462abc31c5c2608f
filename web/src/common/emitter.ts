import { ViewfinderError } from "./errors.js";

/** A typed event emitter. A listener's exception is logged, and the other listeners still run. */
export class Emitter<Events> {
  #listeners = new Map<PropertyKey, Set<(data: never) => void>>();

  /** Add `listener` for the event `name`. Returns a function that removes it. */
  on<Name extends keyof Events>(name: Name, listener: (data: Events[Name]) => void): () => void {
    // Copying the set keeps an `emit` that is in progress from calling the new listener.
    this.#listeners.set(name, new Set(this.#listeners.get(name)).add(listener));
    return () => this.off(name, listener);
  }

  /** Remove `listener` from the event `name`. */
  off<Name extends keyof Events>(name: Name, listener: (data: Events[Name]) => void): void {
    this.#listeners.get(name)?.delete(listener);
  }

  /** Add `listener` for the next event `name` only. Returns a function that removes it. */
  once<Name extends keyof Events>(name: Name, listener: (data: Events[Name]) => void): () => void {
    const removeListener = this.on(name, (data) => {
      removeListener();
      listener(data);
    });
    return removeListener;
  }

  /**
   * Resolve with the data of the next event `name`.
   *
   * @throws ViewfinderError with the code `timeout`, if `timeoutMs` is given and elapses first.
   */
  waitFor<Name extends keyof Events>(name: Name, timeoutMs?: number): Promise<Events[Name]> {
    return new Promise((resolve, reject) => {
      let timer: ReturnType<typeof setTimeout> | undefined;
      const removeListener = this.once(name, (data) => {
        clearTimeout(timer);
        resolve(data);
      });
      if (timeoutMs === undefined) return;
      timer = setTimeout(() => {
        removeListener();
        const message = `The event "${String(name)}" was not emitted within ${timeoutMs} ms.`;
        reject(new ViewfinderError("timeout", message));
      }, timeoutMs);
    });
  }

  /** Call each listener of the event `name` with `data`. */
  emit<Name extends keyof Events>(name: Name, data: Events[Name]): void {
    for (const listener of this.#listeners.get(name) ?? []) {
      try {
        listener(data as never);
      } catch (error) {
        console.error(error);
      }
    }
  }
}
