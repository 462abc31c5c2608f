import { useCallback, useEffect, useRef, useState } from "react";
import type { ViewfinderError } from "../common/errors.js";
import type { ConversationPage } from "../protocol.js";
import {
  type HookOptions,
  type MessagesOptions,
  useChatState,
  useClientEvent,
  useMessages,
} from "./chat.js";
import { useClient } from "./context.js";

export interface ConversationsOptions extends HookOptions {
  /** Whether to fetch the list on mount and after each sent message. Default: true. */
  autoLoad?: boolean;
}

const EMPTY_LIST: ConversationPage = { conversations: [], next: null };

/** Return the user's conversations, newest first, with functions that open and edit them. */
export function useConversations({ autoLoad = true, ...options }: ConversationsOptions = {}) {
  const client = useClient(options.client);
  const currentId = useChatState((state) => state.id, options);
  const sessionVersion = useChatState(() => client._sessionVersion, options);
  const isSignedIn = useChatState(() => client._isSignedIn, options);
  const [list, setList] = useState(EMPTY_LIST);
  const [isLoading, setIsLoading] = useState(autoLoad);
  const [error, setError] = useState<ViewfinderError | null>(null);
  const latestRequestId = useRef(0);

  /** After `mutation`, fetch the page that follows `loadedList`. A later call supersedes this. */
  const loadPage = useCallback(
    async (loadedList = EMPTY_LIST, mutation?: Promise<void>) => {
      latestRequestId.current++;
      const requestId = latestRequestId.current;
      setIsLoading(true);
      try {
        await mutation;
        const { conversations, next } = await client.list(loadedList.next);
        if (requestId !== latestRequestId.current) return;
        setList({ conversations: [...loadedList.conversations, ...conversations], next });
        setError(null);
      } catch (requestError) {
        setError(requestError as ViewfinderError);
      }
      setIsLoading(false);
    },
    [client],
  );

  // biome-ignore lint/correctness/useExhaustiveDependencies: a new session has a different list.
  useEffect(() => {
    latestRequestId.current++;
    setList(EMPTY_LIST);
    if (autoLoad) void loadPage();
  }, [autoLoad, loadPage, sessionVersion]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: only a sign-in repeats a failed load.
  useEffect(() => {
    if (autoLoad && isSignedIn && error) void loadPage();
  }, [isSignedIn]);
  useClientEvent("message:sent", () => autoLoad && loadPage(), options);

  return {
    conversations: list.conversations,
    current: list.conversations.find(({ id }) => id === currentId) ?? null,
    isLoading,
    error,
    hasMore: !!list.next,
    loadMore: async () => (list.next ? loadPage(list) : undefined),
    refresh: () => loadPage(),
    select: (id: string) => client.open(id),
    startNew: () => client.open(null),
    rename: (id: string, title: string) => loadPage(EMPTY_LIST, client.rename(id, title)),
    remove: (id: string) => loadPage(EMPTY_LIST, client.delete(id)),
  };
}

/** Return the results of `useMessages` and `useConversations`, merged. */
export function useChat(options: MessagesOptions & ConversationsOptions = {}) {
  const conversations = useConversations(options);
  const messages = useMessages(options);
  return { ...conversations, ...messages, error: messages.error ?? conversations.error };
}
