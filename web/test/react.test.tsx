import { act, fireEvent, render, renderHook, screen } from "@testing-library/react";
import { type ReactNode, StrictMode } from "react";
import { renderToString } from "react-dom/server";
import { expect, test, vi } from "vitest";
import {
  ChatInput,
  ChatWidget,
  type ClientOptions,
  FloatingChat,
  Message,
  useActivity,
  useChat,
  useClient,
  useConnection,
  useContextInfo,
  useEvents,
  useFeedback,
  useMessages,
  useOptionalClient,
  useStreamingText,
  useViewfinder,
  ViewfinderProvider,
} from "../src/react.js";
import { createMockClient, createMockMessage, type MockClient } from "../src/testing.js";

const createRenderOptions = (client: MockClient) => ({
  wrapper: ({ children }: { children: ReactNode }) => (
    <StrictMode>
      <ViewfinderProvider client={client}>{children}</ViewfinderProvider>
    </StrictMode>
  ),
});

async function createRunningClient() {
  const client = createMockClient({ reply: () => null });
  await client.post("Go");
  return client;
}

function pushToolCall(client: MockClient, id: string, name: string) {
  const tool = { id, name, status: "queued", arguments: null, result: null, shared: null } as const;
  client.push({
    type: "messages_added",
    messages: [createMockMessage({ id: `m${id}`, tools: [tool] })],
  });
}

function typeAndSend(text: string) {
  fireEvent.change(screen.getByRole("textbox"), { target: { value: text } });
  fireEvent.keyDown(screen.getByRole("textbox"), { key: "Enter" });
}

test("hooks require a provider or a client", () => {
  expect(() => renderHook(() => useClient())).toThrow("ViewfinderProvider");
  expect(renderHook(useOptionalClient).result.current).toBeNull();
  const client = createMockClient();
  expect(renderHook(() => useMessages({ client })).result.current.messages).toEqual([]);
});

test("the provider keeps one client, and reconfigures it from its props", () => {
  const { result, rerender } = renderHook(useViewfinder, {
    initialProps: { url: "/a", agent: "x" } as ClientOptions,
  });
  const client = result.current;
  rerender({ url: "/b" });
  expect(result.current).toBe(client);
  expect(client.options).toEqual({ url: "/b" });
});

test("useChat sends a message, reloads the list, and clears", async () => {
  const client = createMockClient();
  const { result } = renderHook(() => useChat(), createRenderOptions(client));
  await act(async () => {});
  const listCallCount = client.callsFor("list").length;
  await act(() => result.current.send("Hi"));
  expect(result.current.messages.map(({ role }) => role)).toEqual(["user", "assistant"]);
  expect(client.callsFor("list")).toHaveLength(listCallCount + 1);
  act(result.current.clear);
  expect(result.current).toMatchObject({ messages: [], conversationId: null, isLoading: false });
});

test("the streaming, event, connection and context hooks track a run", async () => {
  const client = await createRunningClient();
  const { result } = renderHook(
    () => ({
      ...useStreamingText(),
      ...useEvents(),
      ...useConnection(),
      ...useContextInfo(),
    }),
    createRenderOptions(client),
  );
  act(() => client.push({ type: "text_delta", text: "He" }, { type: "text_delta", text: "y" }));
  expect(result.current).toMatchObject({ text: "Hey", isStreaming: true, isConnected: true });
  const message = createMockMessage({ id: "r", text: "Hey." });
  act(() => client.push({ type: "replied", message, context: { tokens: 50, window: 200 } }));
  expect(result.current).toMatchObject({ text: "Hey.", isStreaming: false, percent: 25 });
  expect(result.current.event?.type).toBe("replied");
  act(() => client.configure({ user: "bob" }));
  expect(result.current).toMatchObject({ text: "", event: null });
});

test("useActivity accepts one answer per item, and ends its steps with the run", async () => {
  const client = await createRunningClient();
  const { result } = renderHook(() => useActivity(), createRenderOptions(client));
  const wait = { id: "w", call: "1", kind: "approval", name: "deleteInvoice", can_answer: true };
  act(() => {
    pushToolCall(client, "1", "deleteInvoice");
    client.push({ type: "wait_opened", wait });
  });
  expect(result.current.latest).toMatchObject({ label: "Delete invoice", kind: "confirmation" });
  expect(result.current.isAwaitingApproval).toBe(true);
  const { approve, reject, submitForm } = result.current;
  const acceptances = await act(() =>
    Promise.all([submitForm("1", {}), approve("1"), reject("1")]),
  );
  expect(acceptances).toEqual([false, true, false]);
  expect(result.current.latest?.status).toBe("running");
  await act(() => client.stop());
  expect(result.current.latest?.status).toBe("error");
  act(result.current.clear);
  expect(result.current.items).toEqual([]);
});

test("useActivity includes the page's pending confirmation", async () => {
  const client = createMockClient({ approvalPolicy: () => true });
  client.page.action({ name: "pay", handler: () => "Paid." });
  const { result } = renderHook(() => useActivity(), createRenderOptions(client));
  const outcome = client.page.call("pay", {}, { callId: "1" });
  await act(() => client.waitFor("action:awaiting-approval"));
  expect(result.current.latest).toMatchObject({ label: "Pay", status: "awaiting-approval" });
  await act(() => result.current.approve("1"));
  expect(await outcome).toEqual({ status: "success", result: "Paid." });
});

test("useFeedback reports a failure", async () => {
  const { result } = renderHook(() => useFeedback(), createRenderOptions(createMockClient()));
  expect(await act(() => result.current.submit({ rating: "positive" }))).toBeNull();
  expect(result.current.error?.code).toBe("no_conversation");
});

test("streaming into 500 messages renders only the last", async () => {
  const client = await createRunningClient();
  const messages = Array.from({ length: 500 }, (_, index) =>
    createMockMessage({ id: `${index}`, text: `${index}` }),
  );
  client.push({ type: "messages_added", messages });
  // Rendering a message reads its attachments.
  const getAttachments = vi.fn(() => []);
  for (const message of client.state.messages) {
    Object.defineProperty(message, "attachments", { get: getAttachments });
  }
  const createWidget = () => <ChatWidget client={client} labels={{ send: "Go" }} />;
  const { rerender, container } = render(createWidget());
  expect(getAttachments).toHaveBeenCalledTimes(501);
  for (const text of ["Str", "eam", "ed"]) act(() => client.push({ type: "text_delta", text }));
  rerender(createWidget());
  expect(container.querySelector("[aria-busy=true]")?.textContent).toContain("Streamed");
  expect(getAttachments).toHaveBeenCalledTimes(501);
});

test("the widget uses its labels, and calls its callbacks", async () => {
  const props = { onMessageSent: vi.fn(), onMessageReceived: vi.fn(), onSuggestion: vi.fn() };
  const widget = <ChatWidget {...props} suggestions={["Aide"]} labels={{ send: "Envoyer" }} />;
  render(widget, createRenderOptions(createMockClient()));
  fireEvent.click(screen.getByText("Aide"));
  expect(props.onSuggestion).toHaveBeenCalledExactlyOnceWith("Aide");
  expect(screen.getByRole("button", { name: "Envoyer" })).toHaveProperty("disabled", true);
  typeAndSend("Salut");
  await screen.findByText("This is a mock reply.");
  expect(props.onMessageSent).toHaveBeenCalledExactlyOnceWith("Salut");
  expect(props.onMessageReceived).toHaveBeenCalledOnce();
});

test("the status row names the step, or shows dots", async () => {
  const client = await createRunningClient();
  const { rerender } = render(<ChatWidget client={client} toolLabels={{ find: "*Looking*" }} />);
  const getStatusText = () => screen.getByRole("status").textContent;
  expect(getStatusText()).toBe("Working");
  act(() => client.push({ type: "reasoning_delta", text: "First this. Then th" }));
  expect(getStatusText()).toBe("First this.");
  act(() => pushToolCall(client, "1", "find"));
  expect(getStatusText()).toBe("Looking");
  rerender(<ChatWidget client={client} toolLabels={false} allowStop={false} />);
  expect(getStatusText()).toBe("Working");
  expect(screen.queryByRole("button", { name: "Stop" })).toBeNull();
});

test("a failed message is restored to the input, before newer text", async () => {
  const delivery = Promise.withResolvers();
  render(<ChatInput onSend={() => delivery.promise} draftKey="draft" />);
  typeAndSend("one");
  fireEvent.change(screen.getByRole("textbox"), { target: { value: "two" } });
  expect(sessionStorage.getItem("draft")).toBe(JSON.stringify("one\n\ntwo"));
  await act(async () => delivery.reject());
  expect(screen.getByRole("textbox")).toHaveProperty("value", "one\n\ntwo");
});

test("an image never uses the revoked object URL of an earlier mount", async () => {
  const resolvers = [];
  const downloadFile = () => new Promise<Blob>((resolve) => resolvers.push(resolve));
  const revokeUrl = vi.spyOn(URL, "revokeObjectURL");
  const attachments = [{ id: "f", name: "dot", media_type: "image/png", size: 1, is_image: true }];
  const message = createMockMessage({ id: "m", attachments });
  const client = createMockClient({ overrides: { file: downloadFile } });
  const { wrapper: Provider } = createRenderOptions(client);
  render(
    <StrictMode>
      <Provider>
        <Message message={message} />
      </Provider>
    </StrictMode>,
  );
  for (const resolve of resolvers.reverse()) await act(async () => resolve(new Blob(["x"])));
  expect(revokeUrl).toHaveBeenCalledOnce();
  expect(screen.getByRole("img").getAttribute("src")).not.toBe(revokeUrl.mock.calls[0][0]);
});

test("the widget renders on a server", () => {
  const app = (
    <ViewfinderProvider url="/assistant">
      <FloatingChat title="Help" />
    </ViewfinderProvider>
  );
  expect(renderToString(app)).toContain("Help");
});
