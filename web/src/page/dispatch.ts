import { waitForBackoff } from "../common/retry.js";
import type { TabCalls } from "../protocol.js";
import type { CallExecutor } from "./call-executor.js";
import type { PageRuntime } from "./runtime.js";
import { getCurrentTab } from "./tab.js";

/** Changes within this time, such as those of one render, are published together. */
const UPDATE_DELAY_MS = 20;
const PUBLISH_RETRY_DELAY_MS = 2000;

/** For the `dispatch` option: receives calls from server code, and publishes the manifest. */
export class DispatchListener {
  /** Set while the tab's event stream is open or reconnecting. */
  #streamController?: AbortController;
  #updateTimer?: ReturnType<typeof setTimeout>;
  #isConnected = false;
  #publishQueue = Promise.resolve();
  /** The JSON of the manifest that the server is known to have. */
  #publishedJson?: string;
  #runtime: PageRuntime;
  #executor: CallExecutor;

  constructor(runtime: PageRuntime, executor: CallExecutor) {
    this.#runtime = runtime;
    this.#executor = executor;
  }

  /** Call this after any change to the page's options, actions, context or URL. */
  scheduleUpdate = (): void => {
    if (!this.#runtime.options.dispatch && !this.#streamController) return;
    this.#updateTimer ??= setTimeout(() => {
      this.#updateTimer = undefined;
      this.#applyUpdate();
    }, UPDATE_DELAY_MS);
  };

  closeStream(): void {
    this.#streamController?.abort();
    this.#streamController = undefined;
    this.#isConnected = false;
  }

  get #tabPath(): string {
    return `/tabs/${getCurrentTab().id}`;
  }

  /** Close the stream, open it, or publish the manifest, whichever the page now requires. */
  #applyUpdate(): void {
    const { options, actions, isStale } = this.#runtime;
    if (!options.dispatch || !actions.size || isStale) {
      this.closeStream();
    } else if (!this.#streamController) {
      this.#streamController = new AbortController();
      void this.#streamCalls(this.#streamController.signal);
    } else if (this.#isConnected) {
      // With concurrent requests, an older manifest could arrive last.
      this.#publishQueue = this.#publishQueue.then(() => this.#publishManifest());
    }
  }

  async #publishManifest(): Promise<void> {
    const page = await this.#runtime.createManifest();
    const json = JSON.stringify(page);
    if (json === this.#publishedJson) return;
    this.#publishedJson = json;
    try {
      await this.#postToTab("manifest", { page });
    } catch {
      this.#publishedJson = undefined;
      setTimeout(this.scheduleUpdate, PUBLISH_RETRY_DELAY_MS);
    }
  }

  #postToTab(route: string, body?: object): Promise<unknown> {
    return this.#runtime.transport.request("POST", `${this.#tabPath}/${route}`, body);
  }

  /** Pass the tab's open calls to the executor. Reconnects until `signal` aborts. */
  async #streamCalls(signal: AbortSignal): Promise<void> {
    const { navigation } = globalThis as { navigation?: EventTarget };
    const reportFocus = () => this.#postToTab("focus").catch(() => {});
    globalThis.addEventListener?.("focus", reportFocus, { signal });
    navigation?.addEventListener("currententrychange", this.scheduleUpdate, { signal });

    const { transport } = this.#runtime;
    for (let failureCount = 0; !signal.aborted; failureCount++) {
      const handleCalls = ({ calls }: TabCalls) => {
        // A new connection may have a new log, and reporting a call replaces the manifest.
        this.#publishedJson = undefined;
        if (!this.#isConnected) this.scheduleUpdate();
        this.#isConnected = true;
        failureCount = 0;
        this.#executor.syncCalls(this.#tabPath, calls);
      };
      try {
        await transport.readEventStream(`${this.#tabPath}/events`, handleCalls, signal);
      } catch (error) {
        if ((error as { status?: number } | undefined)?.status === 404) {
          console.warn("The `dispatch` option needs Gateway(tabs=Tabs(...)) on the server.");
        }
      }
      if (!signal.aborted) this.#isConnected = false;
      await waitForBackoff(failureCount);
    }
  }
}
