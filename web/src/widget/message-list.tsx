import { type ReactNode, useMemo } from "react";
import type { ChatMessage } from "../protocol.js";
import { createStreamingMessage, useChatState } from "../react/chat.js";
import { Message } from "./message.js";

/** Grouping lets React and the browser's layout skip old messages without visiting each one. */
const MESSAGES_PER_GROUP = 25;

/** The open conversation's messages. While text streams, only the last one renders again. */
export function MessageList(): ReactNode {
  const { messages, streaming, queued, sending, status } = useChatState((state) => state);
  const isIdle = status === "idle";
  const { fullGroups, ungrouped } = useMemo(
    () => renderMessages(messages, isIdle),
    [messages, isIdle],
  );
  // Its key is its future index, so the streamed reply keeps its DOM nodes when it is logged.
  const streamedReply = streaming.text ? (
    <Message key={messages.length} message={createStreamingMessage(streaming)} streaming />
  ) : null;
  const pendingMessages = [...queued, ...sending].map((message) => (
    <Message key={message.id} message={message} />
  ));
  const lastGroup = renderGroup(fullGroups.length, [
    ...ungrouped,
    streamedReply,
    ...pendingMessages,
  ]);
  return [...fullGroups, lastGroup];
}

/** Render `messages` as full groups, and the remainder that does not fill a group. */
function renderMessages(messages: ChatMessage[], isIdle: boolean) {
  const fullGroups: ReactNode[] = [];
  let ungrouped: ReactNode[] = [];
  for (const [index, message] of messages.entries()) {
    const nextMessage = messages[index + 1];
    const endsTurn = nextMessage ? nextMessage.role === "user" : isIdle;
    ungrouped.push(
      <Message key={index} message={message} final={message.role === "user" || endsTurn} />,
    );
    if (ungrouped.length === MESSAGES_PER_GROUP) {
      fullGroups.push(renderGroup(fullGroups.length, ungrouped));
      ungrouped = [];
    }
  }
  return { fullGroups, ungrouped };
}

function renderGroup(key: number, children: ReactNode): ReactNode {
  return (
    <div key={key} className="vf-group">
      {children}
    </div>
  );
}
