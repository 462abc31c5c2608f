// The view of one conversation. It polls the outline, and loads the selected tick into the panels.

import { fetchJson } from "./api.js";
import { createCacheBreaksPanel } from "./cache-breaks.js";
import { createContextPanel } from "./context-panel.js";
import { renderConversationHeader } from "./conversation-header.js";
import { ConversationModel } from "./conversation-model.js";
import { createElement, createErrorMessage, createNote, setChildren } from "./dom.js";
import { handleNavigationKey } from "./navigation.js";
import { createRequestPanel } from "./request-panel.js";
import { buildConversationUrl } from "./routes.js";
import { coalesceCalls, startPolling } from "./scheduling.js";
import { createScrubber } from "./scrubber.js";
import { renderTickAlerts, renderTickSummary } from "./tick-summary.js";
import { createTreePanel } from "./tree-panel.js";
import { createWaterfallPanel } from "./waterfall-panel.js";

const POLL_INTERVAL_MS = 1000;
/** Browsers rate-limit `history.replaceState`. */
const URL_UPDATE_DELAY_MS = 200;

/** Create the view of conversation `id`. `tickSelector` selects the tick that is shown first. */
export function createConversationView({ agent, id, ...tickSelector }) {
  const conversation = new ConversationModel({ agent, id });

  const scrubber = createScrubber(conversation);
  const contextPanel = createContextPanel(conversation);
  const treePanel = createTreePanel(conversation);
  const cacheBreaksPanel = createCacheBreaksPanel(conversation);
  const requestPanel = createRequestPanel(conversation);
  const waterfallPanel = createWaterfallPanel(conversation);

  const header = createElement("header.top");
  const errorContainer = createElement("div.inset");
  const emptyNotice = createElement("div.inset");
  const tickSummary = createElement("div.metadata.inset");
  const tickAlerts = createElement("div");
  const columns = createElement(
    "div.columns",
    createElement("div.scroll", contextPanel.element, treePanel.element, cacheBreaksPanel.element),
    createElement("div.stack", requestPanel.element, waterfallPanel.element),
  );
  const body = createElement("div.stack", scrubber.element, tickSummary, tickAlerts, columns);
  body.hidden = true;
  const element = createElement("div.stack", header, errorContainer, emptyNotice, body);

  // At most one request is in flight, so that scrubbing does not queue a request for each tick.
  const scheduleTickLoad = coalesceCalls(loadSelectedTick);
  let urlUpdateTimer;

  function renderSelection() {
    scrubber.renderSelection();
    waterfallPanel.renderSelection();
    setChildren(tickSummary, renderTickSummary(conversation));
    setChildren(tickAlerts, renderTickAlerts(conversation));
    scheduleTickLoad();
    clearTimeout(urlUpdateTimer);
    urlUpdateTimer = setTimeout(updateUrl, URL_UPDATE_DELAY_MS);
  }

  function updateUrl() {
    if (!element.isConnected) return;
    const { info, isFollowingLatest, selectedTick } = conversation;
    const url = buildConversationUrl(info, isFollowingLatest ? {} : { tick: selectedTick.number });
    history.replaceState(null, "", url);
  }

  async function loadSelectedTick() {
    const tick = conversation.selectedTick;
    columns.ariaBusy = "true";
    try {
      const parameters = { ...conversation.queryParameters, tick: tick.number };
      const detail = await fetchJson("tick", parameters);
      for (const panel of [contextPanel, treePanel, requestPanel]) panel.renderTick(tick, detail);
      columns.dataset.tick = tick.number;
      if (columns.hidden) errorContainer.replaceChildren();
      columns.hidden = false;
    } catch (error) {
      // The panels still show a different tick. The next poll retries the load.
      columns.hidden = true;
      setChildren(errorContainer, createErrorMessage(error));
    }
    columns.ariaBusy = "false";
  }

  function applyOutlineUpdate(update) {
    const isFirstUpdate = !conversation.info;
    const wasFollowingLatest = conversation.isFollowingLatest;
    conversation.applyOutlineUpdate(update);

    const { ticks, selectedTick } = conversation;
    const isEmpty = ticks.length === 0;
    setChildren(header, renderConversationHeader(conversation));
    setChildren(
      emptyNotice,
      isEmpty && createNote("No model has been called in this conversation."),
    );
    body.hidden = isEmpty;
    scrubber.renderOutline();
    cacheBreaksPanel.renderOutline();

    const linkedNumber = isFirstUpdate && findTickNumber(ticks, tickSelector);
    const defaultNumber = wasFollowingLatest ? ticks.length : selectedTick.number;
    conversation.selectTick(linkedNumber || defaultNumber);
  }

  async function pollOutline() {
    try {
      const parameters = { ...conversation.queryParameters, after: conversation.seq };
      const update = await fetchJson("outline", parameters);
      const hasTickLoadFailed = columns.hidden;
      if (hasTickLoadFailed) scheduleTickLoad();
      else errorContainer.replaceChildren();

      const { info, seq } = conversation;
      const wasIdReused = info && update.info.created_at !== info.created_at;
      if (wasIdReused) location.reload();
      else if (update.seq !== seq) applyOutlineUpdate(update);
    } catch (error) {
      setChildren(errorContainer, createErrorMessage(error));
    }
  }

  conversation.addEventListener("select", renderSelection);
  // Assigning the property removes the previous view's handler.
  document.onkeydown = (event) => {
    if (element.isConnected) handleNavigationKey(conversation, event);
  };
  startPolling(element, POLL_INTERVAL_MS, pollOutline);
  return element;
}

/** Resolve a link's tick number, reply id or event sequence number, in that order, to a tick. */
function findTickNumber(ticks, { tick: tickNumber, reply: replyId, seq }) {
  const tickWithReply = replyId && ticks.find((tick) => tick.reply === replyId);
  const linkedTick = tickWithReply || ticks.findLast((tick) => tick.seq <= seq);
  return Number.parseInt(tickNumber, 10) || linkedTick?.number;
}
