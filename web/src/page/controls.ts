/** Reads and sets the controls of a page, such as its filters. */

import { suppressErrors } from "../common/callbacks.js";
import { waitForDelay, waitUntil } from "../common/timing.js";
import { cloneAsJson } from "./results.js";
import { findSchemaError, isDeepEqual, isEmpty, type JsonSchema, type Values } from "./schema.js";

/** A control of the page. Without `get` it is write-only. */
// biome-ignore lint/suspicious/noExplicitAny: the controls in a list have different value types.
export interface Control<T = any> {
  name: string;
  description?: string;
  schema: JsonSchema;
  get?(): T;
  /** May return `{result: "unchanged"}` or `{result: "rejected", reason}`. */
  set(value: T): unknown;
  /** For a string control: whether `""` clears it. Otherwise `""` is ignored. */
  clearable?: boolean;
}

type SetOutcome =
  { result: "applied" | "unchanged" | "ignored" } | { result: "rejected"; reason: string };

const RENDER_TIMEOUT_MS = 2000;
/** The time to render a change of a write-only control, which cannot be observed. */
const WRITE_ONLY_DELAY_MS = 50;
const MAX_REASON_LENGTH = 500;

/** Return the current value of each of `controls`, by name. */
export function getControlValues(controls: readonly Control[]): Values {
  return Object.fromEntries(controls.map((control) => [control.name, getControlValue(control)]));
}

/** Return the schema that the model sees for `control`. */
export function getControlSchema(control: Control): JsonSchema {
  const { schema, description = schema.description } = control;
  if (!isClearable(control)) return { ...schema, description };
  return {
    ...schema,
    description: `${description ?? ""} Pass "" to clear it.`.trim(),
    enum: schema.enum && [...new Set([...schema.enum, ""])],
  };
}

/** Set `values` in order, and return a summary. A rejected value does not affect the others. */
export async function setControlValues(
  controls: readonly Control[],
  values: Values,
): Promise<Values> {
  const applied: string[] = [];
  const unchanged: string[] = [];
  const rejected = new Map<string, string>();
  for (const [name, value] of Object.entries(values)) {
    const control = controls.find((candidate) => candidate.name === name);
    const outcome = control ? await setControlValue(control, value) : rejectUnknownName(controls);
    if (outcome.result === "applied") applied.push(name);
    else if (outcome.result === "unchanged") unchanged.push(name);
    else if (outcome.result === "rejected") {
      rejected.set(name, outcome.reason.slice(0, MAX_REASON_LENGTH));
    }
  }
  const success = rejected.size === 0;
  return {
    success,
    applied,
    unchanged,
    rejected: success ? undefined : Object.fromEntries(rejected),
  };
}

function isClearable(control: Control): boolean {
  return !!control.clearable && control.schema.type === "string";
}

/** Return a JSON copy of the value, or undefined if `control` is write-only or `get` throws. */
function getControlValue(control: Control): unknown {
  return control.get && suppressErrors(() => cloneAsJson(control.get?.()));
}

function rejectUnknownName(controls: readonly Control[]): SetOutcome {
  const names = controls.map((control) => control.name);
  return { result: "rejected", reason: `is not a control. Use: ${names.join(", ")}` };
}

async function setControlValue(control: Control, value: unknown): Promise<SetOutcome> {
  const clearsControl = value === "" && isClearable(control);
  if (isEmpty(value) && !clearsControl) return { result: "ignored" };
  const error = findSchemaError(getControlSchema(control), value);
  if (error) return { result: "rejected", reason: error };
  const previousValue = getControlValue(control);
  if (isDeepEqual(previousValue, value)) return { result: "unchanged" };

  const response = (await control.set(value)) as Values | null | undefined;
  if (response?.result === "unchanged") return { result: "unchanged" };
  if (response?.result === "rejected") {
    return { result: "rejected", reason: `${response.reason || "was refused"}` };
  }
  // Until the change has rendered, the next setter and the rows would use the previous state.
  if (control.get) {
    await waitUntil(() => !isDeepEqual(getControlValue(control), previousValue), RENDER_TIMEOUT_MS);
  } else {
    await waitForDelay(WRITE_ONLY_DELAY_MS);
  }
  return { result: "applied" };
}
