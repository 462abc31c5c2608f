import type { MouseEvent } from "react";
import type { ChatState } from "../client/state.js";
import { useChatState } from "../react/chat.js";
import { useClient } from "../react/context.js";
import { Markdown } from "./markdown.js";
import { MessageList } from "./message-list.js";
import { Scroller } from "./scroller.js";
import { useLabels } from "./settings.js";
import { StatusRow } from "./status.js";
import { type RenderWait, Waits } from "./waits.js";

export interface ConversationProps {
  /** Markdown for an empty conversation. */
  welcomeMessage?: string;
  /** Suggested first messages. */
  suggestions?: string[];
  /** Called instead of sending a suggestion's text. False disables the suggestions. */
  onSuggestion?: ((text: string) => void) | false;
  renderWait?: RenderWait;
}

function isConversationEmpty({ loading, messages, queued, sending }: ChatState): boolean {
  return !loading && !messages.length && !queued.length && !sending.length;
}

/** The widget's scrolling area: messages, waits, the status row, sections and suggestions. */
export function Conversation(props: ConversationProps & { focusInput: () => void }) {
  const { onSuggestion, focusInput } = props;
  const client = useClient();
  const labels = useLabels();
  const loadingId = useChatState((state) => (state.loading ? state.id : null));
  const isEmpty = useChatState(isConversationEmpty);
  const isIdle = useChatState((state) => state.status === "idle" && !state.sending.length);
  const stopReason = useChatState((state) => state.stopped);
  const sections = useChatState((state) => state.sections);
  const suggestedReplies = useChatState((state) => state.suggestions);
  const visibleReplies = isIdle ? suggestedReplies : [];
  const suggestions = new Set(isEmpty ? props.suggestions : visibleReplies);

  function selectSuggestion(text: string) {
    if (onSuggestion) onSuggestion(text);
    else void client.send(text);
    focusInput();
  }

  /** An answered approval unmounts with the focus. After a tap, focusing would open a keyboard. */
  function restoreKeyboardFocus({ detail: clickCount, target }: MouseEvent) {
    const isKeyboardClick = !clickCount;
    if (isKeyboardClick && (target as Element).closest(".vf-approval, .vf-pending")) focusInput();
  }

  return (
    // Remounting the live region after a history loads stops screen readers from reading all of it.
    <Scroller key={loadingId ?? ""}>
      {isEmpty && (
        <div className="vf-welcome">
          <Markdown>{props.welcomeMessage ?? labels.welcome}</Markdown>
        </div>
      )}
      {/* biome-ignore lint/a11y/useKeyWithClickEvents: the clicks bubble from buttons inside. */}
      <div
        className="vf-log"
        role="log"
        aria-label={labels.messages}
        onClick={restoreKeyboardFocus}
      >
        <MessageList />
        <Waits renderWait={props.renderWait} />
        {stopReason && <span className="vf-note">{labels.stopped}</span>}
      </div>
      <StatusRow />
      {Object.entries(sections).map(([id, { title, text }]) => (
        <details key={id} className="vf-details vf-card" open>
          <summary>{title ?? id}</summary>
          <Markdown>{text}</Markdown>
        </details>
      ))}
      <div className="vf-row vf-suggestions">
        {[...suggestions].map((text) => (
          <button
            key={text}
            type="button"
            className="vf-button"
            disabled={onSuggestion === false}
            onClick={() => selectSuggestion(text)}
          >
            {text}
          </button>
        ))}
      </div>
    </Scroller>
  );
}
