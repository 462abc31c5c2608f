import { suppressErrors } from "./callbacks.js";

/** An observable value. Its methods do not depend on `this`. */
export interface Store<T> {
  get(): T;
  /** Replace the value, and notify the subscribers synchronously. */
  set(value: T): void;
  /** Call `listener` after each `set`. Returns a function that unsubscribes. */
  subscribe(listener: (value: T) => void): () => void;
  /** The value that was passed to `createStore`. Server-side rendering uses it. */
  readonly initial: T;
  hasSubscribers(): boolean;
}

export interface PersistenceOptions {
  /** The storage key. */
  key: string;
  /** Default: `localStorage`. */
  storage?: Pick<Storage, "getItem" | "setItem">;
}

/**
 * Create a store that holds `initial`. With `persistence`, it starts from the stored value and
 * stores each new one. Unavailable or corrupt storage is ignored.
 */
export function createStore<T>(initial: T, persistence?: PersistenceOptions): Store<T> {
  const listeners = new Set<(value: T) => void>();
  // Merely reading `localStorage` can throw, so this is only called under `suppressErrors`.
  const getStorage = () => persistence?.storage ?? localStorage;
  const storedValue =
    persistence && suppressErrors<T>(() => JSON.parse(getStorage().getItem(persistence.key) ?? ""));
  let value = storedValue === undefined ? initial : storedValue;
  return {
    initial,
    get: () => value,
    set(newValue) {
      value = newValue;
      if (persistence) {
        suppressErrors(() => getStorage().setItem(persistence.key, JSON.stringify(newValue)));
      }
      for (const listener of [...listeners]) listener(value);
    },
    subscribe(listener) {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
    hasSubscribers: () => listeners.size > 0,
  };
}
