import { suppressErrors } from "../common/callbacks.js";
import type { PageContext } from "../protocol.js";
import { cloneAsJson } from "./results.js";

/** Information for the model. Set `stable` on an entry that rarely changes. */
export interface ContextEntry {
  name?: string;
  description?: string;
  data?: unknown;
  stable?: boolean;
}

/**
 * An entry, or a function that returns one each time the context is read. `isForMessage` is true
 * when the context is read for a user's message.
 */
export type ContextSource =
  ContextEntry | ((isForMessage: boolean) => ContextEntry | null | undefined);

const MAX_NAME_LENGTH = 120;
const MAX_STRING_LENGTH = 1000;
const MAX_ARRAY_LENGTH = 50;

/** Return the entry of `source`, which is called if it is a function. */
export function evaluateContextSource(
  source: ContextSource | null,
  isForMessage: boolean,
): ContextEntry | null | undefined {
  return typeof source === "function" ? source(isForMessage) : source;
}

/** Evaluate `sources` into uniquely named entries. One that throws or is not JSON is omitted. */
export function collectContextEntries(
  sources: Iterable<ContextSource>,
  isForMessage: boolean,
): PageContext[] {
  const entriesByName = new Map<string, PageContext>();
  for (const source of sources) {
    const entry = suppressErrors(() => cloneAsJson(evaluateContextSource(source, isForMessage)));
    if (!entry) continue;
    const baseName = (entry.name || "context").slice(0, MAX_NAME_LENGTH);
    let name = baseName;
    for (let suffix = 2; entriesByName.has(name); suffix++) name = `${baseName} ${suffix}`;
    entriesByName.set(name, { ...entry, name });
  }
  return [...entriesByName.values()];
}

/** Return a JSON copy of `value` with long strings and arrays truncated, or undefined on error. */
export function truncateNestedValues(value: unknown): unknown {
  return suppressErrors(() => JSON.parse(JSON.stringify(value, truncateItem)));
}

function truncateItem(_key: string, item: unknown): unknown {
  if (typeof item === "string") return item.slice(0, MAX_STRING_LENGTH);
  if (Array.isArray(item)) return item.slice(0, MAX_ARRAY_LENGTH);
  return item;
}
