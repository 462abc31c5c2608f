import type { OpenWait, ToolActivity } from "../protocol.js";
import { type ChatState, isWithdrawable } from "./state.js";

/** Display labels for tool calls. A call that gets no label is labelled with its tool's name. */
export type ToolLabels =
  Record<string, string> | ((name: string, args: Record<string, unknown>) => string | undefined);

/** One step of a run: a tool call, or the model's reasoning. */
export interface Activity {
  id: string;
  label: string;
  kind: "navigation" | "action" | "status" | "progress" | "reasoning" | "confirmation" | "form";
  /** `pending` means that the call waits for someone else, while the conversation continues. */
  status: "running" | "done" | "error" | "awaiting-approval" | "pending" | "rejected";
  /** The wait that a user must answer, if there is one. */
  wait?: OpenWait;
}

export interface ActivityOptions {
  labelFor?: ToolLabels;
  includeReasoning?: boolean;
}

/** Convert an identifier such as `setPageState` or `set_page_state` to "Set page state". */
export function toSentenceCase(identifier: string): string {
  const words = identifier
    .replace(/([a-z\d])([A-Z])/g, "$1 $2")
    .replace(/[_.-]+/g, " ")
    .trim();
  return words.charAt(0).toUpperCase() + words.slice(1).toLowerCase();
}

/** Return the label for a call of the tool `name` with `args`. */
export function getToolLabel(
  labels: ToolLabels | undefined,
  name: string,
  args?: object | null,
): string {
  const label = typeof labels === "function" ? labels(name, { ...args }) : labels?.[name];
  return typeof label === "string" ? label : toSentenceCase(name);
}

export function isCallPending({ status }: ToolActivity): boolean {
  return status === "queued" || status === "running" || status === "waiting";
}

/** Return every step of the conversation in `state`, oldest first. */
export function getActivities(state: ChatState, options: ActivityOptions = {}): Activity[] {
  const activities: Activity[] = [];

  function addReasoning(id: string, reasoning: string, status: Activity["status"]) {
    if (reasoning && options.includeReasoning) {
      activities.push({ id, label: reasoning, status, kind: "reasoning" });
    }
  }

  for (const message of state.messages) {
    addReasoning(message.id, message.reasoning, "done");
    for (const call of message.tools) {
      activities.push(getCallActivity(state, call, options.labelFor));
    }
  }
  addReasoning("reasoning", state.streaming.reasoning, "running");
  return activities;
}

/** Return the step for `call`, including its open wait or its latest progress report. */
export function getCallActivity(
  state: ChatState,
  call: ToolActivity,
  labels?: ToolLabels,
): Activity {
  const { id, name } = call;
  const wait = state.pending.find((wait) => wait.call === id && wait.kind !== "page");
  if (wait) {
    const kind = wait.kind === "approval" ? "confirmation" : "form";
    const label = getToolLabel(labels, wait.name, wait.arguments);
    const status = isWithdrawable(wait) ? "pending" : "awaiting-approval";
    return { id, label, kind, status, wait };
  }
  const label = getToolLabel(labels, name, call.arguments);
  if (state.progress?.call === id) {
    const { text, tool: subagentTool } = state.progress;
    if (subagentTool) {
      return { id, label: getToolLabel(labels, subagentTool), kind: "status", status: "running" };
    }
    return { id, label: text || label, kind: "progress", status: "running" };
  }
  const kind = name === "navigate" ? "navigation" : "action";
  return { id, label, kind, status: getCallStatus(state, call) };
}

function getCallStatus(state: ChatState, call: ToolActivity): Activity["status"] {
  if (isCallPending(call) && state.status !== "idle") return "running";
  if (call.status === "pending") return "pending";
  if (call.status === "ok") return "done";
  if (call.status === "denied" || call.status === "skipped") return "rejected";
  return "error";
}
