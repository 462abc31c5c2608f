/** Pure functions that compute how a fetched conversation or an event changes the state. */

import { StreamError } from "../common/errors.js";
import type {
  ChatMessage,
  ClientEvent,
  ConversationView,
  PageCall,
  RunFailure,
  Source,
  ToolActivity,
} from "../protocol.js";
import { type ChatState, INITIAL_LIVE_STATE } from "./state.js";

/** Return the fields of `state` that the fetched `view` changes. */
export function reduceView(state: ChatState, view: ConversationView): Partial<ChatState> {
  const loggedIds = new Set([...view.messages, ...view.queued].map(({ id }) => id));
  return {
    ...view,
    loading: false,
    messages: appendMessages([], view.messages),
    sending: state.sending.filter(({ id }) => !loggedIds.has(id)),
    error: toStreamError(view.error),
  };
}

/**
 * Return the fields of `state` that `event` changes. Unchanged values keep their identity, so
 * React does not render them again.
 */
export function reduceEvent(state: ChatState, event: ClientEvent): Partial<ChatState> {
  const { messages, queued, pending, streaming, status } = state;
  switch (event.type) {
    case "connected":
      return { ...INITIAL_LIVE_STATE, connection: "connected" };
    case "text_reset":
      return { streaming: INITIAL_LIVE_STATE.streaming };
    case "text_delta":
    case "reasoning_delta": {
      const field = event.type === "text_delta" ? "text" : "reasoning";
      return {
        streaming: { ...streaming, [field]: streaming[field] + event.text },
        retrying: false,
      };
    }
    case "retrying":
      return { retrying: true };
    case "tool_progress":
      return { progress: { call: event.call, text: event.text } };
    case "child_step":
      return { progress: { call: event.call, tool: event.name } };
    case "input_queued":
      return {
        queued: [...queued, event.message],
        sending: state.sending.filter(({ id }) => id !== event.message.id),
        suggestions: [],
        status: event.starts ? "running" : status,
      };
    case "input_taken": {
      const taken = event.ids.flatMap((id) => queued.find((message) => message.id === id) ?? []);
      const finished = taken.map((message): ChatMessage => ({ ...message, state: "done" }));
      return {
        messages: [...messages, ...finished],
        queued: queued.filter((message) => !taken.includes(message)),
      };
    }
    case "input_withdrawn":
      return { queued: queued.filter(({ id }) => id !== event.id) };
    case "messages_added":
      return { messages: appendMessages(messages, event.messages) };
    case "run_started":
      return { status: "running", error: null, stopped: null };
    case "replied":
      return {
        ...INITIAL_LIVE_STATE,
        messages: appendMessages(messages, [event.message]),
        context: event.context,
      };
    case "tool_started": {
      const changes: Partial<ToolActivity> = { status: "running" };
      // An approver may have edited the arguments. A call that shows a page action keeps its own.
      const call = messages.flatMap(({ tools }) => tools).findLast(({ id }) => id === event.call);
      if (call?.name === event.name) changes.arguments = event.arguments;
      return { messages: updateCall(messages, event.call, changes) };
    }
    case "tool_finished": {
      const { call, outcome, result, shared, sources } = event;
      return {
        messages: updateCall(messages, call, { status: outcome, result, shared }, sources),
        pending:
          outcome === "pending"
            ? pending.map((wait) => (wait.call === call ? { ...wait, detached: true } : wait))
            : pending.filter((wait) => wait.call !== call),
        progress: null,
      };
    }
    case "wait_opened": {
      const { wait } = event;
      const changes: Partial<ToolActivity> = { status: wait.detached ? "pending" : "waiting" };
      if (wait.kind === "page" && wait.data) {
        // The tool's name may be a mapped one or `call_action`, so show the page action instead.
        const pageCall = wait.data as PageCall;
        changes.name = pageCall.action;
        changes.arguments = pageCall.arguments;
      }
      return { pending: [...pending, wait], messages: updateCall(messages, wait.call, changes) };
    }
    case "wait_claimed": {
      const claim = { claimed_by: event.by, deadline: event.deadline };
      return {
        pending: pending.map((wait) => (wait.id === event.id ? { ...wait, ...claim } : wait)),
      };
    }
    case "wait_answered": {
      const isDetached = pending.some((wait) => wait.id === event.id && wait.detached);
      return {
        pending: pending.filter((wait) => wait.id !== event.id),
        status: isDetached || status === "waiting" ? "running" : status,
      };
    }
    case "run_paused":
      return { status: "waiting", error: toStreamError(event.error) };
    case "run_finished":
      return {
        ...INITIAL_LIVE_STATE,
        messages: event.partial ? appendMessages(messages, [event.partial]) : messages,
        status: event.more ? "running" : "idle",
        error: toStreamError(event.error),
        stopped: event.status === "stopped" ? event.reason : null,
      };
    case "sections_shown": {
      const merged = Object.entries({ ...state.sections, ...event.changes });
      const remaining = merged.flatMap(([id, section]) => (section ? [[id, section]] : []));
      return { sections: Object.fromEntries(remaining) };
    }
    case "cited":
      return {
        messages: updateLastMatch(
          messages,
          (message) => message.role === "assistant",
          (message) => addSources(message, event.sources),
        ),
      };
    case "suggested":
      return { suggestions: event.suggestions };
    case "rated":
      return {
        messages: updateLastMatch(
          messages,
          (message) => message.id === event.message,
          (message) => ({ ...message, rating: event.rating }),
        ),
      };
    default:
      return {};
  }
}

function toStreamError(failure: RunFailure | null): StreamError | null {
  return failure && new StreamError(failure.code, failure.message);
}

/** Append `newMessages`. The sources of consecutive replies move to the last, which shows them. */
function appendMessages(messages: ChatMessage[], newMessages: ChatMessage[]): ChatMessage[] {
  const result = [...messages];
  for (const message of newMessages) {
    const previous = result.at(-1);
    if (message.role === "assistant" && previous?.sources.length) {
      result[result.length - 1] = { ...previous, sources: [] };
      result.push(addSources({ ...message, sources: previous.sources }, message.sources));
    } else {
      result.push(addSources(message, []));
    }
  }
  return result;
}

/** Return a copy of `message` with `newSources` added and duplicate sources removed. */
function addSources(message: ChatMessage, newSources: Source[]): ChatMessage {
  const sourcesByKey = new Map<string, Source>();
  for (const source of [...message.sources, ...newSources]) {
    sourcesByKey.set(source.url ?? source.id ?? source.title, source);
  }
  return { ...message, sources: [...sourcesByKey.values()] };
}

function updateLastMatch(
  messages: ChatMessage[],
  isMatch: (message: ChatMessage) => boolean,
  updateMessage: (message: ChatMessage) => ChatMessage,
): ChatMessage[] {
  const target = messages.findLast(isMatch);
  return messages.map((message) => (message === target ? updateMessage(message) : message));
}

/** Merge `changes` into the tool call `callId`, and add `sources` to its message. */
function updateCall(
  messages: ChatMessage[],
  callId: string,
  changes: Partial<ToolActivity>,
  sources: Source[] = [],
): ChatMessage[] {
  return updateLastMatch(
    messages,
    ({ tools }) => tools.some(({ id }) => id === callId),
    (message) => ({
      ...addSources(message, sources),
      tools: message.tools.map((call) => (call.id === callId ? { ...call, ...changes } : call)),
    }),
  );
}
