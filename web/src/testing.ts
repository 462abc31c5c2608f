/** A client for an application's own tests and stories. It makes no network requests. */

import { Client, type ClientOptions } from "./client/client.js";
import { createMessage, INITIAL_STATE } from "./client/state.js";
import type { ChatMessage, ClientEvent, SendMessage, TokenUsage } from "./protocol.js";

const RECORDED_METHODS = [
  "open",
  "send",
  "post",
  "stop",
  "resume",
  "answer",
  "rate",
  "publish",
  "file",
  "list",
  "rename",
  "delete",
] as const;

const ZERO_USAGE: TokenUsage = {
  input_tokens: 0,
  output_tokens: 0,
  cache_read_tokens: 0,
  cache_write_tokens: 0,
  reasoning_tokens: 0,
};

type RecordedMethod = (typeof RECORDED_METHODS)[number];
/** The conditional type applies `Omit` to each member of a union. */
type WithoutSeq<Event> = Event extends unknown ? Omit<Event, "seq"> : never;

export interface MockOptions extends Partial<ClientOptions> {
  /** Returns the reply to a message, or null to leave the run open for `push`. */
  reply?: (text: string) => string | null;
  /** Methods to replace. Their calls are still recorded. */
  overrides?: Partial<Pick<Client, RecordedMethod>>;
}

/** The real client, with an in-memory gateway. */
export class MockClient extends Client {
  /** Every call of a method that would reach the gateway, in order. */
  readonly calls: { method: RecordedMethod; args: unknown[] }[] = [];
  #getReply: (text: string) => string | null;

  constructor({ reply = () => "This is a mock reply.", overrides, ...options }: MockOptions = {}) {
    super({ url: "", remember: false, ...options });
    this.#getReply = reply;
    this._http.request = async (method, path, body) =>
      this.#handleRequest(method, path, body) as never;
    this._http.fetchResponse = async () => new Response();
    this._http.readEventStream = (_path, onData, signal) => {
      onData({ type: "connected" } as never);
      return new Promise((resolve) => signal.addEventListener("abort", () => resolve()));
    };
    for (const method of RECORDED_METHODS) {
      const implementation = (overrides?.[method] ?? this[method]) as (...args: unknown[]) => never;
      this[method] = (...args: unknown[]) => {
        this.calls.push({ method, args });
        return implementation.apply(this, args);
      };
    }
  }

  /** Return the arguments of each call of `method`. */
  callsFor(method: RecordedMethod): unknown[][] {
    return this.calls.filter((call) => call.method === method).map((call) => call.args);
  }

  /** Apply `events` as if the gateway had sent them. To call only the listeners, use `emit`. */
  push(...events: WithoutSeq<ClientEvent>[]): void {
    for (const event of events) {
      this._store.applyEvent({ ...event, seq: this.state.cursor + 1 } as ClientEvent);
    }
  }

  /** Return the response body that a gateway would, and push the events that it would send. */
  #handleRequest(method: string, path: string, body: unknown): unknown {
    const { id = "", text = "" } = (body ?? {}) as SendMessage;
    if (path.startsWith("/conversations?")) return { conversations: [], next: null };
    if (method === "GET") {
      const conversationId = decodeURIComponent(path.split("/")[2] ?? "");
      return { ...INITIAL_STATE, id: conversationId };
    }
    if (path.endsWith("/abort")) return { aborted: this.#finishRun("aborted") };
    if (path.endsWith("/answers")) {
      this.push({ type: "wait_answered", id: `${id}`, approve: true, expired: false });
    }
    if (path.endsWith("/messages")) this.#simulateRun(createMessage(`${id}`, "user", text));
    return { id: id || "mock" };
  }

  #simulateRun(message: ChatMessage): void {
    const reply = this.#getReply(message.text);
    this.push(
      { type: "input_queued", message, starts: true },
      { type: "run_started" },
      { type: "input_taken", ids: [message.id] },
    );
    if (typeof reply !== "string") return;
    this.push(
      { type: "text_delta", text: reply },
      {
        type: "replied",
        message: createMessage(`${message.id}-reply`, "assistant", reply),
        usage: ZERO_USAGE,
        context: INITIAL_STATE.context,
      },
    );
    this.#finishRun("done");
  }

  /** End the current run with `status`. Returns false if there is none. */
  #finishRun(status: "done" | "aborted"): boolean {
    if (this.state.status === "idle") return false;
    this.push({
      type: "run_finished",
      status,
      reason: status,
      error: null,
      partial: null,
      more: false,
    });
    return true;
  }
}

/** Create a client whose gateway is simulated in memory. */
export function createMockClient(options?: MockOptions): MockClient {
  return new MockClient(options);
}

/** Create a message for `push`. By default it is an empty, finished reply. */
export function createMockMessage(fields: Partial<ChatMessage> & { id: string }): ChatMessage {
  return { ...createMessage(fields.id, "assistant", ""), ...fields };
}
