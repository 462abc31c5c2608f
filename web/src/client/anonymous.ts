import { createRandomId } from "../common/ids.js";
import { readStorage, writeStorage } from "../common/storage.js";

const STORAGE_KEY = "viewfinder:visitor";

/** The id for as long as the page is loaded, if storage is unavailable. */
let unstoredId: string | undefined;

/** Return a random secret that this browser stores, as the `token` of a visitor with no account. */
export function anonymousId(): string {
  const id = readStorage<string>("localStorage", STORAGE_KEY) ?? unstoredId ?? createRandomId();
  writeStorage("localStorage", STORAGE_KEY, id);
  unstoredId = readStorage("localStorage", STORAGE_KEY) ? undefined : id;
  return id;
}
