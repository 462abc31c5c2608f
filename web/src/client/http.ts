import { ApiError, NetworkError } from "../common/errors.js";
import type { ErrorBody } from "../protocol.js";

export interface HttpOptions {
  /** Where the gateway is mounted, such as `/assistant`. */
  url: string;
  /**
   * A bearer token, or a function that fetches one. The function is called again after a 401 and
   * when the user returns to the tab. It returns nothing once the user has signed out.
   */
  token?: string | (() => string | undefined | Promise<string | undefined>);
  /** Extra headers for every request. */
  headers?: Record<string, string>;
  /** Set to `include` to send cookies to a gateway on another origin. */
  credentials?: RequestCredentials;
  fetch?: typeof fetch;
}

/** The gateway pings every 15 seconds, so this much time without data means a lost connection. */
const STREAM_IDLE_TIMEOUT_MS = 45_000;
const REQUEST_TIMEOUT_MS = 30_000;
const IDENTITY_PATH = "/me";
const DATA_PREFIX = "data:";

/** The response to `IDENTITY_PATH`. A gateway of version 0.1 sends no `tenant`. */
interface Identity {
  id: string;
  tenant?: string | null;
}

/** The authentication state of one user of one gateway. */
interface Session {
  /** The tenant and the id that the gateway reported, in the format of `X-Expected-User`. */
  userKey?: string;
  /** Whether a request has had a bearer token. */
  hasUsedToken?: boolean;
  /** The cached result of the `token` function. */
  token?: Promise<string | undefined>;
}

export interface SessionObserver {
  /** The gateway has reported the first user, or one who replaces `previousUserKey`. */
  onUserIdentified(previousUserKey?: string): void;
  /** The gateway has refused the credentials with `error`, and there are no newer ones. */
  onUnauthenticated(error: ApiError): void;
  /** The `token` function no longer returns a token. */
  onTokenRemoved(): void;
}

/** Sends requests and reads event streams as one user, and converts failures to typed errors. */
export class HttpClient {
  #session: Session = {};
  #getOptions: () => HttpOptions;
  #observer: SessionObserver;

  constructor(getOptions: () => HttpOptions, observer: SessionObserver) {
    this.#getOptions = getOptions;
    this.#observer = observer;
  }

  /** Identifies the signed-in user and their tenant, once the gateway has reported them. */
  get userKey(): string | undefined {
    return this.#session.userKey;
  }

  /** Discard the user and the cached token. Requests in progress keep the previous session. */
  resetSession(): void {
    this.#session = {};
  }

  /** Make the next request call the `token` function again. */
  discardCachedToken(): void {
    this.#session.token = undefined;
  }

  /** Ask the gateway who is signed in, which the client cannot read from a cookie or a token. */
  async identifyUser(): Promise<void> {
    const session = this.#session;
    const userKey = formatUserKey(await this.request<Identity>("GET", IDENTITY_PATH));
    const previousUserKey = session.userKey;
    if (session !== this.#session || userKey === previousUserKey) return;
    if (previousUserKey) this.#session = { ...session, userKey };
    else session.userKey = userKey;
    this.#observer.onUserIdentified(previousUserKey);
  }

  /**
   * Send `body` to the gateway's `path`, as bytes if it is a `Blob` and otherwise as JSON.
   *
   * @returns The parsed JSON response.
   * @throws ApiError if the response has an error status or is not JSON.
   * @throws NetworkError if the connection fails or times out.
   */
  async request<T>(method: string, path: string, body?: unknown): Promise<T> {
    const response = await this.fetchResponse(path, createRequestInit(method, body));
    return response.json().catch((error: unknown) => {
      if (!(error instanceof SyntaxError)) throwNetworkError();
      const message = `${response.url} is not a gateway: its response is not JSON.`;
      throw new ApiError("bad_response", message, response.status);
    });
  }

  /** Pass each server-sent event at `path` to `onData`, until the stream ends or `signal` aborts. */
  async readEventStream<T>(
    path: string,
    onData: (data: T) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const connection = new AbortController();
    const closeConnection = () => connection.abort();
    let idleTimer = setTimeout(closeConnection, STREAM_IDLE_TIMEOUT_MS);
    signal.addEventListener("abort", closeConnection, { signal: connection.signal });
    try {
      const { body } = await this.fetchResponse(path, { signal: connection.signal });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      let partialLine = "";
      while (reader && !signal.aborted) {
        const { value: chunk } = await reader.read().catch(throwNetworkError);
        if (chunk === undefined) break;
        clearTimeout(idleTimer);
        idleTimer = setTimeout(closeConnection, STREAM_IDLE_TIMEOUT_MS);
        const lines = chunk.split("\n");
        lines[0] = partialLine + lines[0];
        partialLine = lines.pop() ?? "";
        // The gateway writes each event as one line of JSON.
        for (const line of lines) {
          if (line.startsWith(DATA_PREFIX) && !signal.aborted) {
            onData(JSON.parse(line.slice(DATA_PREFIX.length)));
          }
        }
      }
    } finally {
      clearTimeout(idleTimer);
      closeConnection();
    }
  }

  /**
   * Return the successful response from `path`. After a 401, the request is retried once if
   * `token` is a function or has changed.
   *
   * @throws ApiError or NetworkError.
   */
  async fetchResponse(path: string, init: RequestInit = {}): Promise<Response> {
    const session = this.#session;
    const initialToken = this.#getOptions().token;
    let response = await this.#sendAuthenticatedRequest(path, init, session);
    const { token } = this.#getOptions();
    const hasNewerToken = typeof token === "function" || token !== initialToken;
    if (response.status === 401 && hasNewerToken) {
      response = await this.#sendAuthenticatedRequest(path, init, session);
    }
    if (response.ok) return response;
    const error = await readApiError(response);
    if (error.code === "user_changed") await this.identifyUser();
    if (error.status === 401 && session === this.#session) this.#observer.onUnauthenticated(error);
    throw error;
  }

  /** Send one request with the credentials of `session`. A 401 invalidates its cached token. */
  async #sendAuthenticatedRequest(
    path: string,
    init: RequestInit,
    session: Session,
  ): Promise<Response> {
    const needsUser = path !== IDENTITY_PATH;
    if (needsUser && !session.userKey) await this.identifyUser();
    // The app may have passed its token during that request, so the options are read afterwards.
    const { url, token, credentials, ...options } = this.#getOptions();
    const headers: Record<string, string> = { ...options.headers, ...(init.headers as object) };
    // The gateway rejects the request if the cookie or token now belongs to another user.
    if (needsUser) headers["x-expected-user"] = `${session.userKey}`;

    if (typeof token === "function") session.token ??= Promise.resolve().then(token);
    const tokenRequest = session.token;
    const bearerToken = typeof token === "function" ? await waitForToken(session) : token;
    if (bearerToken) {
      headers.authorization = `Bearer ${bearerToken}`;
      session.hasUsedToken = true;
    } else if (session.hasUsedToken && session.userKey) {
      if (session === this.#session) this.#observer.onTokenRemoved();
      throw new ApiError("unauthenticated", "There is no token. Sign in again.", 401);
    }

    const fetchUrl = options.fetch ?? fetch;
    const fullUrl = url.replace(/\/$/, "") + path;
    const response = await fetchUrl(fullUrl, { ...init, credentials, headers }).catch(
      throwNetworkError,
    );
    // Comparing with `tokenRequest` makes concurrent failures share one refresh.
    if (response.status === 401 && session.token === tokenRequest) session.token = undefined;
    return response;
  }
}

function formatUserKey({ id, tenant }: Identity): string {
  const parts = tenant === undefined ? [id] : [tenant ?? "", id];
  return parts.map(encodeURIComponent).join("/");
}

/** Resolve with the token of `session`. If the `token` function fails, the next request retries. */
async function waitForToken(session: Session): Promise<string | undefined> {
  try {
    return await session.token;
  } catch {
    session.token = undefined;
    throwNetworkError();
  }
}

function createRequestInit(method: string, body: unknown): RequestInit {
  if (body instanceof Blob) {
    // An upload has no timeout, since its duration depends on its size.
    return { method, body, headers: { "content-type": body.type || "application/octet-stream" } };
  }
  const defaultBody = method === "POST" ? {} : undefined;
  return {
    method,
    body: JSON.stringify(body ?? defaultBody),
    headers: method === "GET" ? {} : { "content-type": "application/json" },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  };
}

async function readApiError(response: Response): Promise<ApiError> {
  const { status } = response;
  // A proxy's error page is not JSON.
  const body: Partial<ErrorBody> | null = await response.json().catch(() => null);
  const code = body?.error?.code ?? `http_${status}`;
  const message = body?.error?.message ?? `The server answered with status ${status}.`;
  return new ApiError(code, message, status);
}

function throwNetworkError(): never {
  throw new NetworkError("network", "Could not reach the server. Check your connection.");
}
