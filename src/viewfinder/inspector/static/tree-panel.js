// The tree of mounted components, with their props and state.

import {
  createSourceLocation,
  createSwatch,
  getComponentName,
  getParentPath,
} from "./components.js";
import { createBadge, createElement, createPanel, setChildren } from "./dom.js";
import { formatQuantity } from "./format.js";
import { createJsonNode, ExpansionState } from "./json-tree.js";

/** Create the panel. Call `renderTick` with each tick and its detail from the API. */
export function createTreePanel({ palette }) {
  const { element, subtitle, body } = createPanel("Components");
  const stateExpansion = new ExpansionState();

  function createStateRows(keys, { state, difference }) {
    return keys.map((key) => {
      const hasChanged = difference?.state[key];
      const node = createJsonNode(key, state[key], stateExpansion.getChild(key));
      return createElement(hasChanged ? "div.state.changed" : "div.state", node);
    });
  }

  function createTree(tick, detail) {
    const pathsInRequest = new Set(detail.shares.map((share) => share.source));
    const rootList = createElement("ul.tree");
    const childListsByPath = new Map();
    // Async components mount late, so the mounts are not in tree order. A parent does come first.
    for (const mount of detail.tree) {
      const color = pathsInRequest.has(mount.path) ? palette.getColor(mount.path) : "var(--border)";
      const row = createMountRow(mount, { color, isBlamed: tick.blame?.source === mount.path });
      const stateRows = createStateRows(mount.state ?? [], detail);
      const childList = createElement("ul");
      const parentList = childListsByPath.get(getParentPath(mount.path)) ?? rootList;
      parentList.append(
        createElement("li", row, createElement("div.subtree", stateRows, childList)),
      );
      childListsByPath.set(mount.path, childList);
    }
    return rootList;
  }

  function renderTick(tick, detail) {
    const mountedKeys = new Set(detail.tree.flatMap((mount) => mount.state ?? []));
    const orphanedKeys = Object.keys(detail.state).filter((key) => !mountedKeys.has(key));
    setChildren(subtitle, formatQuantity(detail.tree.length, "component"));
    setChildren(
      body,
      createTree(tick, detail),
      orphanedKeys.length > 0 && createElement("h3", "State of no mounted component"),
      createStateRows(orphanedKeys, detail),
    );
  }

  return { element, renderTick };
}

function createMountRow(mount, { color, isBlamed }) {
  const props = Object.entries(mount.props ?? {}).map(
    ([name, value]) => `${name}=${JSON.stringify(value)} `,
  );
  return createElement(
    "div.row",
    createSwatch(color),
    createElement("b", getComponentName(mount.path)),
    createElement("code.grow.dim", props),
    isBlamed && createBadge("cache break", "failed"),
    createSourceLocation(mount),
  );
}
