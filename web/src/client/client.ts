import { Emitter } from "../common/emitter.js";
import { ViewfinderError } from "../common/errors.js";
import { createRandomId } from "../common/ids.js";
import { getConversationPath } from "../common/paths.js";
import { retryRequest } from "../common/retry.js";
import { createStore, type Store } from "../common/store.js";
import { PageController } from "../page/controller.js";
import type { Page } from "../page/page.js";
import type { PageOptions } from "../page/runtime.js";
import type {
  Aborted,
  Accepted,
  AnswerWait,
  Attachment,
  ChatMessage,
  ConversationPage,
  GiveFeedback,
  SendMessage,
} from "../protocol.js";
import { ConversationStore } from "./conversation-store.js";
import { type ClientEvents, emitClientEvents } from "./events.js";
import { HttpClient, type HttpOptions } from "./http.js";
import { loadLastConversationId, saveLastConversationId } from "./last-conversation.js";
import {
  broadcastSignOut,
  isSignOutEvent,
  loadUsesToken,
  removeStoredSession,
  saveUsesToken,
} from "./sign-out.js";
import { type ChatState, createMessage, getLastReply, INITIAL_STATE, isWorking } from "./state.js";

export interface ClientOptions extends HttpOptions, PageOptions {
  /** The name of one of the gateway's agents. Default: the gateway's default agent. */
  agent?: string;
  /** The signed-in user. It is never sent: it separates what the browser stores for each user. */
  user?: string;
  /** Whether to restore the last conversation for two hours, and unsent text. Default: true. */
  remember?: boolean;
}

export interface SendOptions {
  files?: File[];
  /** Whether the message joins the run in progress, or is queued after it. Default: true. */
  steer?: boolean;
}

export type Answer = Omit<AnswerWait, "id">;

/**
 * The outgoing requests of the open conversation. `open` replaces it, so comparing its identity
 * after an `await` shows whether the same conversation is still open.
 */
interface Outbox {
  /** The request that is creating the conversation. It resolves with the id. */
  creation?: Promise<string>;
  /** Resolves when the last posted message has been logged or has failed. */
  lastPost?: Promise<unknown>;
  /** The last message, if it failed and had no files. */
  failedMessage?: ChatMessage;
}

function hasMessage(messages: ChatMessage[], id: string): boolean {
  return messages.some((message) => message.id === id);
}

/** One user's connection to a gateway: the open conversation, and the page that it operates. */
export class Client extends Emitter<ClientEvents> {
  /** @internal */
  protected readonly _http = new HttpClient(() => this.#options, {
    onUserIdentified: (previousUserKey) => this.#handleUserIdentified(previousUserKey),
    onUnauthenticated: (error) => this.#handleUnauthenticated(error),
    onTokenRemoved: () => this.signOut(),
  });
  /** @internal */
  protected readonly _store = new ConversationStore(this._http, {
    onChange: (state, previousState) => this.#handleStateChange(state, previousState),
    onLoad: () => this.emit("conversation:loaded", this.state),
    onEvent: (event) => {
      if (this.#options.debug) console.debug("[viewfinder]", event);
      emitClientEvents(this, event, this.state);
    },
    onFatalError: (error) => this.#handleStreamError(error),
    onStorageChange: (event) => this.#handleStorageChange(event),
  });
  /** Sends requests to any route of the gateway, as the signed-in user. */
  readonly http: Pick<HttpClient, "request"> = this._http;
  /** What this tab offers the agent. */
  readonly page: Page;
  #options: ClientOptions;
  #pageController: PageController;
  /** Undefined until the client is first used. */
  #outbox?: Outbox;
  /** Set while the gateway is asked which user a new token belongs to. */
  #userCheck?: Promise<void>;
  /** The user who has signed out, and for whom the page may still be rendered. */
  #signedOutUserKey?: string;
  /** Whether the open conversation was restored from storage. */
  #isRestored = false;
  #answeredWaitIds = new Set<string>();

  constructor(options: ClientOptions) {
    super();
    this.#options = options;
    this.#pageController = new PageController(
      {
        request: (method, path, body) => this._http.request(method, path, body),
        readEventStream: (path, onData, signal) => this._http.readEventStream(path, onData, signal),
        ensureConversation: () => this.#ensureConversation(),
      },
      options,
      this,
    );
    this.page = this.#pageController.page;
  }

  /** The current options. Change them with `configure`. */
  get options(): ClientOptions {
    return this.#options;
  }

  /** An immutable snapshot of the open conversation. It is current while there is a subscriber. */
  get state(): ChatState {
    return this._store.state;
  }

  /** @internal Incremented whenever the user, the agent or the gateway changes. */
  get _sessionVersion(): number {
    return this.#pageController.sessionVersion;
  }

  /** @internal Whether the page was rendered for a user who is no longer signed in. */
  get _isPageStale(): boolean {
    return this.#pageController.isStale;
  }

  /** @internal Whether the gateway has identified a user, who has not signed out since. */
  get _isSignedIn(): boolean {
    return !!this._http.userKey;
  }

  /** @internal The storage key for this user's unsent text, or "" if it must not be stored. */
  get _draftKey(): string {
    const { userKey } = this._http;
    if (this.#options.remember === false || !userKey) return "";
    // Without a tenant, the key ends with the id alone.
    return `${this.#storageKey}:draft:${userKey.replace(/^\//, "")}`;
  }

  /** Identifies the gateway, the agent and the user, so that their stored data stays separate. */
  get #storageKey(): string {
    const { url, agent, user } = this.#options;
    return ["viewfinder", url, agent, user].join(":");
  }

  /** Keep `state` current, and call `listener` when it changes. Returns an unsubscribe function. */
  subscribe = (listener: () => void): (() => void) => {
    if (!this.#outbox) this.#restoreConversation();
    return this._store.subscribe(listener);
  };

  /**
   * Merge `changes` into the options. A new `url`, `agent` or `user` resets the session. Removing
   * `token` or `user` signs out.
   */
  configure(changes: Partial<ClientOptions>): void {
    const previousOptions = this.#options;
    const previousStorageKey = this.#storageKey;
    const options = { ...previousOptions, ...changes };
    const hasUserLeft = previousOptions.user && options.user !== previousOptions.user;
    const isTokenRemoved = previousOptions.token && !options.token;
    if ((hasUserLeft && this.#outbox) || (isTokenRemoved && this._isSignedIn)) this.signOut();
    else if (isTokenRemoved) this._http.resetSession();
    this.#options = options;
    this.#pageController.updateOptions(changes);

    const { token, user } = options;
    if (user && user !== previousOptions.user) this.#signedOutUserKey = undefined;
    const isSameSession = this.#storageKey === previousStorageKey;
    // Compared as source text, a token function that each render recreates is unchanged.
    if (isSameSession && `${token}` === `${previousOptions.token}`) return;
    if (!isSameSession) {
      this._http.resetSession();
      if (this.#outbox) this.#restoreConversation();
      this.#resetSession(this._isPageStale && user === previousOptions.user);
    }
    this.reconnect();
    if (!this.#outbox) return;
    this.#userCheck = this._store.checkUser().then(() => {
      this.#userCheck = undefined;
    });
  }

  /**
   * Discard the user's conversation, drafts and page state, and close the streams, in all of
   * their tabs. It does not revoke the cookie or the token.
   */
  signOut(): void {
    const { userKey } = this._http;
    this.#endSession();
    broadcastSignOut(this.#options.url, userKey);
  }

  /** Open the conversation `id`, or a new one if it is null. The previous one's run continues. */
  open(id: string | null): void {
    this.#isRestored = false;
    if (id && id === this.state.id) return;
    this.#outbox = {};
    this._store.restartStream({ ...INITIAL_STATE, id, loading: !!id });
    this.#saveConversationId();
  }

  /** Clear `state.error`, and reconnect the event stream immediately. */
  reconnect(): void {
    this._store.restartStream({ error: null });
  }

  /** Set `state.error` to null. */
  clearError(): void {
    this._store.updateState({ error: null });
  }

  /**
   * Send a message, and wait for its run to end.
   *
   * @returns The final reply, or null if there is none. A failure is stored in `state.error`.
   */
  async send(text: string, options?: SendOptions): Promise<ChatMessage | null> {
    if (this.#userCheck) await this.#userCheck;
    const stateChanges = createStore<void>(undefined);
    // Subscribing first opens the event stream before the run starts.
    const unsubscribe = this.subscribe(stateChanges.set);
    const outbox = this.#outbox;
    const messageId = await this.post(text, options).catch(() => null);
    const reply = messageId ? await this.#waitForReply(messageId, outbox, stateChanges) : null;
    unsubscribe();
    return reply;
  }

  /**
   * Send a message, without waiting for its run.
   *
   * @returns The message's id, once the gateway has logged it.
   * @throws ViewfinderError if the message or one of its files was not accepted.
   */
  post(text: string, { files = [], steer = true }: SendOptions = {}): Promise<string> {
    const outbox = this.#outbox ?? this.#restoreConversation();
    const message = createMessage(this.#chooseMessageId(text, outbox), "user", text);
    const joinsRun = steer && isWorking(this.state);
    outbox.failedMessage = undefined;
    this._store.updateState({ sending: [...this.state.sending, message], error: null });

    // Waiting for the previous post keeps the messages in order.
    const prerequisites = Promise.all([this.#ensureConversation(), outbox.lastPost]);
    const delivery = prerequisites.then(async ([conversationId]) => {
      if (outbox === this.#outbox) this._store.syncConnection();
      await this.#deliverMessage(conversationId, message, { files, steer: joinsRun });
      this.emit("message:sent", message);
      return message.id;
    });
    outbox.lastPost = delivery.catch((error: ViewfinderError) => {
      if (!files.length) outbox.failedMessage = message;
      if (outbox !== this.#outbox) {
        if (error === this.state.error) this.emit("message:error", error); // It ended the session.
        return;
      }
      const sending = this.state.sending.filter((other) => other !== message);
      this._store.updateState({ sending, error });
      this.emit("message:error", error);
    });
    return delivery;
  }

  /** Stop the run and its waits, except detached ones. Resolves with false if it has no run. */
  async stop(): Promise<boolean> {
    const outbox = this.#outbox;
    await outbox?.lastPost;
    if (!this.state.id || outbox !== this.#outbox) return false;
    const response = await this.#postOrStoreError<Aborted>("abort");
    return !!response?.aborted;
  }

  /** Resume a run that failed or was stopped. A failure is stored in `state.error`. */
  async resume(): Promise<void> {
    await this.#postOrStoreError("resume");
  }

  /** Answer the wait `id`. Resolves with whether `answer` was accepted: only the first one is. */
  async answer(id: string, answer: Answer): Promise<boolean> {
    if (!this.state.id || this.#answeredWaitIds.has(id)) return false;
    this.#answeredWaitIds.add(id);
    const response = await this.#postOrStoreError("answers", { ...answer, id });
    if (!response) this.#answeredWaitIds.delete(id);
    return !!response;
  }

  /** Rate the reply `feedback.message`, by default the last one. Resolves with that reply's id. */
  async rate(feedback: GiveFeedback): Promise<string> {
    const { id } = await this.#postToConversation<Accepted>("feedback", feedback);
    return id;
  }

  /** Publish `data` on the open conversation's channel `channel`. */
  async publish(channel: string, data: unknown): Promise<void> {
    await this.#postToConversation(`channels/${encodeURIComponent(channel)}`, { data });
  }

  /** Download the open conversation's attachment `id`. */
  async file(id: string): Promise<Blob> {
    const path = this.#getRoutePath(`files/${encodeURIComponent(id)}`);
    const response = await this._http.fetchResponse(path);
    return response.blob();
  }

  /** List the user's conversations, newest first. `before` is the previous page's `next`. */
  list(before?: string | null): Promise<ConversationPage> {
    const { agent } = this.#options;
    const query = new URLSearchParams();
    if (agent) query.set("agent", agent);
    if (before) query.set("before", before);
    return this._http.request("GET", `/conversations?${query}`);
  }

  /** Set the title of the conversation `id`. */
  async rename(id: string, title: string): Promise<void> {
    await this._http.request("PATCH", getConversationPath(id), { title });
  }

  /** Delete the conversation `id`. If it is the open one, a new one is opened. */
  async delete(id: string): Promise<void> {
    await this._http.request("DELETE", getConversationPath(id));
    if (id === this.state.id) this.open(null);
  }

  /** A failed message may have arrived, so a resend reuses its id for the gateway to deduplicate. */
  #chooseMessageId(text: string, { failedMessage }: Outbox): string {
    const isResend = failedMessage?.text === text && !this.#isMessageLogged(failedMessage.id);
    return isResend ? failedMessage.id : createRandomId();
  }

  #isMessageLogged(id: string): boolean {
    return hasMessage(this.state.messages, id) || hasMessage(this.state.queued, id);
  }

  /** Upload `files`, and then post `message` with the page's manifest. */
  async #deliverMessage(
    conversationId: string,
    { id, text }: ChatMessage,
    { files, steer }: Required<SendOptions>,
  ): Promise<void> {
    const path = getConversationPath(conversationId);
    const uploads = files.map((file) => {
      const uploadPath = `${path}/files?name=${encodeURIComponent(file.name)}`;
      return this._http.request<Attachment>("POST", uploadPath, file);
    });
    const attachments = await Promise.all(uploads);
    const body: SendMessage = {
      id,
      text,
      steer,
      files: attachments.map((attachment) => attachment.id),
      page: await this.#pageController.createMessageManifest(),
    };
    try {
      await retryRequest(() => this._http.request("POST", `${path}/messages`, body));
    } catch (error) {
      // If the event stream has shown the message, only the response was lost.
      if (!this.#isMessageLogged(id)) throw error;
    }
  }

  /** Resolve with the reply to `messageId`, or with null once there can be none. */
  #waitForReply(
    messageId: string,
    outbox: Outbox | undefined,
    stateChanges: Store<void>,
  ): Promise<ChatMessage | null> {
    return new Promise((resolve) => {
      const endWait = (reply: ChatMessage | null) => {
        removeEventListener();
        unsubscribe();
        resolve(reply);
      };
      const getReply = () => (this.state.error ? null : getLastReply(this.state));
      const checkState = () => {
        const { status, sending, queued, error, connection } = this.state;
        if (outbox !== this.#outbox || (error && connection === "closed")) {
          endWait(null);
        } else if (status === "idle" && !hasMessage(sending, messageId)) {
          endWait(hasMessage(queued, messageId) ? null : getReply());
        }
      };
      // A queued message may start the next run immediately, so `status` never becomes idle.
      const removeEventListener = this.on("event", ({ type }) => {
        if (type === "run_finished" && hasMessage(this.state.messages, messageId)) {
          endWait(getReply());
        }
      });
      const unsubscribe = stateChanges.subscribe(checkState);
      checkState();
    });
  }

  #getRoutePath(route: string): string {
    if (!this.state.id) {
      const message = "No conversation is open. Send a message first.";
      throw new ViewfinderError("no_conversation", message);
    }
    return `${getConversationPath(this.state.id)}/${route}`;
  }

  #postToConversation<T>(route: string, body?: unknown): Promise<T> {
    return this._http.request("POST", this.#getRoutePath(route), body);
  }

  /** Like `#postToConversation`, but a failure sets `state.error` and resolves with undefined. */
  async #postOrStoreError<T>(route: string, body?: unknown): Promise<T | undefined> {
    try {
      this.clearError();
      return await this.#postToConversation<T>(route, body);
    } catch (error) {
      this._store.updateState({ error: error as ViewfinderError });
    }
  }

  /** Return the open conversation's id, after creating the conversation if it is new. */
  async #ensureConversation(): Promise<string> {
    const outbox = this.#outbox ?? this.#restoreConversation();
    if (this.state.id) return this.state.id;
    outbox.creation ??= this.#createConversation(outbox).finally(() => {
      outbox.creation = undefined;
    });
    return outbox.creation;
  }

  async #createConversation(outbox: Outbox): Promise<string> {
    const body = { agent: this.#options.agent };
    const { id } = await this._http.request<Accepted>("POST", "/conversations", body);
    if (outbox === this.#outbox) this._store.restartStream({ id });
    return id;
  }

  /** Open the last conversation from storage, or else a new one. Returns its outbox. */
  #restoreConversation(): Outbox {
    this.open(this.#options.remember === false ? null : loadLastConversationId(this.#storageKey));
    this.#isRestored = true;
    this.#outbox ??= {};
    return this.#outbox;
  }

  #saveConversationId(): void {
    if (this.#options.remember !== false) saveLastConversationId(this.#storageKey, this.state.id);
  }

  #resetSession(isPageStale: boolean): void {
    this.#pageController.resetSession(isPageStale);
    this.emit("session:changed", undefined);
  }

  /** Open a new conversation, and remove what web storage holds about the previous ones. */
  #discardConversations(): void {
    this.open(null);
    if (this.#options.remember !== false) removeStoredSession(this.#options.url);
  }

  #endSession(): void {
    this.#signedOutUserKey ??= this._http.userKey;
    this._http.resetSession();
    this.#discardConversations();
    this.#resetSession(this._isPageStale);
    this._store.updateState({});
  }

  #handleUserIdentified(previousUserKey?: string): void {
    const { url, token, remember } = this.#options;
    // Only an app that passed a new token string is known to have rendered for the new user.
    const isPageStale = typeof token !== "string";
    const signedOutUserKey = this.#signedOutUserKey;
    this.#signedOutUserKey = undefined;
    if (previousUserKey) {
      this.#discardConversations();
      this.#resetSession(isPageStale);
      broadcastSignOut(url);
    } else if (isPageStale && signedOutUserKey && signedOutUserKey !== this._http.userKey) {
      this.#resetSession(true);
    }
    if (remember !== false) saveUsesToken(url, !!token);
    // Subscribers also read `_draftKey` and `_sessionVersion`, which are not part of the state.
    this._store.updateState(signedOutUserKey ? { error: null } : {});
  }

  #handleUnauthenticated(error: ViewfinderError): void {
    const { url, token } = this.#options;
    if (this._isSignedIn) {
      this.#endSession();
      this._store.updateState({ error });
      broadcastSignOut(url);
    } else if (!token && !loadUsesToken(url)) {
      // The cookie was removed before this page loaded. A token, in contrast, may yet be passed.
      if (this.#isRestored && this.state.loading) this.open(null);
      if (this.#options.remember !== false) removeStoredSession(url);
      broadcastSignOut(url);
    }
  }

  #handleStorageChange(event: StorageEvent): void {
    const { userKey } = this._http;
    if (!userKey) return;
    if (isSignOutEvent(event, this.#options.url, userKey)) this.#endSession();
    // A removed item is a broadcast's, or may be the app's own token.
    else if (event.newValue === null) void this._store.checkUser();
  }

  #handleStreamError(error: ViewfinderError): void {
    const isNotFound = error.code === "not_found";
    // A restored conversation may have been deleted, or belong to another user.
    const isExpected = isNotFound && this.#isRestored && this.state.loading;
    if (isNotFound) this.open(null);
    if (!isExpected) this._store.updateState({ error });
  }

  #handleStateChange(state: ChatState, previous: ChatState): void {
    const { id, pending, status, connection } = state;
    if (id !== previous.id) this.#pageController.setConversationId(id);
    if (id !== previous.id || status !== previous.status) this.#saveConversationId();
    if (id && pending !== previous.pending) this.#pageController.syncCalls(id, pending);
    if (connection !== previous.connection) this.emit("connection:status", connection);
  }
}
