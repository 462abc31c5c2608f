/** Stores which conversation is open, so that it can be restored after a page load. */

import { readStorage, writeStorage } from "../common/storage.js";

const MAX_AGE_MS = 2 * 60 * 60 * 1000;

interface StoredConversation {
  id: string | null;
  /** When it was stored, in milliseconds since the epoch. */
  at: number;
}

/** Return this tab's last conversation id, or else any tab's. Returns null if it has expired. */
export function loadLastConversationId(key: string): string | null {
  const stored =
    readStorage<StoredConversation>("sessionStorage", key) ??
    readStorage<StoredConversation>("localStorage", key);
  return stored && Date.now() - stored.at < MAX_AGE_MS ? stored.id : null;
}

/** Store `id` under `key`, both for this tab and for the whole origin. */
export function saveLastConversationId(key: string, id: string | null): void {
  const stored: StoredConversation = { id, at: Date.now() };
  writeStorage("sessionStorage", key, stored);
  writeStorage("localStorage", key, stored);
}
