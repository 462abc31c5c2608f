// A collapsible JSON tree. A node's children are created only when it is first expanded.

import { createElement, createExpandButton } from "./dom.js";
import { formatInteger, formatJsonPreview } from "./format.js";
import { renderLongText } from "./text.js";

const PAGE_SIZE = 50;
const MAX_PREVIEW_ITEMS = 20;

/** Whether one node of a tree is expanded. The state outlives the DOM, so it persists over ticks. */
export class ExpansionState {
  #children = new Map();
  #expandedDepth;

  /** The node and its descendants are initially expanded, down to `expandedDepth` levels below. */
  constructor(expandedDepth = 0) {
    this.#expandedDepth = expandedDepth;
    this.isExpanded = expandedDepth >= 0;
  }

  getChild(key) {
    if (!this.#children.has(key)) {
      this.#children.set(key, new ExpansionState(this.#expandedDepth - 1));
    }
    return this.#children.get(key);
  }

  setExpanded(isExpanded) {
    this.isExpanded = isExpanded;
  }
}

/** Create the node for `key` and `value`. An undefined `value` is state that has its default. */
export function createJsonNode(key, value, expansion) {
  const label = createElement("span.key", `${key}: `);
  if (value === undefined) {
    return createElement("div.json", label, createElement("span.dim", "its default"));
  }
  if (!hasMembers(value)) {
    return createElement("div.json", label, renderLongText(JSON.stringify(value)));
  }

  const previewValue = Array.isArray(value) ? value.slice(0, MAX_PREVIEW_ITEMS) : value;
  const preview = createElement("span.preview", formatJsonPreview(previewValue));
  const details = createElement("details.json", createElement("summary", label, preview));
  let hasRenderedMembers = false;

  function renderMembersIfOpen() {
    if (!details.open || hasRenderedMembers) return;
    hasRenderedMembers = true;
    details.append(createElement("div", renderJsonMembers(value, expansion)));
  }

  details.ontoggle = () => {
    expansion.setExpanded(details.open);
    renderMembersIfOpen();
  };
  details.open = expansion.isExpanded;
  renderMembersIfOpen();
  return details;
}

/** Return the nodes for the last page of `keys` of `value`, after a button for earlier pages. */
export function renderJsonMembers(value, expansion, keys = Object.keys(value)) {
  const earlierKeys = keys.slice(0, -PAGE_SIZE);
  return [
    earlierKeys.length > 0 &&
      createExpandButton(`Show earlier (${formatInteger(earlierKeys.length)})`, () =>
        renderJsonMembers(value, expansion, earlierKeys),
      ),
    keys.slice(-PAGE_SIZE).map((key) => createJsonNode(key, value[key], expansion.getChild(key))),
  ];
}

function hasMembers(value) {
  const isContainer = typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
  return isContainer && Object.keys(value).length > 0;
}
