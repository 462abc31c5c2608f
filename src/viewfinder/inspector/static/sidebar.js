// The lists across all conversations: the conversations, their open waits, and their feedback.

import { fetchJson } from "./api.js";
import {
  createBadge,
  createElement,
  createErrorMessage,
  createExpandButton,
  createNote,
  createStatusBadge,
  createTabList,
  setChildren,
} from "./dom.js";
import { formatAge, formatJsonPreview } from "./format.js";
import { buildConversationUrl, getRouteParameters } from "./routes.js";
import { startPolling } from "./scheduling.js";

const POLL_INTERVAL_MS = 2000;
/** An unchanged list is still rendered this often, to update the ages of its items. */
const AGE_REFRESH_INTERVAL_MS = 60_000;
const LISTS_BY_TAB = {
  Conversations: {
    path: "conversations",
    renderItem: createConversationItem,
    emptyMessage: "No conversations.",
  },
  Approvals: {
    path: "conversations",
    pendingOnly: true,
    renderItem: createWaitItems,
    emptyMessage: "Nothing is waiting.",
  },
  Feedback: { path: "feedback", renderItem: createFeedbackItem, emptyMessage: "No feedback." },
};

export function createSidebar() {
  let selectedTabName = "Conversations";
  const listContainer = createElement("div.scroll");
  const searchInput = createElement("input", {
    type: "search",
    placeholder: "Owner or conversation id",
    onchange: renderSelectedList,
  });
  const tenantInput = createElement("input", {
    type: "text",
    placeholder: "Tenant",
    onchange: renderSelectedList,
  });

  function renderSelectedList() {
    const inputValues = { search: searchInput.value.trim(), tenant: tenantInput.value.trim() };
    setChildren(listContainer, createList(LISTS_BY_TAB[selectedTabName], inputValues));
  }

  function selectTab(name) {
    selectedTabName = name;
    renderSelectedList();
  }

  renderSelectedList();
  return createElement(
    "nav",
    createElement("div.brand", createElement("img", { src: "icon.svg", alt: "" }), "Viewfinder"),
    createTabList(Object.keys(LISTS_BY_TAB), selectedTabName, selectTab),
    searchInput,
    tenantInput,
    listContainer,
  );
}

/** Highlight the items that link to the conversation of the current route. */
export function markCurrentConversation() {
  const currentId = getRouteParameters().get("id");
  for (const item of document.querySelectorAll("nav .item")) {
    item.ariaCurrent = item.dataset.id === currentId ? "page" : null;
  }
}

/** Create a list that polls its first page, until the user loads an older one. */
function createList({ path, pendingOnly = false, renderItem, emptyMessage }, inputValues) {
  const element = createElement("div");
  const filledInputs = Object.entries(inputValues).filter(([, value]) => value);
  const filters = { pending: pendingOnly, ...Object.fromEntries(filledInputs) };
  let renderedVersion = null;
  let hasLoadedOlderPage = false;

  function renderPage({ items, more: nextCursor }) {
    return [
      items.map(renderItem),
      nextCursor &&
        createExpandButton("Look in older conversations", () => loadOlderPage(nextCursor)),
    ];
  }

  async function loadOlderPage(cursor) {
    hasLoadedOlderPage = true; // A refresh would discard the older pages.
    return renderPage(await fetchJson(path, { ...filters, ...cursor }));
  }

  function renderFirstPage(page) {
    const message = page.more ? "None in the latest conversations." : emptyMessage;
    return [page.items.length === 0 && createNote(message), renderPage(page)];
  }

  async function refreshFirstPage() {
    if (hasLoadedOlderPage) return;
    const result = await fetchJson(path, filters).catch((error) => error);
    const version = `${Math.floor(Date.now() / AGE_REFRESH_INTERVAL_MS)}${JSON.stringify(result)}`;
    if (version === renderedVersion || hasLoadedOlderPage) return;
    renderedVersion = version;
    if (result instanceof Error) setChildren(element, createErrorMessage(result));
    else setChildren(element, renderFirstPage(result));
    markCurrentConversation();
  }

  startPolling(element, POLL_INTERVAL_MS, refreshFirstPage);
  return element;
}

/** Create a link to the conversation `info`, with a row for each truthy value in `details`. */
function createItem(info, { title, timestamp, details, tickSelector }) {
  return createElement(
    "a.item",
    { href: buildConversationUrl(info, tickSelector), "data-id": info.id },
    createElement(
      "div.row",
      createElement("span.title", title),
      createElement("span.dim", formatAge(timestamp)),
    ),
    details.filter(Boolean).map((detail) => createElement("div.detail", detail)),
  );
}

function createConversationItem(info) {
  return createItem(info, {
    title: info.title ?? info.id,
    timestamp: info.updated_at,
    details: [[createStatusBadge(info.status), joinLabels([info.agent, info.tenant, info.owner])]],
  });
}

function createWaitItems(info) {
  return (info.pending ?? []).map((wait) => {
    const badge = createBadge(wait.kind ?? "approval", "waiting");
    const assignee = wait.role ?? info.owner ?? "the owner";
    const callArguments = createElement("code", formatJsonPreview(wait.arguments ?? {}));
    return createItem(info, {
      title: wait.name,
      timestamp: wait.opened_at ?? info.updated_at,
      details: [[badge, joinLabels([`for ${assignee}`, info.tenant])], callArguments, info.title],
    });
  });
}

function createFeedbackItem({ conversation: info, report }) {
  // The application can record any JSON as feedback, so each field is converted to a string.
  const { message: replyId, rating, reasons, comment, by: author } = report.data ?? {};
  const badge = createBadge(`${rating ?? "report"}`, rating === "negative" ? "failed" : null);
  return createItem(info, {
    title: info.title ?? info.id,
    timestamp: report.at,
    details: [
      [badge, joinLabels([reasons, info.tenant, author].flat())],
      comment && createElement("q", `${comment}`),
    ],
    tickSelector: { seq: report.seq, reply: replyId ?? "" },
  });
}

function joinLabels(labels) {
  return labels.filter(Boolean).join(" · ");
}
