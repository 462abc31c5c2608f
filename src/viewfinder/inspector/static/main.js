// The entry point: routing, and the form that asks for a token.

import { authEvents, storeToken } from "./api.js";
import { createConversationView } from "./conversation-view.js";
import { createElement, createErrorMessage, createNote, setChildren } from "./dom.js";
import { getRouteParameters } from "./routes.js";
import { createSidebar, markCurrentConversation } from "./sidebar.js";

const mainElement = createElement("main");

function renderRoute() {
  const hasNewToken = consumeTokenFromUrl();
  if (hasNewToken || !mainElement.isConnected) {
    setChildren(document.body, createSidebar(), mainElement);
  }
  const parameters = getRouteParameters();
  if (parameters.has("id")) {
    setChildren(mainElement, createConversationView(Object.fromEntries(parameters)));
  } else {
    const hint = createNote("Choose a conversation to see what its model saw.");
    setChildren(mainElement, createElement("div.center", hint));
  }
  markCurrentConversation();
}

/** Store the token in the URL's fragment or query, and remove it. Return whether there was one. */
function consumeTokenFromUrl() {
  const parameters = getRouteParameters();
  const token = parameters.get("token") ?? new URLSearchParams(location.search).get("token");
  if (!token) return false;
  storeToken(token);
  parameters.delete("token");
  const fragment = parameters.size > 0 ? `#${parameters}` : "";
  history.replaceState(null, "", `${location.pathname}${fragment}`);
  return true;
}

function showTokenForm({ detail: { hadToken } }) {
  const isFormShown = !mainElement.isConnected;
  if (isFormShown) return;
  const tokenInput = createElement("input", {
    type: "password",
    "aria-label": "Token",
    pattern: "\\s*[!-~]+\\s*", // A header value must be ASCII.
  });

  function submitToken(event) {
    event.preventDefault();
    storeToken(tokenInput.value.trim());
    renderRoute();
  }

  const form = createElement(
    "form.center",
    { onsubmit: submitToken },
    createElement("h1", "The inspector is for operators"),
    createNote("Open the link that the command printed, or enter an operator's token."),
    hadToken && createErrorMessage(new Error("That token was refused.")),
    createElement("div.row", tokenInput, createElement("button", "Open")),
  );
  setChildren(document.body, form);
  tokenInput.focus();
}

authEvents.addEventListener("unauthorized", showTokenForm);
addEventListener("hashchange", renderRoute);
renderRoute();
