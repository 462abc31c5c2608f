// The header of a conversation: its title, actions, totals, failure and open waits.

import { fetchJson, sendRequest } from "./api.js";
import {
  createAlert,
  createButton,
  createElement,
  createErrorMessage,
  createStatusBadge,
  downloadBlob,
} from "./dom.js";
import {
  formatDollars,
  formatInteger,
  formatJsonPreview,
  formatPercent,
  formatQuantity,
} from "./format.js";
import { buildConversationUrl } from "./routes.js";
import { getCachedTokens, getInputTokens, sumValues } from "./usage.js";

/** Return the children of the header of `conversation`. */
export function renderConversationHeader(conversation) {
  const { info, runs } = conversation;
  const title = createElement("h1.title", info.title ?? "Untitled");
  const failure = runs.at(-1)?.failure;
  return [
    createElement("div.row", title, createActionBar(conversation)),
    createMetadataRow(conversation),
    failure && createAlert("failed", "The last run failed", `${failure.error}: ${failure.message}`),
    (info.pending ?? []).map(createWaitAlert),
  ];
}

function createMetadataRow({ info, ticks, runs, forkedFromId }) {
  const inputTokens = sumValues(ticks, getInputTokens);
  const cachedPercent = formatPercent(sumValues(ticks, getCachedTokens), inputTokens);
  const hasCost = ticks.some((tick) => tick.cost != null);
  const items = [
    createStatusBadge(info.status),
    info.parent?.agent ?? info.agent,
    info.tenant && `tenant ${info.tenant}`,
    info.owner,
    createElement("code", info.id),
    createRelatedLink(info.agent, info.parent?.conversation, "parent conversation"),
    createRelatedLink(info.agent, forkedFromId, "forked from"),
    formatQuantity(runs.length, "run"),
    inputTokens > 0 && `${formatInteger(inputTokens)} tokens in, ${cachedPercent} cached`,
    hasCost && formatDollars(sumValues(ticks, (tick) => tick.cost)),
  ];
  const itemElements = items.filter(Boolean).map((item) => createElement("span", item));
  return createElement("div.metadata.dim", itemElements);
}

function createRelatedLink(agent, id, label) {
  return id && createElement("a", { href: buildConversationUrl({ agent, id }) }, label);
}

function createWaitAlert(wait) {
  const call = createElement("code", `${wait.name}(${formatJsonPreview(wait.arguments ?? {})})`);
  return createAlert("waiting", `Pending ${wait.kind ?? "approval"}`, call);
}

function createActionBar(conversation) {
  function createActionButton(label, action) {
    return createButton(label, async () => {
      try {
        await action(conversation);
      } catch (error) {
        actionBar.prepend(createErrorMessage(error));
      }
    });
  }

  const actionBar = createElement(
    "div.row",
    conversation.ticks.length > 0 && createActionButton("Fork from this tick", forkAtSelectedTick),
    createActionButton("Export recording", exportRecording),
  );
  return actionBar;
}

async function forkAtSelectedTick({ info, queryParameters, selectedTick }) {
  const tick = selectedTick.number;
  if (!confirm(`Copy ticks 1 to ${tick} into a new, idle conversation with no owner?`)) return;
  const { id } = await fetchJson("fork", { ...queryParameters, tick }, "POST");
  location.hash = buildConversationUrl({ agent: info.agent, id });
}

async function exportRecording({ info, queryParameters }) {
  const response = await sendRequest("recording", queryParameters);
  downloadBlob(await response.blob(), `${info.id}.json`);
}
