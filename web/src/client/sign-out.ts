/** What a sign-out does to web storage: it removes the user's data, and notifies other tabs. */

import { suppressErrors } from "../common/callbacks.js";
import { readStorage, writeStorage } from "../common/storage.js";

function getKeyPrefix(url: string): string {
  return `viewfinder:${url}:`;
}

/** Remove the drafts and the conversation ids that are stored for the gateway at `url`. */
export function removeStoredSession(url: string): void {
  for (const area of ["sessionStorage", "localStorage"] as const) {
    for (const key of suppressErrors(() => Object.keys(window[area])) ?? []) {
      if (key.startsWith(getKeyPrefix(url))) writeStorage(area, key, null);
    }
  }
}

/** Store whether the user of the gateway at `url` has a token, as opposed to a cookie. */
export function saveUsesToken(url: string, usesToken: boolean): void {
  writeStorage("localStorage", `${getKeyPrefix(url)}uses-token`, usesToken);
}

export function loadUsesToken(url: string): boolean {
  return !!readStorage("localStorage", `${getKeyPrefix(url)}uses-token`);
}

/**
 * Cause `storage` events in the other tabs. Those of the user `userKey` sign out. The others, or
 * all of them if it is omitted, check their own credentials.
 */
export function broadcastSignOut(url: string, userKey?: string): void {
  const key = `${getKeyPrefix(url)}sign-out`;
  writeStorage("localStorage", key, userKey ?? true);
  writeStorage("localStorage", key, null);
}

/** Whether `event` is another tab's broadcast that the user `userKey` has signed out. */
export function isSignOutEvent(event: StorageEvent, url: string, userKey: string): boolean {
  return event.key === `${getKeyPrefix(url)}sign-out` && event.newValue === JSON.stringify(userKey);
}
