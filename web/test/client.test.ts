import { afterEach, expect, test, vi } from "vitest";
import { INITIAL_STATE } from "../src/client/state.js";
import { ApiError, anonymousId, Client, NetworkError } from "../src/index.js";
import { createMockClient, createMockMessage } from "../src/testing.js";

afterEach(() => {
  localStorage.clear();
  sessionStorage.clear();
});

/** Create a subscribed client whose event streams the test writes. */
function createStreamingClient() {
  const streams: { url: string; controller: ReadableStreamDefaultController<Uint8Array> }[] = [];
  const client = new Client({
    url: "/g/",
    fetch: async (url, init) => {
      if (!`${url}`.includes("/events"))
        return Response.json({ ...INITIAL_STATE, id: "c", cursor: 4 });
      const registerStream = (controller: ReadableStreamDefaultController) => {
        streams.push({ url: `${url}`, controller });
        init?.signal?.addEventListener("abort", () => controller.error(new Error("aborted")));
      };
      return new Response(new ReadableStream({ start: registerStream }));
    },
  });
  /** Write `events` to the stream `index` one byte at a time, to split lines and characters. */
  async function writeEvents(index: number, ...events: object[]) {
    await vi.waitUntil(() => streams[index]);
    const frames = events.map((event) => `: ping\r\n\r\ndata: ${JSON.stringify(event)}\r\n\r\n`);
    for (const byte of new TextEncoder().encode(frames.join(""))) {
      streams[index].controller.enqueue(Uint8Array.of(byte));
    }
  }
  client.open("c");
  return { client, streams, writeEvents, unsubscribe: client.subscribe(() => {}) };
}

const createMessageEvent = (seq: number) => ({
  type: "messages_added",
  seq,
  messages: [createMockMessage({ id: `${seq}`, text: "é😀" })],
});

test("a broken stream reconnects at its cursor, without duplicates", async () => {
  const { client, streams, writeEvents, unsubscribe } = createStreamingClient();
  await writeEvents(0, { type: "connected" }, createMessageEvent(7), {
    type: "text_delta",
    text: "Hel",
  });
  await vi.waitUntil(() => client.state.streaming.text);
  streams[0].controller.enqueue(new TextEncoder().encode('data: {"type": "text_del'));
  streams[0].controller.close();
  await writeEvents(1, { type: "connected" }, createMessageEvent(7), createMessageEvent(9), {
    type: "text_delta",
    text: "Hello",
  });
  await vi.waitFor(() => expect(client.state.streaming.text).toBe("Hello"));
  expect(streams.map(({ url }) => url)).toEqual([
    "/g/conversations/c/events?after=4",
    "/g/conversations/c/events?after=7",
  ]);
  expect(client.state.messages.map(({ id, text }) => id + text)).toEqual(["7é😀", "9é😀"]);
  unsubscribe();
  expect(client.state.connection).toBe("closed");
});

test("a stream reconnects after the idle timeout", async () => {
  vi.useFakeTimers();
  const { streams, unsubscribe } = createStreamingClient();
  await vi.advanceTimersByTimeAsync(46_000);
  expect(streams).toHaveLength(2);
  unsubscribe();
});

test("a hidden tab stays connected only during a run", async () => {
  const { client, streams, writeEvents, unsubscribe } = createStreamingClient();
  await writeEvents(0, { type: "connected" }, { type: "run_started", seq: 5 });
  await vi.waitUntil(() => client.state.status === "running");
  const hiddenSpy = vi.spyOn(document, "hidden", "get").mockReturnValue(true);
  document.dispatchEvent(new Event("visibilitychange"));
  expect(client.state.connection).toBe("connected");
  await writeEvents(0, { type: "run_finished", seq: 6, status: "done", error: null });
  await vi.waitUntil(() => client.state.connection === "closed");
  hiddenSpy.mockRestore();
  document.dispatchEvent(new Event("visibilitychange"));
  await vi.waitFor(() => expect(streams[1].url).toContain("after=6"));
  unsubscribe();
});

test("concurrent requests with an expired token share one refresh", async () => {
  const token = vi.fn().mockResolvedValueOnce("old").mockResolvedValue("new");
  const client = new Client({
    url: "",
    token,
    fetch: async (_, init) => {
      const isTokenValid = new Headers(init?.headers).get("authorization") === "Bearer new";
      return Response.json({ conversations: [] }, { status: isTokenValid ? 200 : 401 });
    },
  });
  await Promise.all([client.list(), client.list(), client.list()]);
  expect(token).toHaveBeenCalledTimes(2);
});

test.each([
  [() => Response.json({ error: { code: "too_large" } }, { status: 413 }), ApiError, "too_large"],
  [() => new Response("<h1>Bad gateway</h1>", { status: 502 }), ApiError, "http_502"],
  [() => new Response("<!doctype html>"), ApiError, "bad_response"],
  [() => Promise.reject(new TypeError("Failed to fetch")), NetworkError, "network"],
])(
  "a failed send resolves with null, and removes its message (%#)",
  async (getResponse, errorClass, code) => {
    const client = new Client({ url: "", fetch: async () => getResponse() });
    const reply = client.send("Hi");
    expect(client.state.sending).toMatchObject([{ text: "Hi" }]);
    expect(await reply).toBeNull();
    expect(client.state.error).toBeInstanceOf(errorClass);
    expect(client.state).toMatchObject({ sending: [], error: { code } });
  },
);

test("send resolves with the reply, and emits the message events in order", async () => {
  const client = createMockClient({ reply: (text) => `${text}!` });
  const eventNames: string[] = [];
  for (const name of ["start", "chunk", "answer-complete", "complete"] as const) {
    client.on(`message:${name}`, () => eventNames.push(name));
  }
  expect(await client.send("Hi")).toMatchObject({ role: "assistant", text: "Hi!" });
  expect(eventNames).toEqual(["start", "chunk", "answer-complete", "complete"]);
  await expect(client.waitFor("message:start", 1)).rejects.toMatchObject({ code: "timeout" });
});

test.each(["stop", "open"])("a pending send resolves with null after %s", async (method) => {
  const client = createMockClient({ reply: () => null });
  const reply = client.send("Hi");
  await client.waitFor("message:sent");
  if (method === "stop") {
    expect(await client.stop()).toBe(true);
    expect(await client.stop()).toBe(false);
  } else {
    client.open(null);
  }
  expect(await reply).toBeNull();
});

test("concurrent posts share a conversation and keep their order", async () => {
  const client = createMockClient({ reply: (text) => text.toUpperCase() });
  await Promise.all([client.post("a"), client.post("b")]);
  expect(client.state.messages.map(({ text }) => text)).toEqual(["a", "A", "b", "B"]);
});

test("a conversation is restored for two hours, and only for the same user", async () => {
  const getRestoredId = (user: string) => {
    const client = createMockClient({ remember: true, user });
    const unsubscribe = client.subscribe(() => {});
    unsubscribe();
    return client.state.id;
  };
  await createMockClient({ remember: true, user: "ana" }).send("Hi");
  expect(getRestoredId("bob")).toBeNull();
  expect(getRestoredId("ana")).toBe("mock");
  vi.setSystemTime(Date.now() + 2 * 3600_000 + 1000);
  expect(getRestoredId("ana")).toBeNull();
});

test("changing the user opens an empty conversation", async () => {
  const client = createMockClient({ user: "ana" });
  await client.send("Hi");
  client.configure({ user: "bob" });
  expect(client.state).toMatchObject({ id: null, messages: [] });
});

test("anonymousId is stable", () => {
  expect(anonymousId()).toBe(anonymousId());
});

test("the mock records calls, including those of overridden methods", async () => {
  const client = createMockClient({ overrides: { rate: async () => "mine" } });
  expect(await client.rate({ rating: "positive" })).toBe("mine");
  expect(client.callsFor("rate")).toEqual([[{ rating: "positive" }]]);
});
