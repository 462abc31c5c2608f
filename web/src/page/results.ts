/** Converts results to JSON within the server's limits on size and depth. */

import { isObject, type Values } from "./schema.js";

/** The server's size limit for a result, and for a manifest. */
export const MAX_PAYLOAD_BYTES = 262_144;

const MAX_DEPTH = 50;
const MAX_ERROR_LENGTH = 2000;
const MAX_PREVIEW_LENGTH = 2000;

/** Return the truncated message of `error`, which can be any thrown value. */
export function getErrorMessage(error: unknown): string {
  return String((error as Error | null)?.message ?? error).slice(0, MAX_ERROR_LENGTH);
}

/** Return the size of `value` as UTF-8 JSON. */
export function countJsonBytes(value: unknown): number {
  return new TextEncoder().encode(JSON.stringify(value)).length;
}

/** Copy `value` through JSON. Throws if it cannot be serialized or is deeper than `MAX_DEPTH`. */
export function cloneAsJson<T>(value: T): T {
  const depthsByObject = new Map<unknown, number>();
  // `JSON.stringify` binds `this` to the object that contains `item`.
  function checkDepth(this: unknown, _key: string, item: unknown) {
    const depth = (depthsByObject.get(this) ?? 0) + 1;
    if (depth > MAX_DEPTH) throw new Error(`It nests over ${MAX_DEPTH} levels deep.`);
    if (typeof item === "object") depthsByObject.set(item, depth);
    return item;
  }
  return JSON.parse(JSON.stringify(value, checkDepth) ?? "null");
}

/** Return `value`, or a preview of it if it is larger than `maxBytes`. */
export function truncateResult(value: unknown, maxBytes: number): unknown {
  return countJsonBytes(value) <= maxBytes ? value : createPreview(value, maxBytes);
}

/**
 * Return `{...fields, data}` within `maxBytes`. `fields` is never truncated. The longest array of
 * `data` keeps as many leading rows as fit, and if none fits, `data` becomes a preview.
 */
export function truncateData(fields: Values, data: unknown, maxBytes: number): unknown {
  const wrapData = (replacement: unknown) => ({ ...fields, data: replacement });
  if (countJsonBytes(wrapData(data)) <= maxBytes) return wrapData(data);

  const container = toRowContainer(data);
  const longestArray = findLongestArray(container);
  if (longestArray) {
    const [key, rows] = longestArray;
    const hint = "Only the first rows are here. Narrow the view to see others.";
    const buildResult = (rowCount: number) =>
      wrapData({
        ...container,
        [key]: rows.slice(0, rowCount),
        truncation: { truncated: true, returnedItems: rowCount, totalItems: rows.length, hint },
      });
    // Each row takes at least one byte.
    const rowCount = findMaxCount(Math.min(rows.length, maxBytes), maxBytes, buildResult);
    if (rowCount > 0) return buildResult(rowCount);
  }
  return createPreview(data, maxBytes, wrapData);
}

function toRowContainer(data: unknown): Values {
  if (Array.isArray(data)) return { items: data };
  return isObject(data) ? data : {};
}

function findLongestArray(container: Values): [key: string, rows: unknown[]] | undefined {
  return Object.entries(container)
    .filter((entry): entry is [string, unknown[]] => Array.isArray(entry[1]))
    .sort(([, left], [, right]) => right.length - left.length)[0];
}

/** Return a prefix of `value`'s JSON with metadata. `wrapPreview` builds the enclosing result. */
function createPreview(
  value: unknown,
  maxBytes: number,
  wrapPreview = (preview: Values): unknown => preview,
): unknown {
  const json = JSON.stringify(value);
  const originalBytes = countJsonBytes(value);
  const hint = "The result was too large. Ask for less.";
  const buildResult = (length: number) =>
    wrapPreview({ truncated: true, originalBytes, maxBytes, preview: json.slice(0, length), hint });
  return buildResult(findMaxCount(MAX_PREVIEW_LENGTH, maxBytes, buildResult));
}

/** Binary-search the largest count up to `maxCount` whose result fits `maxBytes`, or return 0. */
function findMaxCount(
  maxCount: number,
  maxBytes: number,
  buildResult: (count: number) => unknown,
): number {
  let low = 0;
  let high = maxCount;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (countJsonBytes(buildResult(middle)) <= maxBytes) low = middle;
    else high = middle - 1;
  }
  return low;
}
