/** The browser's state of one conversation. */

import type { ViewfinderError } from "../common/errors.js";
import type { ChatMessage, ConversationView, OpenWait } from "../protocol.js";

export type Connection = "closed" | "connecting" | "connected" | "reconnecting";

type UnusedViewField = "agent" | "title" | "created_at" | "updated_at";

export interface ChatState extends Omit<ConversationView, "id" | "error" | UnusedViewField> {
  /** Null until a new conversation's first message. */
  id: string | null;
  /** Whether the history is still being fetched. */
  loading: boolean;
  /** The user's messages that the gateway has not confirmed yet. */
  sending: ChatMessage[];
  /** The reply that is being streamed. */
  streaming: { text: string; reasoning: string };
  /** The latest progress report of a running tool or sub-agent. */
  progress: { call: string; text?: string; tool?: string } | null;
  /** Whether a failed model call is about to be retried. */
  retrying: boolean;
  /** Why the last run ended without a final answer, such as `length` or `max_ticks`. */
  stopped: string | null;
  error: ViewfinderError | null;
  connection: Connection;
}

/** The initial values of the fields that only unlogged events set. */
export const INITIAL_LIVE_STATE = {
  streaming: { text: "", reasoning: "" },
  progress: null,
  retrying: false,
};

export const INITIAL_STATE: ChatState = {
  ...INITIAL_LIVE_STATE,
  id: null,
  loading: false,
  status: "idle",
  cursor: 0,
  messages: [],
  queued: [],
  sending: [],
  pending: [],
  suggestions: [],
  sections: {},
  context: { tokens: 0, window: null },
  stopped: null,
  error: null,
  connection: "closed",
};

/** Create a finished message that has only `text`. */
export function createMessage(id: string, role: ChatMessage["role"], text: string): ChatMessage {
  return {
    id,
    role,
    text,
    created_at: Date.now() / 1000,
    state: "done",
    reasoning: "",
    attachments: [],
    tools: [],
    sources: [],
    rating: null,
  };
}

/** Return the waits in `pending` that the conversation cannot continue without. */
export function getBlockingWaits(pending: OpenWait[]): OpenWait[] {
  return pending.filter((wait) => !wait.detached);
}

/** Whether `wait` is detached and for someone else, so that the user can only withdraw it. */
export function isWithdrawable(wait: OpenWait): boolean {
  return wait.detached && !wait.can_answer;
}

/** Whether the agent is busy: neither idle nor waiting for a user's answer. */
export function isWorking({ status, pending, sending }: ChatState): boolean {
  const waits = getBlockingWaits(pending);
  const isWaitingForPage = waits.length > 0 && waits.every((wait) => wait.kind === "page");
  return status === "running" || isWaitingForPage || sending.length > 0;
}

/** Return the last message if it is the assistant's, and otherwise null. */
export function getLastReply({ messages }: ChatState): ChatMessage | null {
  const lastMessage = messages.at(-1);
  return lastMessage?.role === "assistant" ? lastMessage : null;
}
