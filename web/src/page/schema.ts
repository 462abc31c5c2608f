export type Values = Record<string, unknown>;

/** The value of `requiredWhen`: the field is required exactly while this condition is met. */
export type Condition =
  | { property: string; op?: ">" | ">=" | "<" | "<="; value: unknown }
  | { anyOf: readonly Condition[] }
  | { allOf: readonly Condition[] };

export interface JsonSchema {
  type?: string | readonly string[];
  description?: string;
  enum?: readonly unknown[];
  items?: JsonSchema;
  properties?: Record<string, JsonSchema>;
  required?: readonly string[];
  default?: unknown;
  requiredWhen?: Condition;
  [keyword: string]: unknown;
}

type Issue = { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] };
type ValidationResult<T> = { value: T; issues?: undefined } | { issues: readonly Issue[] };

/** A schema of Zod 4.2+, ArkType or any library with Standard Schema and Standard JSON Schema. */
export interface StandardSchema<T> {
  readonly "~standard": {
    validate(value: unknown): ValidationResult<T> | Promise<ValidationResult<T>>;
    jsonSchema: { input(options: { target: "draft-2020-12" }): Values };
  };
}

export type Schema<T> = StandardSchema<T> | (JsonSchema & { "~standard"?: undefined });

export function isEmpty(value: unknown): boolean {
  return value == null || value === "";
}

export function isObject(value: unknown): value is Values {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Whether two JSON values are deeply equal. */
export function isDeepEqual(left: unknown, right: unknown): boolean {
  if (!left || !right || typeof left !== "object" || typeof right !== "object") {
    return left === right;
  }
  const entries = Object.entries(left);
  return (
    Object.getPrototypeOf(left) === Object.getPrototypeOf(right) &&
    entries.length === Object.keys(right).length &&
    entries.every(([key, value]) => key in right && isDeepEqual(value, (right as Values)[key]))
  );
}

/** Return `schema` as JSON Schema. Throws if its library cannot convert it. */
export function toJsonSchema(schema: Schema<unknown> = {}): Values {
  const standard = schema["~standard"];
  if (!standard) return schema as Values;
  if (!standard.jsonSchema) {
    throw new Error(
      "`parameters` does not implement Standard JSON Schema. Use Zod 4.2+, or pass a JSON Schema.",
    );
  }
  return standard.jsonSchema.input({ target: "draft-2020-12" });
}

/**
 * Return the first violation of `schema` by `value`, or undefined. Only `type`, `enum`, `minimum`,
 * `maximum`, `items`, `properties` and `required` are checked.
 */
export function findSchemaError(schema: JsonSchema, value: unknown): string | undefined {
  const types = [schema.type ?? []].flat();
  if (types.length && !types.some((type) => hasType(value, type))) {
    return `must be of type ${types.join(" or ")}`;
  }
  if (schema.enum && !schema.enum.some((choice) => isDeepEqual(choice, value))) {
    return `must be one of ${JSON.stringify(schema.enum)}`;
  }
  if (typeof value === "number") {
    // A comparison with an undefined bound is false.
    if (value < (schema.minimum as number)) return `must be at least ${schema.minimum}`;
    if (value > (schema.maximum as number)) return `must be at most ${schema.maximum}`;
  }
  if (Array.isArray(value)) return schema.items && findItemError(schema.items, value);
  if (isObject(value)) return findPropertyError(schema, value);
}

function hasType(value: unknown, type: string): boolean {
  if (type === "integer") return Number.isInteger(value);
  if (type === "number") return Number.isFinite(value);
  if (value === null) return type === "null";
  return type === (Array.isArray(value) ? "array" : typeof value);
}

function findItemError(itemSchema: JsonSchema, items: unknown[]): string | undefined {
  for (const [index, item] of items.entries()) {
    const error = findSchemaError(itemSchema, item);
    if (error) return `item ${index} ${error}`;
  }
}

function findPropertyError(schema: JsonSchema, object: Values): string | undefined {
  const missingName = schema.required?.find((name) => !Object.hasOwn(object, name));
  if (missingName) return `${missingName} is required`;
  for (const [name, value] of Object.entries(object)) {
    const propertySchema = schema.properties?.[name];
    const error = propertySchema && findSchemaError(propertySchema, value);
    if (error) return `${name} ${error}`;
  }
}

/** Return `params` with the defaults of `schema` applied. Throws if they are invalid. */
export async function parseParameters<T>(schema: Schema<T>, params: Values): Promise<T> {
  const standard = schema["~standard"];
  if (standard) {
    const result = await standard.validate(params);
    if (!result.issues) return result.value;
    throw new Error(`Invalid arguments. ${result.issues.map(formatIssue).join("; ")}`);
  }
  const paramsWithDefaults = applyDefaults(schema as JsonSchema, params);
  const error = findSchemaError(schema as JsonSchema, paramsWithDefaults);
  if (error) throw new Error(`Invalid arguments. ${error}`);
  return paramsWithDefaults as T;
}

function applyDefaults(schema: JsonSchema, params: Values): Values {
  const result = { ...params };
  for (const [name, property] of Object.entries(schema.properties ?? {})) {
    if (result[name] === undefined && property.default !== undefined) {
      result[name] = property.default;
    }
  }
  return result;
}

function formatIssue({ path = [], message }: Issue): string {
  const keys = path.map((segment) => String(typeof segment === "object" ? segment.key : segment));
  return [...keys, message].join(": ");
}
