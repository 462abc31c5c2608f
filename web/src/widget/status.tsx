import { getCallActivity, isCallPending } from "../client/activity.js";
import { type ChatState, getLastReply, isWorking } from "../client/state.js";
import type { ChatMessage } from "../protocol.js";
import { useChatState } from "../react/chat.js";
import { InlineMarkdown } from "./markdown.js";
import { type Settings, useSettings } from "./settings.js";

/** Only this many trailing characters of the reasoning are searched for a sentence. */
const REASONING_TAIL_LENGTH = 600;
const SENTENCE_BOUNDARY = /(?<=[.!?。])\s+|\n+/;

/** A live region that shows the agent's current step, or animated dots if it has no label. */
export function StatusRow() {
  const settings = useSettings();
  const text = useChatState((state) => getStatusText(state, settings));
  return (
    <div className="vf-status" role="status">
      {text && (
        <span key={text} className="vf-sheen">
          <InlineMarkdown disableLinks text={text} />
        </span>
      )}
      {text === "" && (
        <span className="vf-dots">
          <span className="vf-hidden">{settings.labels.working}</span>
          <i />
          <i />
          <i />
        </span>
      )}
    </div>
  );
}

function hasRunningCall({ tools }: ChatMessage): boolean {
  return tools.some(({ status }) => status === "running");
}

/** Return the current step's label, "" to show the dots, or null to show nothing. */
function getStatusText(state: ChatState, settings: Settings): string | null {
  const { labels, toolLabels, showReasoning = true } = settings;
  if (state.loading) return state.error ? null : labels.loading;
  if (!isWorking(state) || state.streaming.text) return null;
  if (state.retrying) return labels.retrying;
  if (toolLabels === false) return "";
  // A detached call that is running belongs to an earlier reply.
  const pendingCall =
    getLastReply(state)?.tools.find(isCallPending) ??
    state.messages.findLast(hasRunningCall)?.tools.find(isCallPending);
  if (pendingCall) return getCallActivity(state, pendingCall, toolLabels).label;
  const { reasoning } = state.streaming;
  if (!showReasoning || !reasoning) return "";
  // The last complete sentence changes rarely enough to be read, also by a screen reader.
  const sentences = reasoning.slice(-REASONING_TAIL_LENGTH).split(SENTENCE_BOUNDARY);
  return sentences.at(-2) ?? labels.reasoning;
}
