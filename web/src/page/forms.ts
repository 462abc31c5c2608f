import { type Cleanup, combineCleanups } from "../common/callbacks.js";
import { createStore, type Store } from "../common/store.js";
import type { FormDefinition, FormRecord, FormStep } from "../protocol.js";
import { coerceFields, getMissingFields } from "./fields.js";
import { getFormPath, type SubmitTarget, submitValues } from "./form-submission.js";
import { getErrorMessage } from "./results.js";
import type { PageRuntime } from "./runtime.js";
import { findSchemaError, isEmpty, type JsonSchema, type Values } from "./schema.js";

export interface FormOptions {
  /** 1 to 40 letters, digits, underscores or hyphens. */
  name: string;
  description?: string;
  /** If this is omitted, the definition is fetched from the server. */
  schema?: JsonSchema;
  /** A URL to POST the values to, a function, or `"server"` for the server's own destination. */
  submit?: SubmitTarget;
  initialValues?: Values;
  /** Whether the form is submitted when the agent completes it. Default: true. */
  autoSubmit?: boolean;
}

export interface FormState {
  values: Values;
  /** The names of the required fields that are empty. */
  missing: string[];
  complete: boolean;
  submitted: boolean;
  loading: boolean;
  error: string | null;
}

export interface SubmitResult {
  ok: boolean;
  missing?: string[];
  result?: unknown;
  error?: string;
}

export const INITIAL_FORM_STATE: FormState = {
  values: {},
  missing: [],
  complete: false,
  submitted: false,
  loading: true,
  error: null,
};

const VALID_NAME = /^[\w-]{1,40}$/;

/** A form that the agent fills in. The conversation stores its values and its submission. */
export class Form {
  readonly state: Store<FormState> = createStore(INITIAL_FORM_STATE);
  #runtime: PageRuntime;
  #options: FormOptions;
  #schema: JsonSchema = {};
  #submitTarget?: SubmitTarget;
  /** The values that the conversation has stored. */
  #storedValues: Values = {};
  /** The values set since the conversation was opened. They override `#storedValues`. */
  #editedValues: Values = {};
  /** The submission that is in progress or has succeeded. */
  #submission?: Promise<SubmitResult>;
  /** Resolves when the definition and the current conversation's record have loaded. */
  #loading: Promise<void>;
  #cleanups: Cleanup[] = [];
  #isRemoved = false;

  constructor(runtime: PageRuntime, options: FormOptions) {
    if (!VALID_NAME.test(options.name)) {
      throw new Error(
        `A form's name must be 1 to 40 of A-Z, a-z, 0-9, _ and -, got "${options.name}".`,
      );
    }
    this.#runtime = runtime;
    this.#options = options;

    let previousConversationId = runtime.conversationId.get();
    this.#loading = this.#loadRecordAfter(() => this.#loadDefinition());
    this.#cleanups.push(
      runtime.conversationId.subscribe((conversationId) => {
        // Values that were entered before there was a conversation pass to the first one.
        if (previousConversationId || !conversationId) this.#clearValues();
        previousConversationId = conversationId;
        const previousLoad = this.#loading;
        this.#loading = this.#loadRecordAfter(() => previousLoad);
      }),
    );
  }

  /** Remove the form's actions and context from the page. */
  remove = (): void => {
    this.#isRemoved = true;
    combineCleanups(this.#cleanups.splice(0))();
  };

  /** Merge `values` into the form. This never submits it. */
  setValues = (values: Values): void => {
    this.#editedValues = { ...this.#editedValues, ...values };
    this.#updateState();
  };

  /** Restore the initial values, and allow one more submission. */
  reset = async (): Promise<void> => {
    const conversationId = this.#runtime.conversationId.get();
    if (conversationId) {
      const body: FormStep = { step: "reopen", values: {} };
      const path = getFormPath(conversationId, this.#options.name);
      await this.#runtime.transport.request("POST", path, body);
    }
    this.#clearValues();
  };

  /** Submit the form, unless it is incomplete or submitted. Concurrent calls share one request. */
  submit = async (): Promise<SubmitResult> => {
    await this.#loading;
    const { name } = this.#options;
    const { emitter } = this.#runtime;
    const { values, missing } = this.state.get();
    if (missing.length) return { ok: false, missing };
    this.#submission ??= this.#sendValues(values).then(
      ({ granted, result }) => {
        this.#updateState({ submitted: true, error: null });
        if (granted) emitter.emit("form:submitted", { name, values, result });
        return { ok: true, result };
      },
      (cause) => {
        const error = getErrorMessage(cause);
        this.#submission = undefined;
        this.#updateState({ error });
        emitter.emit("form:error", { name, error });
        return { ok: false, error };
      },
    );
    return this.#submission;
  };

  async #sendValues(values: Values): ReturnType<typeof submitValues> {
    const { name } = this.#options;
    const { transport } = this.#runtime;
    const target = this.#submitTarget;
    if (!target) throw new Error(`The form "${name}" has no \`submit\` URL or function.`);
    const conversationId = await transport.ensureConversation();
    return submitValues(transport, getFormPath(conversationId, name), target, values);
  }

  #clearValues(): void {
    this.#editedValues = {};
    this.#storedValues = {};
    this.#submission = undefined;
    if (this.#schema.properties) this.#updateState({ submitted: false, error: null });
  }

  /** Recompute the values and the missing fields, and merge `changes` into the state. */
  #updateState(changes?: Partial<FormState>): void {
    const values = coerceFields(this.#schema, {
      ...this.#options.initialValues,
      ...this.#storedValues,
      ...this.#editedValues,
    });
    const missing = getMissingFields(this.#schema, values);
    const complete = !missing.length && !!this.#schema.properties;
    this.state.set({ ...this.state.get(), values, missing, complete, ...changes });
    this.#runtime.emitter.emit("context:changed", undefined);
  }

  /** After `runPrerequisite`, fetch what the current conversation has stored for this form. */
  async #loadRecordAfter(runPrerequisite: () => Promise<void>): Promise<void> {
    const runtime = this.#runtime;
    const conversationId = runtime.conversationId.get();
    const releaseManifest = runtime.blockManifest();
    try {
      await runPrerequisite();
      const record = conversationId ? await this.#fetchRecord(conversationId) : undefined;
      if (conversationId !== runtime.conversationId.get()) return;
      this.#storedValues = record?.values ?? {};
      // A submission that created this conversation may have finished since the record was read.
      const submitted = this.#submission
        ? this.state.get().submitted
        : record?.status === "submitted";
      this.#updateState({ loading: false, submitted });
    } catch (error) {
      this.#updateState({ loading: false, error: getErrorMessage(error) });
    } finally {
      releaseManifest();
    }
  }

  #fetchRecord(conversationId: string): Promise<FormRecord> {
    return this.#runtime.transport.request("GET", getFormPath(conversationId, this.#options.name));
  }

  /** Fetch the server's definition if the options have no schema, and register the form. */
  async #loadDefinition(): Promise<void> {
    const { name, schema, description, submit } = this.#options;
    const definition = schema
      ? undefined
      : await this.#runtime.transport.request<FormDefinition>("GET", `/forms/${name}`);
    this.#schema = schema ?? definition?.schema ?? {};
    this.#submitTarget = submit ?? (definition?.submits ? "server" : undefined);
    this.#updateState();
    if (this.#isRemoved) return;
    this.#registerActionsAndContext(description ?? definition?.description ?? "");
  }

  #registerActionsAndContext(description: string): void {
    const runtime = this.#runtime;
    const { name, autoSubmit = true } = this.#options;
    const canSubmit = !!this.#submitTarget;
    this.#cleanups.push(
      runtime.actions.register({
        name: `update_${name}`,
        description: `Fill in the fields that the user has given so far. ${description}`.trim(),
        parameters: toUpdateParameters(this.#schema),
        lenient: true,
        handler: (values) => this.#applyAgentUpdate(values, canSubmit && autoSubmit),
      }),
      runtime.addContext({
        name: `form-schema:${name}`,
        description,
        data: this.#schema,
        stable: true,
      }),
      runtime.addContext(() => {
        const { values, missing, complete, submitted } = this.state.get();
        return { name: `form:${name}`, data: { values, missing, complete, submitted } };
      }),
    );
    if (canSubmit && !autoSubmit) {
      this.#cleanups.push(
        runtime.actions.register({
          name: `submit_${name}`,
          description: `Submit the form once it is complete. ${description}`.trim(),
          handler: this.submit,
        }),
      );
    }
  }

  /** Set the valid fields of `update`, and return the result of the `update_<name>` action. */
  async #applyAgentUpdate(update: Values, submitsWhenComplete: boolean): Promise<Values> {
    await this.#loading;
    if (this.state.get().submitted) {
      throw new Error("Not changed: the form has already been submitted.");
    }
    const accepted: Values = {};
    const rejected: Values = {};
    for (const [name, value] of Object.entries(coerceFields(this.#schema, update))) {
      // Some models send null for every field that they do not intend to set.
      if (value == null) continue;
      const fieldSchema = this.#schema.properties?.[name] ?? {};
      const error = isEmpty(value) ? undefined : findSchemaError(fieldSchema, value);
      if (error) rejected[name] = error;
      else accepted[name] = value;
    }
    this.setValues(accepted);
    const { values, missing } = this.state.get();
    if (Object.keys(rejected).length) return { ok: false, values, missing, rejected };
    const submission = submitsWhenComplete && !missing.length ? await this.submit() : undefined;
    return { ok: true, values, missing, submitted: submission?.ok, submitError: submission?.error };
  }
}

/** Return `schema` with every field optional, and without the nonstandard `requiredWhen`. */
function toUpdateParameters(schema: JsonSchema): JsonSchema {
  const fields = Object.entries(schema.properties ?? {});
  const properties = Object.fromEntries(
    fields.map(([name, { requiredWhen: _, ...standardKeywords }]) => [name, standardKeywords]),
  );
  return { ...schema, type: "object", properties, required: [] };
}
