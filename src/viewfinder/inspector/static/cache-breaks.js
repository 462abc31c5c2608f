// Describes cache breaks, and lists the components that caused them.

import { createSourceLocation, getComponentName } from "./components.js";
import { createButton, createElement, createNote, createPanel, setChildren } from "./dom.js";
import { formatQuantity } from "./format.js";

const CAUSES_BY_KIND = {
  model: "The model changed.",
  tool: "changed the tools on offer.",
  system: "changed the system text.",
  section: "rewrote, moved or removed a section.",
  superseded: "had its superseded text dropped, to free tokens.",
  message: "changed or removed earlier messages.",
};

/** Describe the cache break of a tick. The text follows the component's name, if there is one. */
export function describeCacheBreak({ blame, compacted }) {
  if (compacted && blame.kind === "message") return "showed a compacted history.";
  return CAUSES_BY_KIND[blame.kind];
}

/** Render the name and source location of the component in `blame`, if it has one. */
export function renderBlamedComponent(blame) {
  if (!blame.source) return null;
  const name = createElement("b", { title: blame.source }, getComponentName(blame.source));
  return [name, " ", createSourceLocation(blame)];
}

/** Create the panel that groups the cache breaks of `conversation` by component and cause. */
export function createCacheBreaksPanel(conversation) {
  const { element, subtitle, body } = createPanel("Cache breaks");
  setChildren(subtitle, "in the whole conversation");

  function selectNextTick(ticks) {
    const nextTick = ticks.find((tick) => tick.number > conversation.selectedTick.number);
    conversation.selectTick((nextTick ?? ticks[0]).number);
  }

  function createGroupRow(ticks) {
    const component = renderBlamedComponent(ticks.at(-1).blame);
    const cause = createElement("span.dim", describeCacheBreak(ticks[0]));
    const button = createButton(formatQuantity(ticks.length, "tick"), () => selectNextTick(ticks), {
      title: "Go to the next of them",
    });
    const description = createElement("span.grow", component, " ", cause);
    return createElement("div.row.break-group", description, button);
  }

  function renderOutline() {
    const ticksByCause = Map.groupBy(
      conversation.ticks.filter((tick) => tick.blame),
      (tick) => `${tick.blame.source} ${describeCacheBreak(tick)}`,
    );
    const groups = [...ticksByCause.values()].sort((first, second) => second.length - first.length);
    if (groups.length > 0) setChildren(body, groups.map(createGroupRow));
    else setChildren(body, createNote("Each request began with the one before."));
  }

  return { element, renderOutline };
}
