/** What the page reveals of its URL. The query and the fragment may contain secrets. */

const FNV_OFFSET_BASIS = 0x811c9dc5;
const FNV_PRIME = 0x1000193;

/** Return the path that a router sees, including a hash router. It has no query. */
export function getCurrentPath(): string {
  const hashRouterPath = /^#(\/[^?]*)/.exec(globalThis.location?.hash)?.[1];
  return hashRouterPath ?? globalThis.location?.pathname ?? "";
}

/** Return the current path and the document's title. */
export function getPathAndTitle(): { path: string; title: string | undefined } {
  return { path: getCurrentPath(), title: globalThis.document?.title };
}

/** Return the FNV-1a hash of the whole URL, which is only used to detect navigation. */
export function getUrlHash(): string {
  let hash = FNV_OFFSET_BASIS;
  for (const character of globalThis.location?.href ?? "") {
    hash = Math.imul(hash ^ character.charCodeAt(0), FNV_PRIME);
  }
  return (hash >>> 0).toString(36);
}
