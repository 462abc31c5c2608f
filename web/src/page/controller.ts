import { getConversationPath } from "../common/paths.js";
import type { Manifest, OpenWait, PageCall } from "../protocol.js";
import { CallExecutor } from "./call-executor.js";
import { DispatchListener } from "./dispatch.js";
import { Page } from "./page.js";
import { type PageEmitter, type PageOptions, PageRuntime, type PageTransport } from "./runtime.js";

/** The client's interface to the page. Applications get only `page`. */
export class PageController {
  readonly page: Page;
  #runtime: PageRuntime;
  #executor: CallExecutor;
  #dispatchListener: DispatchListener;

  constructor(transport: PageTransport, options: PageOptions, emitter: PageEmitter) {
    this.#runtime = new PageRuntime(transport, options, emitter);
    this.#executor = new CallExecutor(this.#runtime);
    this.#dispatchListener = new DispatchListener(this.#runtime, this.#executor);
    this.page = new Page(this.#runtime);
    this.#runtime.actions.onChange(this.#dispatchListener.scheduleUpdate);
    emitter.on("context:changed", this.#dispatchListener.scheduleUpdate);
  }

  get sessionVersion(): number {
    return this.#runtime.sessionVersion;
  }

  get isStale(): boolean {
    return this.#runtime.isStale;
  }

  /** Merge `changes` into the options. */
  updateOptions(changes: PageOptions): void {
    this.#runtime.updateOptions(changes);
    this.#dispatchListener.scheduleUpdate();
  }

  /** Return the manifest to send with a user's message. */
  createMessageManifest(): Promise<Manifest> {
    return this.#runtime.createManifest({ isForMessage: true });
  }

  setConversationId(id: string | null): void {
    const { conversationId } = this.#runtime;
    if (id !== conversationId.get()) conversationId.set(id);
  }

  /** Given all the open `waits` of a conversation, run its new page calls and abort closed ones. */
  syncCalls(conversationId: string, waits: readonly OpenWait[]): void {
    const pageWaits = waits.filter((wait) => wait.kind === "page");
    const calls = Object.fromEntries(pageWaits.map((wait) => [wait.id, wait.data as PageCall]));
    this.#executor.syncCalls(`${getConversationPath(conversationId)}/page`, calls);
  }

  /**
   * Discard everything that belongs to the previous user or gateway.
   *
   * @param isStale Whether the page is still rendered for the previous user.
   */
  resetSession(isStale: boolean): void {
    this.#executor.abortAllCalls();
    this.#runtime.resetSession(isStale);
    this.#dispatchListener.closeStream();
    this.#dispatchListener.scheduleUpdate();
  }
}
