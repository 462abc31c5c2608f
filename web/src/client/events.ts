import type { Emitter } from "../common/emitter.js";
import type { ViewfinderError } from "../common/errors.js";
import type { PageEvents } from "../page/runtime.js";
import type { ChatMessage, ClientEvent, OpenWait, ToolActivity } from "../protocol.js";
import { type ChatState, type Connection, getBlockingWaits, getLastReply } from "./state.js";

/** The events that a client emits, with the type of each one's data. */
export interface ClientEvents extends PageEvents {
  /** Every protocol event, after it has been applied to the state. */
  event: ClientEvent;
  "message:sent": ChatMessage;
  "message:start": undefined;
  "message:chunk": string;
  /** The model's last reply of a run, before any suggestions. */
  "message:answer-complete": ChatMessage;
  "message:waiting": OpenWait[];
  "message:complete": ChatMessage;
  /** A run was aborted. The data is the partial reply, if there was one. */
  "message:stopped": ChatMessage | null;
  /** A run ended with no text. */
  "message:empty": undefined;
  "message:error": ViewfinderError;
  "tool:received": ToolActivity;
  "tool:form": OpenWait;
  "conversation:loaded": ChatState;
  "connection:status": Connection;
  /** The user signed out, or the user, agent or gateway changed. The state has been reset. */
  "session:changed": undefined;
}

/** Emit the application events that `event` implies, and then `event`. `state` includes it. */
export function emitClientEvents(
  emitter: Emitter<ClientEvents>,
  event: ClientEvent,
  state: ChatState,
): void {
  switch (event.type) {
    case "run_started":
      emitter.emit("message:start", undefined);
      break;
    case "text_delta":
      emitter.emit("message:chunk", event.text);
      break;
    case "replied":
      for (const call of event.message.tools) emitter.emit("tool:received", call);
      if (!event.message.tools.length) emitter.emit("message:answer-complete", event.message);
      break;
    case "wait_opened":
      if (event.wait.kind === "form") emitter.emit("tool:form", event.wait);
      break;
    case "run_paused":
      if (state.error) emitter.emit("message:error", state.error);
      else emitter.emit("message:waiting", getBlockingWaits(state.pending));
      break;
    case "run_finished": {
      if (event.reason === "pending") break; // A detached call made progress, with no new reply.
      const reply = getLastReply(state);
      if (state.error) emitter.emit("message:error", state.error);
      else if (event.status === "aborted") emitter.emit("message:stopped", event.partial);
      else if (reply?.text) emitter.emit("message:complete", reply);
      else emitter.emit("message:empty", undefined);
    }
  }
  emitter.emit("event", event);
}
