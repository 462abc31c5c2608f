/** Access to web storage, which may be missing (on a server), full, or blocked (in a sandbox). */

import { suppressErrors } from "./callbacks.js";

type StorageArea = "sessionStorage" | "localStorage";

/** Return the JSON value under `key`, or undefined if it is missing, corrupt or unreadable. */
export function readStorage<T>(area: StorageArea, key: string): T | undefined {
  return suppressErrors(() => JSON.parse(window[area].getItem(key) ?? ""));
}

/** Store `value` as JSON under `key`, or remove `key` if `value` is falsy. Never throws. */
export function writeStorage(area: StorageArea, key: string, value: unknown): void {
  suppressErrors(() => {
    if (value) window[area].setItem(key, JSON.stringify(value));
    else window[area].removeItem(key);
  });
}
