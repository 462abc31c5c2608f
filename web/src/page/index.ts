export type { Confirmation } from "./confirmation.js";
export type { ContextEntry, ContextSource } from "./context.js";
export type { Control } from "./controls.js";
export { coerceFields, getMissingFields, getRequiredFields } from "./fields.js";
export type { Form, FormOptions, FormState, SubmitResult } from "./forms.js";
export type { Route } from "./navigation.js";
export type { Page } from "./page.js";
export {
  type Action,
  type AnyAction,
  type CallContext,
  callAction,
  defineAction,
  type Invocation,
  Registry,
} from "./registry.js";
export type { PageEvents, PageOptions } from "./runtime.js";
export type { Condition, JsonSchema, Schema, Values } from "./schema.js";
export type { PageData, StateOptions } from "./state.js";
