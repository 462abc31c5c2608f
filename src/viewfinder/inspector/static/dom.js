// All elements are created here, and data is only ever inserted as text nodes.

const OBJECT_URL_LIFETIME_MS = 60_000;

/**
 * Create an element, as in `createElement("div.row", { title }, ...children)`.
 *
 * The attributes object is optional. Its `style` is an object, and its `on…` keys are handlers.
 */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (classNames.length > 0) element.className = classNames.join(" ");
  if (children[0]?.constructor === Object) setAttributes(element, children.shift());
  setChildren(element, children);
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
}

/** Replace the children of `element`. Arrays are flattened, and falsy values but 0 are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(createFragment(children));
}

function createFragment(...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) fragment.append(child);
  }
  return fragment;
}

export function createButton(label, onclick, attributes = {}) {
  return createElement("button", { type: "button", onclick, ...attributes }, label);
}

export function createNote(...children) {
  return createElement("p.note", children);
}

export function createErrorMessage(error) {
  return createElement("p.error", { role: "alert" }, error.message);
}

/** Create a badge. `variant` is an optional CSS class that sets its color. */
export function createBadge(label, variant) {
  return createElement(variant ? `span.badge.${variant}` : "span.badge", label);
}

/** Create a badge for a conversation's `status`, which the API omits when it is "idle". */
export function createStatusBadge(status) {
  return status && createBadge(status, status);
}

/** Create a full-width message. `variant` is a CSS class that sets its color. */
export function createAlert(variant, title, ...children) {
  const content = createElement("span", children);
  return createElement(`div.alert.${variant}`, createElement("b", title), content);
}

/** Create a titled region. The caller fills its `subtitle` and `body`. */
export function createPanel(title) {
  const subtitle = createElement("span.dim");
  const body = createElement("div.body");
  const header = createElement("header", createElement("h2", title), subtitle);
  const element = createElement("section.panel", { "aria-label": title }, header, body);
  return { element, subtitle, body };
}

/** Create a tab for each of `names`. `onSelect` is called with the name of a clicked tab. */
export function createTabList(names, selectedName, onSelect) {
  const tabs = names.map((name) => {
    const attributes = { role: "tab", "aria-selected": name === selectedName };
    return createButton(name, (event) => selectTab(event.currentTarget, name), attributes);
  });

  function selectTab(selectedTab, name) {
    for (const tab of tabs) tab.ariaSelected = String(tab === selectedTab);
    onSelect(name);
  }

  return createElement("div.tabs", { role: "tablist" }, tabs);
}

/** Create a button that is replaced, on click, by the result of `loadContent` or by its error. */
export function createExpandButton(label, loadContent) {
  const button = createButton(label, expandContent, { class: "expand" });

  async function expandContent() {
    button.disabled = true;
    try {
      button.replaceWith(createFragment(await loadContent()));
    } catch (error) {
      button.replaceWith(createErrorMessage(error));
    }
  }

  return button;
}

/** Make the browser save `blob` as `filename`. */
export function downloadBlob(blob, filename) {
  const url = URL.createObjectURL(blob);
  createElement("a", { href: url, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MS);
}
