/** Offers a page's controls and rows to the agent, as actions and context. */

import { type Cleanup, combineCleanups } from "../common/callbacks.js";
import { waitForDelay } from "../common/timing.js";
import type { ContextSource } from "./context.js";
import { type Control, getControlSchema, getControlValues, setControlValues } from "./controls.js";
import { getCurrentPath } from "./location.js";
import { cloneAsJson, getErrorMessage, MAX_PAYLOAD_BYTES, truncateData } from "./results.js";
import type { PageRuntime } from "./runtime.js";
import { isDeepEqual, type Values } from "./schema.js";

/** The rows that the page shows. */
export interface PageData {
  description: string;
  /** May return a promise. Prefer that to `isLoading`, which misses a fetch that starts late. */
  get(): unknown;
  isLoading?(): boolean;
  maxResultBytes?: number;
}

export interface StateOptions {
  /** Names the actions `set_<name>` and `read_<name>_data`, for a page with several groups. */
  name?: string;
  /** The description of the action that sets the controls. */
  description?: string;
  data?: PageData;
  requiresApproval?: boolean;
  /** How long to wait for the data. Default: 10,000. */
  settleTimeoutMs?: number;
}

interface DataResult {
  data: unknown;
  timedOut?: boolean;
}

interface ValueChange {
  field: string;
  from: unknown;
  to: unknown;
}

const DEFAULT_SETTLE_TIMEOUT_MS = 10_000;
const SERVER_DEFAULT_TIMEOUT_MS = 30_000;
/** The time that a call needs in addition to `settleTimeoutMs`. */
const TIMEOUT_MARGIN_MS = 10_000;
const LOADING_POLL_INTERVAL_MS = 50;
/** `isLoading` must be false this many times in a row, since a fetch starts after a render. */
const REQUIRED_IDLE_POLLS = 2;

/** Register the actions and the context for `controls` and `options.data`. */
export function registerState(
  runtime: PageRuntime,
  controls: readonly Control[],
  options: StateOptions,
): Cleanup {
  const { name, data, requiresApproval, settleTimeoutMs = DEFAULT_SETTLE_TIMEOUT_MS } = options;

  async function addDataToResult(fields: Values): Promise<unknown> {
    if (!data) return fields;
    const { data: rows, timedOut } = await readPageData(data, settleTimeoutMs);
    const maxBytes = runtime.getMaxResultBytes(data.maxResultBytes);
    return truncateData({ ...fields, timedOut }, rows, maxBytes);
  }

  const timeoutMs = settleTimeoutMs + TIMEOUT_MARGIN_MS;
  const commonActionFields = {
    lenient: true,
    // `addDataToResult` truncates the rows, and the other fields must stay whole.
    maxResultBytes: MAX_PAYLOAD_BYTES,
    timeoutMs: timeoutMs > SERVER_DEFAULT_TIMEOUT_MS ? timeoutMs : undefined,
  };
  const cleanups: Cleanup[] = [];
  if (controls.length) {
    const suffix = name ? `:${name}` : "";
    const properties = Object.fromEntries(
      controls.map((control) => [control.name, getControlSchema(control)]),
    );
    cleanups.push(
      runtime.actions.register({
        ...commonActionFields,
        name: `set_${name ?? "page_state"}`,
        description: options.description ?? describeSetAction(data),
        parameters: { type: "object", properties, required: [] },
        requiresApproval,
        handler: async (values) => addDataToResult(await setControlValues(controls, values)),
      }),
      runtime.addContext(() => ({ name: `page-state${suffix}`, data: getControlValues(controls) })),
      runtime.addContext(createChangesSource(runtime, controls, `state:delta${suffix}`)),
    );
  }
  if (data) {
    cleanups.push(
      runtime.actions.register({
        ...commonActionFields,
        name: `read_${name ?? "page"}_data`,
        description: `Read the page as it is, unfiltered: ${data.description}`,
        handler: () => addDataToResult({}),
      }),
    );
  }
  return combineCleanups(cleanups);
}

/** A small model calls the read action instead, unless this uses the words that users do. */
function describeSetAction(data: PageData | undefined): string {
  if (!data) return "Filter, sort or set this page.";
  return `Filter, sort or set this page, and get: ${data.description}`;
}

/** Return a context source for the values that changed between the user's last two messages. */
function createChangesSource(
  runtime: PageRuntime,
  controls: readonly Control[],
  entryName: string,
): ContextSource {
  let lastMessage: { scope: string; values: Values } | undefined;
  let changes: ValueChange[] = [];
  return (isForMessage) => {
    // Values are only compared within one session and one path.
    const scope = `${runtime.sessionVersion}${getCurrentPath()}`;
    if (lastMessage?.scope !== scope) {
      lastMessage = undefined;
      changes = [];
    }
    if (isForMessage) {
      const values = getControlValues(controls);
      changes = lastMessage ? diffValues(lastMessage.values, values) : [];
      lastMessage = { scope, values };
    }
    return changes.length ? { name: entryName, data: changes } : null;
  };
}

function diffValues(previous: Values, current: Values): ValueChange[] {
  return Object.keys({ ...previous, ...current })
    .map((field) => ({ field, from: previous[field], to: current[field] }))
    .filter(({ from, to }) => !isDeepEqual(from, to));
}

/** Return the rows once they have loaded, or what is available after `timeoutMs`. Never throws. */
async function readPageData(data: PageData, timeoutMs: number): Promise<DataResult> {
  const deadline = Date.now() + timeoutMs;
  try {
    const hasLoaded = !data.isLoading || (await waitUntilLoaded(data, deadline));
    const remainingMs = Math.max(0, deadline - Date.now());
    const timeout = waitForDelay(remainingMs).then(() => ({
      data: null,
      timedOut: true,
    }));
    const result = Promise.resolve(data.get()).then((rows) => ({
      data: cloneAsJson(rows),
      timedOut: hasLoaded ? undefined : true,
    }));
    return await Promise.race([result, timeout]);
  } catch (error) {
    return { data: { error: "page_data_unavailable", message: getErrorMessage(error) } };
  }
}

/** Poll `data.isLoading`. Resolves with false if `deadline` passes first. */
async function waitUntilLoaded(data: PageData, deadline: number): Promise<boolean> {
  let idlePollCount = 0;
  while (idlePollCount < REQUIRED_IDLE_POLLS) {
    if (Date.now() >= deadline) return false;
    await waitForDelay(LOADING_POLL_INTERVAL_MS);
    idlePollCount = data.isLoading?.() ? 0 : idlePollCount + 1;
  }
  return true;
}
