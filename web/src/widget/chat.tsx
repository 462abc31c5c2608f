import { useRef, useState } from "react";
import type { Client } from "../client/client.js";
import { isWorking } from "../client/state.js";
import type { FormOptions } from "../page/forms.js";
import type { ChatMessage } from "../protocol.js";
import { useChatState, useClientEvent, useOpenConversation } from "../react/chat.js";
import { ClientContext, useClient } from "../react/context.js";
import { useForms } from "../react/page.js";
import { Conversation, type ConversationProps } from "./conversation.js";
import { Frame, type FrameProps } from "./frame.js";
import { History } from "./history.js";
import { IconButton } from "./icon.js";
import { ChatInput, INPUT_SELECTOR } from "./input.js";
import { Notices } from "./notices.js";
import { useLabels } from "./settings.js";

export interface ChatWidgetProps extends Omit<FrameProps, "children">, ConversationProps {
  /** A client to use instead of the provider's. */
  client?: Client;
  /** The conversation to open. Null opens a new one. */
  conversationId?: string | null;
  placeholder?: string;
  logoUrl?: string;
  allowFiles?: boolean;
  /** Whether the user may stop or steer a run. Default: true. */
  allowStop?: boolean;
  /** Whether to offer a list of the user's conversations. */
  history?: boolean;
  /** Forms for the agent to fill in during the conversation. */
  forms?: FormOptions[];
  onMessageSent?: (text: string) => void;
  onMessageReceived?: (message: ChatMessage) => void;
  /** Adds a close button. */
  onClose?: () => void;
}

/** The complete chat: a header, the conversation and the message input. */
export function ChatWidget(props: ChatWidgetProps) {
  const client = useClient(props.client);
  useOpenConversation(client, props.conversationId);
  return (
    <ClientContext.Provider value={client}>
      <Frame {...props}>
        <ChatPanel {...props} />
      </Frame>
    </ClientContext.Provider>
  );
}

function ChatPanel({ allowStop = true, ...props }: ChatWidgetProps) {
  const client = useClient();
  const labels = useLabels();
  const headerRef = useRef<HTMLDivElement>(null);
  const [isHistoryOpen, setIsHistoryOpen] = useState(false);
  const isAgentWorking = useChatState(isWorking);
  const draftKey = useChatState(() => client._draftKey);
  useClientEvent("session:changed", () => {
    if (!client._isSignedIn) setIsHistoryOpen(false);
  });
  useForms(props.forms);
  useClientEvent("message:sent", ({ text }) => props.onMessageSent?.(text));
  useClientEvent("message:complete", (message) => props.onMessageReceived?.(message));

  function returnToInput() {
    setIsHistoryOpen(false);
    headerRef.current?.parentElement?.querySelector<HTMLElement>(INPUT_SELECTOR)?.focus();
  }

  function startConversation() {
    client.open(null);
    returnToInput();
  }

  function sendMessage(text: string, files: File[]) {
    setIsHistoryOpen(false);
    return client.post(text, { files });
  }

  return (
    <>
      <div ref={headerRef} className="vf-header">
        {props.logoUrl && <img src={props.logoUrl} alt="" />}
        <h2 className="vf-grow">{props.title ?? labels.title}</h2>
        {props.history && (
          <IconButton
            icon="clock"
            label={labels.history}
            aria-pressed={isHistoryOpen}
            onClick={() => setIsHistoryOpen(!isHistoryOpen)}
          />
        )}
        <IconButton icon="plus" label={labels.newChat} onClick={startConversation} />
        {props.onClose && <IconButton icon="close" label={labels.close} onClick={props.onClose} />}
      </div>
      {isHistoryOpen && <History onSelect={returnToInput} />}
      <Conversation {...props} focusInput={returnToInput} />
      <div className="vf-footer">
        <Notices />
        <ChatInput
          draftKey={draftKey}
          placeholder={props.placeholder}
          allowFiles={props.allowFiles}
          disabled={isAgentWorking && !allowStop}
          onStop={isAgentWorking && allowStop ? () => client.stop() : undefined}
          onSend={sendMessage}
        />
      </div>
    </>
  );
}
