// The page's route, which is a query string in the URL's fragment.

/** Return the parameters of the current route. */
export function getRouteParameters() {
  return new URLSearchParams(location.hash.slice(1));
}

/** Return the URL of a conversation. `tickSelector` may have `tick`, `reply` or `seq`. */
export function buildConversationUrl({ agent, id }, tickSelector = {}) {
  return `#${new URLSearchParams({ agent, id, ...tickSelector })}`;
}
