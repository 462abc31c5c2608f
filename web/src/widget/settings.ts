import { createContext, useContext } from "react";
import type { ToolLabels } from "../client/activity.js";
import type { ViewfinderError } from "../common/errors.js";
import type { GiveFeedback } from "../protocol.js";
import { DEFAULT_LABELS, type Labels } from "./labels.js";

export interface FeedbackOptions {
  /** Whether a negative rating asks for reasons. Default: true. */
  askWhy?: boolean;
  onSubmit?: (feedback: GiveFeedback) => void;
  onError?: (error: ViewfinderError) => void;
}

/** The settings that `Frame` provides to the widget's parts. */
export interface Settings {
  labels: Labels;
  /** Labels for tool calls, or false to hide the calls. */
  toolLabels?: ToolLabels | false;
  /** Returns whether a Markdown image may load. Default: none, since its URL can leak data. */
  allowImage?: (url: string) => boolean;
  /** Whether to show reasoning, if the gateway shares it. Default: true. */
  showReasoning?: boolean;
  /** Whether to show `labels.assistant` above each reply. */
  showAgentName?: boolean;
  /** Adds rating buttons to finished replies. */
  feedback?: boolean | FeedbackOptions;
}

export const SettingsContext = createContext<Settings>({ labels: DEFAULT_LABELS });

export function useSettings(): Settings {
  return useContext(SettingsContext);
}

export function useLabels(): Labels {
  return useSettings().labels;
}

/** Return the label for `error.code`, or else `error.message`. */
export function getErrorLabel(error: ViewfinderError, labels: Labels): string {
  return labels[error.code] ?? error.message;
}
