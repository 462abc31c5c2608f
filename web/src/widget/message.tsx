import { memo } from "react";
import { getToolLabel, isCallPending } from "../client/activity.js";
import type { ChatMessage, ToolActivity } from "../protocol.js";
import { AttachmentView } from "./attachment.js";
import { MessageFeedback } from "./feedback.js";
import { CopyButton, Icon, type IconName } from "./icon.js";
import { Link } from "./link.js";
import { InlineMarkdown, Markdown } from "./markdown.js";
import { useSettings } from "./settings.js";

export interface MessageProps {
  message: ChatMessage;
  /** Whether its text is still being streamed. */
  streaming?: boolean;
  /** Whether it ends the agent's turn, and so shows the sources and buttons. Default: true. */
  final?: boolean;
}

const STATUS_ICONS: Partial<Record<ToolActivity["status"], IconName>> = {
  ok: "check",
  error: "close",
  pending: "clock",
};

/** One message of the user or of the agent. */
export const Message = memo(function Message({ message, streaming, final = true }: MessageProps) {
  const { labels, feedback, toolLabels, showAgentName, showReasoning = true } = useSettings();
  const { role, text, state, reasoning, attachments, sources, tools } = message;
  const finishedCalls = toolLabels === false ? [] : tools.filter((call) => !isCallPending(call));
  const isFromUser = role === "user";
  const isFinalReply = !isFromUser && final && !streaming;
  return (
    <div className={`vf-message vf-${role}`} aria-busy={streaming} data-state={state}>
      {text && (
        <span className={showAgentName && !isFromUser ? "vf-note" : "vf-hidden"}>
          {isFromUser ? labels.you : labels.assistant}
        </span>
      )}
      {reasoning && showReasoning && (
        <details className="vf-details">
          <summary>{labels.reasoning}</summary>
          <Markdown>{reasoning}</Markdown>
        </details>
      )}
      {attachments.length > 0 && (
        <div className="vf-row">
          {attachments.map((attachment) => (
            <AttachmentView key={attachment.id} attachment={attachment} />
          ))}
        </div>
      )}
      {text &&
        (isFromUser ? (
          <div className="vf-bubble" dir="auto">
            {text}
          </div>
        ) : (
          <Markdown>{text}</Markdown>
        ))}
      {finishedCalls.map((call) => (
        <ToolCallRow key={call.id} call={call} />
      ))}
      {state !== "done" && (
        <span className="vf-note">{state === "aborted" ? labels.aborted : labels.queued}</span>
      )}
      {isFinalReply && sources.length > 0 && (
        <ul className="vf-row vf-sources" aria-label={labels.sources}>
          {sources.map(({ id, title, url }) => (
            <li key={url ?? id ?? title} className="vf-chip">
              <Link href={url}>{title}</Link>
            </li>
          ))}
        </ul>
      )}
      {isFinalReply && text && (
        <div className="vf-row vf-actions">
          <CopyButton text={text} />
          {feedback && state === "done" && (
            <MessageFeedback message={message} {...(feedback === true ? {} : feedback)} />
          )}
        </div>
      )}
    </div>
  );
});

function ToolCallRow({ call }: { call: ToolActivity }) {
  const { labels, toolLabels } = useSettings();
  const { status } = call;
  const label = getToolLabel(toolLabels || undefined, call.name, call.arguments);
  return (
    <div className="vf-step" data-status={status}>
      <Icon name={STATUS_ICONS[status] ?? "dash"} />
      <span>
        <InlineMarkdown disableLinks text={label} />
        {status !== "ok" && ` · ${labels[status]}`}
      </span>
    </div>
  );
}
