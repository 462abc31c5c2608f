// A tick's request and reply: as a diff from the previous tick, in full, or as the provider's JSON.

import { fetchJson, parseJson, sendRequest } from "./api.js";
import { createCard, createPartCard, renderMessageContent } from "./cards.js";
import {
  createBadge,
  createButton,
  createElement,
  createErrorMessage,
  createExpandButton,
  createNote,
  createTabList,
  downloadBlob,
  setChildren,
} from "./dom.js";
import { formatEstimate, formatInteger, formatJsonPreview, formatQuantity } from "./format.js";
import { ExpansionState, renderJsonMembers } from "./json-tree.js";
import { coalesceCalls } from "./scheduling.js";
import { renderDiffLines, renderLongText } from "./text.js";

const RENDERERS_BY_TAB = {
  Difference: renderDifference,
  Request: renderFullRequest,
  "Provider JSON": renderProviderBody,
};
const PARTS_PAGE_SIZE = 200;

// This state is at module level so that it persists when another conversation is opened.
const settingsExpansion = new ExpansionState();
const providerBodyExpansion = new ExpansionState(1);
let selectedTabName = "Difference";

/** Create the panel. Call `renderTick` with each tick and its detail from the API. */
export function createRequestPanel(conversation) {
  const tabList = createTabList(Object.keys(RENDERERS_BY_TAB), selectedTabName, selectTab);
  const body = createElement("div.scroll.body", { role: "tabpanel" });
  // A renderer may fetch data. Running one at a time keeps a stale result from arriving last.
  const scheduleRender = coalesceCalls(renderSelectedTab);
  let loadedTick = null;

  async function renderSelectedTab() {
    const renderTab = RENDERERS_BY_TAB[selectedTabName];
    try {
      setChildren(body, await renderTab(conversation, loadedTick.tick, loadedTick.detail));
    } catch (error) {
      setChildren(body, createErrorMessage(error));
    }
  }

  function selectTab(name) {
    selectedTabName = name;
    if (loadedTick) scheduleRender();
  }

  function renderTick(tick, detail) {
    loadedTick = { tick, detail };
    scheduleRender();
  }

  return { element: createElement("section.stack", tabList, body), renderTick };
}

function renderFullRequest(conversation, tick, detail) {
  const { head, hidden: hiddenCount, tail, settings } = detail;

  function createPartCards(parts) {
    return parts.map((part) => createPartCard(conversation, part));
  }

  function createEarlierPartsButton(remainingCount) {
    if (remainingCount <= 0) return null;
    const label = `Show earlier messages (${formatInteger(remainingCount)})`;
    return createExpandButton(label, async () => {
      const parts = await fetchJson("parts", {
        ...conversation.queryParameters,
        tick: tick.number,
        stop: head.length + remainingCount,
        count: Math.min(remainingCount, PARTS_PAGE_SIZE),
      });
      return [createEarlierPartsButton(remainingCount - parts.length), createPartCards(parts)];
    });
  }

  return [
    createElement("h3", "Request"),
    createCard(createElement("b", "settings"), renderJsonMembers(settings, settingsExpansion)),
    createPartCards(head),
    createEarlierPartsButton(hiddenCount),
    createPartCards(tail),
    renderReply(conversation, detail),
  ];
}

function renderDifference(conversation, tick, detail) {
  const { difference } = detail;
  if (!difference) return renderFullRequest(conversation, tick, detail);
  const omittedCount = difference.unshown;
  return [
    createElement("h3", `Since tick ${formatInteger(tick.number - 1)}`),
    createNote(describeCommonPrefix(difference)),
    createValueChangesCard("settings", difference.settings),
    createValueChangesCard("components", difference.tree),
    createValueChangesCard("state", difference.state),
    omittedCount > 0 && createNote(`Not listed: ${formatQuantity(omittedCount, "more change")}.`),
    difference.parts.map((change) => createPartChangeCard(conversation, change)),
    renderReply(conversation, detail),
  ];
}

function describeCommonPrefix({ kept: prefixTokens, lost: invalidatedTokens }) {
  const summary = `The first ${formatEstimate(prefixTokens)} tokens are the same`;
  if (invalidatedTokens === 0) return `${summary}.`;
  return `${summary}, and the cache loses the ${formatEstimate(invalidatedTokens)} after them.`;
}

function createPartChangeCard(conversation, { what: changeKind, part, lines }) {
  return createPartCard(conversation, part, {
    badge: createBadge(changeKind, changeKind),
    content: lines && renderDiffLines(lines),
  });
}

/** Create a card with the old and new value of each key in `changes`, or null if there is none. */
function createValueChangesCard(title, changes) {
  const lines = [];
  for (const [key, change] of Object.entries(changes)) {
    if ("old" in change) lines.push(`-${key}: ${JSON.stringify(change.old)}`);
    if ("new" in change) lines.push(`+${key}: ${JSON.stringify(change.new)}`);
  }
  if (lines.length === 0) return null;
  return createCard(createElement("b", title), renderDiffLines(lines));
}

function renderReply(conversation, { reply, results, partial: partialText }) {
  const heading = createElement("h3", "Reply");
  if (!reply) {
    if (!partialText) return null;
    return [heading, createCard(createElement("b", "cut short"), renderLongText(partialText))];
  }
  const labels = [
    createElement("b", "assistant"),
    createElement("span.grow"),
    `stop: ${reply.stop ?? "end"}`,
  ];
  return [
    heading,
    createCard(labels, renderMessageContent(conversation, reply.message)),
    results.map((result) => createResultCard(conversation, result)),
  ];
}

function createResultCard(conversation, { message, outcome, changes }) {
  const labels = [
    createElement("b", "result"),
    createElement("code", message.name),
    // The API omits the outcome "ok".
    outcome && createBadge(outcome, outcome === "pending" ? "waiting" : "failed"),
  ];
  return createCard(
    labels,
    renderMessageContent(conversation, message),
    changes && createElement("div.dim", `sets ${formatJsonPreview(Object.keys(changes))}`),
  );
}

async function renderProviderBody(conversation, tick) {
  const parameters = { ...conversation.queryParameters, tick: tick.number };
  const response = await sendRequest("body", parameters);
  const text = await response.text();
  const provenance =
    response.headers.get("x-built-by") === "agent"
      ? "Built from the log by the agent's model, as that is set up now."
      : "Built from the log alone, so without any settings that were given to the model itself.";
  const downloadButton = createButton("Download", () =>
    downloadBlob(new Blob([text]), `tick-${tick.number}.json`),
  );
  return [
    createElement("div.row", createElement("p.note.grow", provenance), downloadButton),
    createElement("div.text", renderJsonMembers(parseJson(text), providerBodyExpansion)),
  ];
}
