/** Hooks that register actions, routes, controls, context and forms while a component is mounted. */

import { type ReactNode, useEffect, useMemo, useRef, useState, useSyncExternalStore } from "react";
import { type Cleanup, combineCleanups, suppressErrors } from "../common/callbacks.js";
import type { Store } from "../common/store.js";
import type { Confirmation } from "../page/confirmation.js";
import { type ContextSource, evaluateContextSource } from "../page/context.js";
import type { Control } from "../page/controls.js";
import { type Form, type FormOptions, type FormState, INITIAL_FORM_STATE } from "../page/forms.js";
import type { Route } from "../page/navigation.js";
import type { Page } from "../page/page.js";
import { type Action, type AnyAction, describeAction } from "../page/registry.js";
import type { Values } from "../page/schema.js";
import type { StateOptions } from "../page/state.js";
import { useClient, useLatestRef } from "./context.js";

type FormMethods = Pick<Form, "setValues" | "reset" | "submit">;

/** Return the page of the provider's client. */
export function usePage(): Page {
  return useClient().page;
}

/**
 * Call `registerValue` on mount, and again whenever the JSON of `definition` changes. Functions in
 * `definition` are not compared: the registration must reach them through `getLatest`, which
 * returns the latest render's `value`.
 */
function useRegistration<T>(
  value: T,
  definition: unknown,
  registerValue: (page: Page, getLatest: () => T) => Cleanup[],
): void {
  const page = usePage();
  const latestValue = useLatestRef(value);
  const definitionJson = JSON.stringify(definition, (_key, item) =>
    typeof item === "function" ? true : item,
  );
  // biome-ignore lint/correctness/useExhaustiveDependencies: `definitionJson` covers the others.
  useEffect(
    () => combineCleanups(registerValue(page, () => latestValue.current)),
    [page, definitionJson],
  );
}

/** Emit `context:changed` whenever the JSON of `value` changes. */
function useContextChangeEvent(value: unknown): void {
  const client = useClient();
  const json = suppressErrors(() => JSON.stringify(value));
  // biome-ignore lint/correctness/useExhaustiveDependencies: `json` is the effect's trigger.
  useEffect(() => client.emit("context:changed", undefined), [client, json]);
}

/** Offer `actions` while the component is mounted. Calls use the latest render's handlers. */
export function useActions(actions: readonly AnyAction[] = []): void {
  const definitions = actions.map((action) => [describeAction(action), action.maxResultBytes]);
  useRegistration(actions, definitions, (page, getLatest) =>
    actions.map((action, index) =>
      page.action({
        ...action,
        handler: (params, call) => (getLatest()[index] ?? action).handler(params, call),
      }),
    ),
  );
}

/** Offer `action` while the component is mounted. Calls use the latest render's handler. */
export function useAction<Params = Values>(action: Action<Params>): void {
  useActions([action]);
}

/** Let the agent open any of `routes` through `navigate`, which is the router's function. */
export function useNavigation(navigate: (path: string) => unknown, routes: readonly Route[]): void {
  // A router's own table may have other fields, such as elements, that cannot be serialized.
  const definitions = routes.map(({ name, path, description }) => ({ name, path, description }));
  useRegistration(navigate, definitions, (page, getLatest) => [
    page.navigation((path) => getLatest()(path), definitions),
  ]);
}

/** Let the agent read and set `controls`, and read the rows in `options.data`. */
export function usePageState(controls: readonly Control[], options: StateOptions = {}): void {
  const { data } = options;
  useRegistration({ controls, data }, [controls, options], (page, getLatest) => {
    const liveControls = controls.map((control): Control => {
      const getLatestControl = () =>
        getLatest().controls.find(({ name }) => name === control.name) ?? control;
      return {
        ...control,
        get: control.get && (() => getLatestControl().get?.()),
        set: (value) => getLatestControl().set(value),
      };
    });
    const liveData = data && {
      ...data,
      get: () => getLatest().data?.get(),
      isLoading: data.isLoading && (() => !!getLatest().data?.isLoading?.()),
    };
    return [page.state(liveControls, { ...options, data: liveData })];
  });
  useContextChangeEvent(controls.map((control) => suppressErrors(() => control.get?.())));
}

/**
 * Add `source` to the model's context while the component is mounted, in place of an earlier one
 * with the same `key`. A function is called each time the context is read.
 */
export function usePageContext(source: ContextSource | null, key?: string): void {
  useRegistration(source, key, (page, getLatest) => [
    page.context((isForMessage) => evaluateContextSource(getLatest(), isForMessage), key),
  ]);
  useContextChangeEvent(source);
}

/** Let the agent fill in `forms` while the component is mounted. `onAdd` receives each `Form`. */
export function useForms(forms: readonly FormOptions[] = [], onAdd?: (form: Form) => void): void {
  const definitions = forms.map(({ initialValues: _, ...definition }) => definition);
  useRegistration(forms, definitions, (page, getLatest) =>
    forms.map((options, index) => {
      function callLatestSubmit(values: Values) {
        const latestOptions = getLatest()[index] ?? options;
        return (latestOptions.submit as (values: Values) => unknown)(values);
      }
      const hasSubmitFunction = typeof options.submit === "function";
      const form = page.form(
        hasSubmitFunction ? { ...options, submit: callLatestSubmit } : options,
      );
      onAdd?.(form);
      return form.remove;
    }),
  );
}

/** Let the agent fill in a form. Returns its current state, with `setValues`, `reset` and `submit`. */
export function useForm(options: FormOptions): FormState & FormMethods {
  const formRef = useRef<Form>(null);
  const [state, setState] = useState({
    ...INITIAL_FORM_STATE,
    values: options.initialValues ?? {},
  });
  useForms([options], (form) => {
    formRef.current = form;
    setState(form.state.get());
    form.state.subscribe((newState) => {
      if (formRef.current === form) setState(newState);
    });
  });
  const methods = useMemo<FormMethods>(
    () => ({
      setValues: (values) => formRef.current?.setValues(values),
      reset: async () => formRef.current?.reset(),
      submit: async () => formRef.current?.submit() ?? { ok: false },
    }),
    [],
  );
  return { ...state, ...methods };
}

/** Return the value of `store`, and render again when it changes. */
export function useStore<T>(store: Store<T>): T {
  return useSyncExternalStore(store.subscribe, store.get, () => store.initial);
}

/** Return the call that is waiting for the user's confirmation, or null. */
export function useConfirmation(): Confirmation | null {
  return useStore(usePage().confirmation);
}

/** Renders its `children` function while a call is waiting for the user's confirmation. */
export function ConfirmationDialog(props: { children(call: Confirmation): ReactNode }): ReactNode {
  const confirmation = useConfirmation();
  return confirmation && props.children(confirmation);
}
