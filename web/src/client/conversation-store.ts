import type { ViewfinderError } from "../common/errors.js";
import { getConversationPath } from "../common/paths.js";
import { isTransientError, waitForBackoff } from "../common/retry.js";
import { createStore } from "../common/store.js";
import type { ClientEvent, ConversationView } from "../protocol.js";
import type { HttpClient } from "./http.js";
import { reduceEvent, reduceView } from "./reducer.js";
import { type ChatState, INITIAL_STATE } from "./state.js";

export interface ConversationObserver {
  /** Called before the subscribers are notified. */
  onChange(state: ChatState, previousState: ChatState): void;
  /** The conversation's history has been fetched. */
  onLoad(): void;
  /** `event` has been applied to the state. */
  onEvent(event: ClientEvent): void;
  /** The connection failed with a permanent error, and is not retried. */
  onFatalError(error: ViewfinderError): void;
  /** Another tab has changed web storage. */
  onStorageChange(event: StorageEvent): void;
}

/** Holds the open conversation's state, and reads its event stream while there are subscribers. */
export class ConversationStore {
  #state = INITIAL_STATE;
  #changes = createStore<void>(undefined);
  /** Set while the event stream is open or reconnecting. */
  #streamController?: AbortController;
  #http: HttpClient;
  #observer: ConversationObserver;

  constructor(http: HttpClient, observer: ConversationObserver) {
    this.#http = http;
    this.#observer = observer;
  }

  get state(): ChatState {
    return this.#state;
  }

  /** Detect a sign-in or a sign-out. An error is ignored, since the next request repeats it. */
  checkUser = (): Promise<void> => {
    // A cached token can stay valid after the app has signed its user out.
    if (this.#http.userKey) this.#http.discardCachedToken();
    return this.#http.identifyUser().catch(() => {});
  };

  /** Call `listener` after each change. Returns a function that unsubscribes. */
  subscribe(listener: () => void): () => void {
    if (!this.#changes.hasSubscribers()) void this.checkUser();
    const unsubscribe = this.#changes.subscribe(listener);
    this.#updateBrowserListeners("addEventListener");
    this.syncConnection();
    return () => {
      unsubscribe();
      if (this.#changes.hasSubscribers()) return;
      this.#updateBrowserListeners("removeEventListener");
      this.syncConnection();
    };
  }

  /** Merge `changes` into a new state, and notify the observer and the subscribers. */
  updateState(changes: Partial<ChatState>): void {
    const previousState = this.#state;
    this.#state = { ...previousState, ...changes };
    this.#observer.onChange(this.#state, previousState);
    this.#changes.set();
  }

  /** Apply `event` to the state, unless its `seq` shows that it is a duplicate. */
  applyEvent(event: ClientEvent): void {
    const { cursor } = this.#state;
    const isLogged = "seq" in event;
    if (isLogged && event.seq <= cursor) return;
    this.updateState({ ...reduceEvent(this.#state, event), cursor: isLogged ? event.seq : cursor });
    this.#observer.onEvent(event);
    if (event.type === "run_finished") this.syncConnection();
  }

  /** Close the event stream, apply `changes`, and reopen the stream if it is still needed. */
  restartStream(changes: Partial<ChatState> = {}): void {
    this.#streamController?.abort();
    this.#streamController = undefined;
    this.updateState({ ...changes, connection: "closed" });
    this.syncConnection();
  }

  /** Open or close the event stream, according to whether it is needed. */
  syncConnection = (): void => {
    const { id, status, sending, loading } = this.#state;
    const isActive = loading || status !== "idle" || sending.length > 0;
    // A hidden, idle tab disconnects, because HTTP/1.1 allows only six connections per host.
    const isNeeded =
      id && this.#changes.hasSubscribers() && (isActive || !globalThis.document?.hidden);
    if (isNeeded && !this.#streamController) {
      this.#streamController = new AbortController();
      void this.#streamEvents(getConversationPath(id), this.#streamController.signal);
    } else if (!isNeeded && this.#streamController) {
      this.restartStream();
    }
  };

  #updateBrowserListeners(method: "addEventListener" | "removeEventListener"): void {
    globalThis.document?.[method]("visibilitychange", this.#handleVisibilityChange);
    globalThis[method]?.("focus", this.checkUser);
    globalThis[method]?.("storage", this.#observer.onStorageChange as EventListener);
  }

  #handleVisibilityChange = (): void => {
    if (!document.hidden) void this.checkUser();
    this.syncConnection();
  };

  /** Fetch the history if needed, and apply events. Reconnects until `signal` aborts. */
  async #streamEvents(path: string, signal: AbortSignal): Promise<void> {
    this.updateState({ connection: "connecting" });
    for (let failureCount = 0; !signal.aborted; failureCount++) {
      try {
        if (this.#state.loading) {
          const view = await this.#http.request<ConversationView>("GET", path);
          if (signal.aborted) return;
          this.updateState(reduceView(this.#state, view));
          this.#observer.onLoad();
        }
        const handleEvent = (event: ClientEvent) => {
          failureCount = 0;
          this.applyEvent(event);
        };
        const eventsPath = `${path}/events?after=${this.#state.cursor}`;
        await this.#http.readEventStream(eventsPath, handleEvent, signal);
      } catch (error) {
        if (!signal.aborted && !isTransientError(error)) {
          this.#streamController = undefined;
          this.updateState({ connection: "closed" });
          this.#observer.onFatalError(error as ViewfinderError);
          return;
        }
      }
      if (signal.aborted) return;
      // A stream can end normally, so the first retry does not show the "reconnecting" warning.
      this.updateState({ connection: failureCount ? "reconnecting" : "connecting" });
      await waitForBackoff(failureCount);
    }
  }
}
