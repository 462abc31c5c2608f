import { type Condition, isEmpty, type JsonSchema, type Values } from "./schema.js";

/** Return the names of the fields that `schema` requires, given the `values` so far. */
export function getRequiredFields(schema: JsonSchema, values: Values): string[] {
  return Object.entries(schema.properties ?? {})
    .filter(([name, { requiredWhen }]) =>
      requiredWhen ? isConditionMet(requiredWhen, values) : schema.required?.includes(name),
    )
    .map(([name]) => name);
}

/** Return the names of the required fields that are empty in `values`. */
export function getMissingFields(schema: JsonSchema, values: Values): string[] {
  return getRequiredFields(schema, values).filter((name) => isEmpty(values[name]));
}

/** Return the `values` that `schema` defines, each converted to its field's type if possible. */
export function coerceFields(schema: JsonSchema, values: Values): Values {
  const fields: Values = {};
  for (const [name, { type }] of Object.entries(schema.properties ?? {})) {
    if (Object.hasOwn(values, name)) fields[name] = coerceValue(values[name], type);
  }
  return fields;
}

function coerceValue(value: unknown, type: JsonSchema["type"]): unknown {
  if (type === "string" && typeof value === "number") return `${value}`;
  if (typeof value !== "string") return value;
  if (type === "boolean" && /^(true|false)$/i.test(value)) return value.toLowerCase() === "true";
  const number = toNumber(value);
  const isNumericType = type === "number" || type === "integer";
  return isNumericType && Number.isFinite(number) ? number : value;
}

/** Evaluate a `requiredWhen`. The server's implementation must return the same results. */
function isConditionMet(condition: Condition, values: Values): boolean {
  if ("anyOf" in condition) return condition.anyOf.some((part) => isConditionMet(part, values));
  if ("allOf" in condition) return condition.allOf.every((part) => isConditionMet(part, values));
  const { property, op, value: expected } = condition;
  const actual = values[property];
  if (isEmpty(actual)) return false;
  if (!op) return [expected].flat().some((choice) => `${choice}` === `${actual}`);
  const left = toNumber(actual);
  const right = toNumber(expected);
  return { ">": left > right, ">=": left >= right, "<": left < right, "<=": left <= right }[op];
}

/** Like `Number`, except that blank text is NaN and not 0. */
function toNumber(value: unknown): number {
  return Number(`${value}`.trim() || Number.NaN);
}
