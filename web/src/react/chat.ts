import { useEffect, useMemo, useState, useSyncExternalStore } from "react";
import type { Client, SendOptions } from "../client/client.js";
import type { ClientEvents } from "../client/events.js";
import { type ChatState, createMessage, INITIAL_STATE, isWorking } from "../client/state.js";
import type { ChatMessage, ClientEvent } from "../protocol.js";
import { useClient, useLatestRef } from "./context.js";

export interface HookOptions {
  /** A client to use instead of the provider's. */
  client?: Client;
}

export interface MessagesOptions extends HookOptions {
  /** The conversation to open. Null opens a new one. */
  conversationId?: string | null;
}

/** Return `select(state)`, which must be a field of the state or a primitive, not a new object. */
export function useChatState<T>(select: (state: ChatState) => T, options: HookOptions = {}): T {
  const client = useClient(options.client);
  return useSyncExternalStore(
    client.subscribe,
    () => select(client.state),
    () => select(INITIAL_STATE),
  );
}

/** Call the latest render's `listener` for each event `name`, while the component is mounted. */
export function useClientEvent<Name extends keyof ClientEvents>(
  name: Name,
  listener: (data: ClientEvents[Name]) => void,
  options: HookOptions = {},
): void {
  const client = useClient(options.client);
  const listenerRef = useLatestRef(listener);
  useEffect(
    () => client.on(name, (data) => listenerRef.current(data)),
    [client, name, listenerRef],
  );
}

/** Open `conversationId` whenever it changes, unless it is undefined. */
export function useOpenConversation(client: Client, conversationId?: string | null): void {
  useEffect(() => {
    if (conversationId !== undefined) client.open(conversationId);
  }, [client, conversationId]);
}

/** Return the reply that is being streamed, as a message. */
export function createStreamingMessage({ text, reasoning }: ChatState["streaming"]): ChatMessage {
  return { ...createMessage("streaming", "assistant", text), reasoning };
}

/** Return the open conversation's messages, including streamed and queued ones, and its controls. */
export function useMessages(options: MessagesOptions = {}) {
  const client = useClient(options.client);
  const state = useChatState((state) => state, options);
  const { messages, streaming, queued, sending } = state;
  useOpenConversation(client, options.conversationId);
  const methods = useMemo(
    () => ({
      send: (text: string, sendOptions?: SendOptions) => client.send(text, sendOptions),
      stop: () => client.stop(),
      clear: () => client.open(null),
    }),
    [client],
  );
  const allMessages = useMemo(() => {
    const streamed = streaming.text ? [createStreamingMessage(streaming)] : [];
    return [...messages, ...streamed, ...queued, ...sending];
  }, [messages, streaming, queued, sending]);
  return {
    ...methods,
    messages: allMessages,
    conversationId: state.id,
    status: state.status,
    isLoading: state.loading || isWorking(state),
    pending: state.pending,
    suggestions: state.suggestions,
    error: state.error,
  };
}

/** Return the connection state of the event stream. */
export function useConnection(options?: HookOptions) {
  const state = useChatState(({ connection }) => connection, options);
  return {
    state,
    isConnected: state === "connected",
    isConnecting: state === "connecting" || state === "reconnecting",
  };
}

/** Return the latest protocol event. */
export function useEvents(options?: HookOptions) {
  const [event, setEvent] = useState<ClientEvent | null>(null);
  const clearEvent = () => setEvent(null);
  // Events only arrive while the state has a subscriber.
  useConnection(options);
  useClientEvent("event", setEvent, options);
  useClientEvent("session:changed", clearEvent, options);
  return { event, clear: clearEvent };
}

/** Return the text of the reply that is being streamed. It remains until the next run starts. */
export function useStreamingText(options?: HookOptions) {
  const streamedText = useChatState((state) => state.streaming.text, options);
  const [finishedText, setFinishedText] = useState("");
  const clearText = () => setFinishedText("");

  function handleEvent(event: ClientEvent) {
    if (event.type === "run_started") clearText();
    if (event.type === "replied") setFinishedText(event.message.text);
    if (event.type === "run_finished" && event.partial) setFinishedText(event.partial.text);
  }

  useClientEvent("event", handleEvent, options);
  useClientEvent("session:changed", clearText, options);
  return { text: streamedText || finishedText, isStreaming: !!streamedText, clear: clearText };
}

/** Return how much of the context window the last model call used. */
export function useContextInfo(options?: HookOptions) {
  const { tokens, window } = useChatState((state) => state.context, options);
  return { tokens, window, percent: window ? (100 * tokens) / window : null };
}
