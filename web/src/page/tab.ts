import { createRandomId } from "../common/ids.js";
import { readStorage, writeStorage } from "../common/storage.js";
import type { PageOutcome } from "../protocol.js";

/** A call that this tab has claimed and not yet reported. It is stored across page loads. */
export interface UnreportedCall {
  /** The id of the claim. */
  by: string;
  /** The `loadId` of the page that claimed it. */
  load: string;
  /** When the server stops waiting for the result, in milliseconds since the epoch. */
  end: number;
  outcome?: PageOutcome;
}

export interface Tab {
  /** The same after a reload, and different in every other tab. */
  id: string;
  /** Different for every page load. */
  loadId: string;
  /** Keyed by the call's path and id. */
  unreportedCalls: Map<string, UnreportedCall>;
}

/** The format of a `Tab` in `sessionStorage`. */
interface StoredTab {
  id: string;
  owed: Record<string, UnreportedCall>;
}

const STORAGE_KEY = "viewfinder.tab";

let currentTab: Tab | undefined;

/** Return this browser tab's identity, which every client on the page shares. */
export function getCurrentTab(): Tab {
  currentTab ??= restoreTab();
  return currentTab;
}

/** The tab is stored only between page loads, because a duplicated tab copies `sessionStorage`. */
function restoreTab(): Tab {
  const stored = readStorage<StoredTab>("sessionStorage", STORAGE_KEY);
  const unexpiredCalls = Object.entries(stored?.owed ?? {}).filter(
    ([, call]) => call.end >= Date.now(),
  );
  const tab: Tab = {
    id: stored?.id ?? createRandomId(),
    loadId: createRandomId(),
    unreportedCalls: new Map(unexpiredCalls),
  };
  removeStoredTab();
  globalThis.addEventListener?.("pageshow", removeStoredTab);
  globalThis.addEventListener?.("pagehide", () => storeTab(tab));
  return tab;
}

function storeTab({ id, unreportedCalls }: Tab): void {
  const stored: StoredTab = { id, owed: Object.fromEntries(unreportedCalls) };
  writeStorage("sessionStorage", STORAGE_KEY, stored);
}

function removeStoredTab(): void {
  writeStorage("sessionStorage", STORAGE_KEY, null);
}
