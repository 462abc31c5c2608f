// The client of the inspector's API. URLs are relative, so the page works under any prefix.

const TOKEN_STORAGE_KEY = `viewfinder-inspector ${location.pathname}`;
const UNAUTHORIZED_STATUSES = [401, 403];
/** Matches JSON that may contain an integer above 2^53, which has at least 16 digits. */
const LARGE_INTEGER_PATTERN = /[:,[]-?\d{16}/;

/** Dispatches "unauthorized", with `detail.hadToken`, when the server rejects a request. */
export const authEvents = new EventTarget();

/** Store the bearer token for this tab's later requests. */
export function storeToken(token) {
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** Request `api/${path}` and return the response. Throws an error with a message for the user. */
export async function sendRequest(path, parameters = {}, method = "GET") {
  const token = sessionStorage.getItem(TOKEN_STORAGE_KEY);
  const headers = { "x-viewfinder-inspector": "1" };
  if (token) headers.authorization = `Bearer ${token}`;

  let response;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { method, headers });
  } catch (cause) {
    throw new Error("The server cannot be reached. Check that it is still running.", { cause });
  }
  if (response.ok) return response;

  if (UNAUTHORIZED_STATUSES.includes(response.status)) {
    const detail = { hadToken: Boolean(token) };
    authEvents.dispatchEvent(new CustomEvent("unauthorized", { detail }));
  }
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server responded with status ${response.status}. See its log.`);
}

/** Like `sendRequest`, but return the parsed JSON body. */
export async function fetchJson(path, parameters, method) {
  const response = await sendRequest(path, parameters, method);
  return parseJson(await response.text());
}

/** Parse `text`, keeping integers above 2^53 as raw JSON so that they are not rounded. */
export function parseJson(text) {
  // A reviver slows parsing down, so it is used only where it can have an effect.
  const needsReviver = JSON.rawJSON && LARGE_INTEGER_PATTERN.test(text);
  return JSON.parse(text, needsReviver ? reviveUnsafeNumber : undefined);
}

function reviveUnsafeNumber(_key, value, context) {
  const isUnsafe = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return isUnsafe ? JSON.rawJSON(context.source) : value;
}
