/** Predefined actions. Each comes from a function, so that bundlers can drop the unused ones. */

import type { Action } from "./registry.js";
import type { JsonSchema, Values } from "./schema.js";

const STRING = { type: "string" };

const CONFIRM_DIALOG_TIMEOUT_MS = 300_000;
const GEOLOCATION_TIMEOUT_MS = 120_000;
const HIGHLIGHT_DURATION_MS = 3000;

interface HelperDefinition<Params> extends Omit<Action<Params>, "parameters"> {
  required?: Record<string, JsonSchema>;
  optional?: Record<string, JsonSchema>;
}

/** Build an action from the schemas of its `required` and `optional` parameters. */
function createHelper<Params>({
  required = {},
  optional,
  ...action
}: HelperDefinition<Params>): Action<Params> {
  const properties = { ...required, ...optional };
  return { ...action, parameters: { type: "object", properties, required: Object.keys(required) } };
}

function createEnumSchema(choices: readonly string[]): JsonSchema {
  return { ...STRING, enum: choices };
}

/** Return `allowList`, which is the option `optionName`. Throws if it is missing or empty. */
function requireAllowList(
  allowList: readonly string[] | undefined,
  optionName: string,
): readonly string[] {
  if (Array.isArray(allowList) && allowList.length) return allowList;
  throw new Error(
    `\`${optionName}\` must be a non-empty array. ` +
      `List what the agent may use, as in {${optionName}: ["..."]}.`,
  );
}

/** Return an allow-list as an `enum`, which the server and the browser both enforce. */
function createAllowListSchema(
  allowList: readonly string[] | undefined,
  optionName: string,
): JsonSchema {
  return createEnumSchema(requireAllowList(allowList, optionName));
}

function requireElement(selector: string): HTMLElement {
  const element = document.querySelector<HTMLElement>(selector);
  if (!element) throw new Error(`Nothing on the page matches ${selector}.`);
  return element;
}

/** Return a copy of `action` that calls `handler`. */
export function withHandler<Params>(
  action: Action<Params>,
  handler: Action<Params>["handler"],
): Action<Params> {
  return { ...action, handler };
}

type Toast = { message: string; type?: string; duration?: number };

/** Create the action `show_toast`, which calls `show`. */
export function showToast(show?: (toast: Toast) => unknown) {
  return createHelper<Toast>({
    name: "show_toast",
    description: "Show a short message.",
    required: { message: STRING },
    optional: {
      type: createEnumSchema(["info", "success", "warning", "error"]),
      duration: { type: "number", description: "Milliseconds" },
    },
    async handler(toast) {
      await show?.(toast);
      return { shown: !!show };
    },
  });
}

/** Create the action `show_notification`, which requests the browser's permission first. */
export function showNotification() {
  return createHelper<{ title: string; body?: string }>({
    name: "show_notification",
    description: "Show a system notification.",
    required: { title: STRING },
    optional: { body: STRING },
    async handler({ title, body }) {
      const isGranted = (await Notification.requestPermission()) === "granted";
      if (isGranted) new Notification(title, { body });
      return { shown: isGranted };
    },
  });
}

/** Create the action `open_url`, limited to `origins` such as `https://example.com`. */
export function openUrl(options: { origins: readonly string[] }) {
  const origins = requireAllowList(options?.origins, "origins").map((url) => new URL(url).origin);
  const originList = origins.join(" or ");
  return createHelper<{ url: string }>({
    name: "open_url",
    description: `Open a URL of ${originList} in a new tab.`,
    required: { url: STRING },
    handler({ url }) {
      const { origin, protocol, href } = new URL(url, location.href);
      // A `blob:` URL has the origin of the page that created it.
      if (!/^https?:/.test(protocol) || !origins.includes(origin)) {
        throw new Error(`Only URLs of ${originList} may be opened.`);
      }
      window.open(href, "_blank", "noopener,noreferrer");
      return { url: href };
    },
  });
}

/** Create the action `copy_to_clipboard`. */
export function copyToClipboard() {
  return createHelper<{ text: string }>({
    name: "copy_to_clipboard",
    description: "Copy text.",
    required: { text: STRING },
    handler: ({ text }) => navigator.clipboard.writeText(text),
  });
}

/** Create the action `set_theme`, which sets `data-theme` and the class `dark` on `<html>`. */
export function setTheme() {
  return createHelper<{ theme: string }>({
    name: "set_theme",
    description: "Set the colour theme.",
    required: { theme: createEnumSchema(["light", "dark", "system"]) },
    handler({ theme }) {
      const root = document.documentElement;
      const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
      root.dataset.theme = theme;
      root.classList.toggle("dark", theme === "system" ? prefersDark : theme === "dark");
      return { theme };
    },
  });
}

/** Create the action `show_confirm_dialog`, which calls the browser's `confirm`. */
export function showConfirmDialog() {
  return createHelper<{ message: string }>({
    name: "show_confirm_dialog",
    description: "Ask the user a yes-or-no question.",
    required: { message: STRING },
    timeoutMs: CONFIRM_DIALOG_TIMEOUT_MS,
    handler: ({ message }) => ({ confirmed: confirm(message) }),
  });
}

/** Create the action `get_user_location`, which returns the coordinates and their accuracy. */
export function getUserLocation() {
  return createHelper<Values>({
    name: "get_user_location",
    description: "Find where the user is.",
    timeoutMs: GEOLOCATION_TIMEOUT_MS,
    async handler() {
      const { coords } = await new Promise<GeolocationPosition>((resolve, reject) =>
        navigator.geolocation.getCurrentPosition(resolve, reject),
      );
      return { latitude: coords.latitude, longitude: coords.longitude, accuracy: coords.accuracy };
    },
  });
}

/** Create the action `scroll_to_element`. */
export function scrollToElement() {
  return createHelper<{ selector: string; behavior?: ScrollBehavior }>({
    name: "scroll_to_element",
    description: "Scroll to the element with a CSS selector.",
    required: { selector: STRING },
    optional: { behavior: createEnumSchema(["smooth", "instant"]) },
    handler({ selector, behavior = "smooth" }) {
      requireElement(selector).scrollIntoView({ behavior });
    },
  });
}

/** Create the action `highlight_element`, which scrolls to an element and outlines it. */
export function highlightElement() {
  return createHelper<{ selector: string; color?: string }>({
    name: "highlight_element",
    description: "Point out the element with a CSS selector.",
    required: { selector: STRING },
    optional: { color: STRING },
    handler({ selector, color = "orange" }) {
      const element = requireElement(selector);
      const outline = `3px solid ${color}`;
      element.scrollIntoView({ behavior: "smooth", block: "center" });
      element.animate({ outline: [outline, outline] }, HIGHLIGHT_DURATION_MS);
    },
  });
}

/** Create the action `set_local_storage`, limited to `keys`. */
export function setLocalStorage(options: { keys: readonly string[] }) {
  return createHelper<{ key: string; value: string }>({
    name: "set_local_storage",
    description: "Store a value in the browser.",
    required: { key: createAllowListSchema(options?.keys, "keys"), value: STRING },
    handler: ({ key, value }) => localStorage.setItem(key, value),
  });
}

/** Create the action `get_local_storage`, limited to `keys`. */
export function getLocalStorage(options: { keys: readonly string[] }) {
  return createHelper<{ key: string }>({
    name: "get_local_storage",
    description: "Read a value that is stored in the browser.",
    required: { key: createAllowListSchema(options?.keys, "keys") },
    handler({ key }) {
      const value = localStorage.getItem(key);
      return { key, value, found: value !== null };
    },
  });
}

function isFillable(input: HTMLInputElement): boolean {
  return !/hidden|password|file/.test(input.type) && !input.readOnly && !input.disabled;
}

function fillInput(input: HTMLInputElement, value: unknown): void {
  if (input.type === "checkbox" || input.type === "radio") {
    const shouldBeChecked = [value]
      .flat()
      .some((item) => item === true || `${item}` === input.value);
    if (input.checked !== shouldBeChecked) input.click();
    return;
  }
  // React ignores a value that is set through the element's own property, so use the prototype's.
  Reflect.set(Object.getPrototypeOf(input), "value", `${value ?? ""}`, input);
  for (const type of ["input", "change"]) input.dispatchEvent(new Event(type, { bubbles: true }));
}

/** Set the inputs of `form` by name. Throws, and sets none, if `values` has an unknown name. */
function fillForm(form: HTMLFormElement, values: Values): void {
  const allInputs = form.querySelectorAll<HTMLInputElement>("input,select,textarea");
  const inputs = [...allInputs].filter(isFillable);
  const names = inputs.map((input) => input.name);
  const unknownName = Object.keys(values).find((name) => !names.includes(name));
  if (unknownName) throw new Error(`No input ${unknownName}. Use: ${names}.`);
  for (const input of inputs) {
    if (Object.hasOwn(values, input.name)) fillInput(input, values[input.name]);
  }
}

/**
 * Create the action `submit_form`, limited to the forms in `selectors`. It never sets hidden,
 * password or file inputs.
 */
export function submitForm(options: { selectors: readonly string[] }) {
  return createHelper<{ selector: string; values?: Values }>({
    name: "submit_form",
    description: "Fill in a form's inputs by name, and submit it.",
    required: { selector: createAllowListSchema(options?.selectors, "selectors") },
    optional: { values: { type: "object" } },
    handler({ selector, values = {} }) {
      const form = requireElement(selector) as HTMLFormElement;
      fillForm(form, values);
      const invalidInput = form.querySelector<HTMLInputElement>(":invalid:not(fieldset)");
      if (invalidInput) {
        throw new Error(`Not submitted. ${invalidInput.name}: ${invalidInput.validationMessage}`);
      }
      form.requestSubmit();
      return { submitted: true };
    },
  });
}

/** Create the action `track_event`, which calls `track`. */
export function trackEvent(track: (event: string, properties?: Values) => unknown = console.log) {
  return createHelper<{ event: string; properties?: Values }>({
    name: "track_event",
    description: "Record an analytics event.",
    required: { event: STRING },
    optional: { properties: { type: "object" } },
    async handler({ event, properties }) {
      await track(event, properties);
    },
  });
}
