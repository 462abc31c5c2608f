"use client";

/** The provider, the hooks and the widget. It also re-exports the core. */

export * from "./index.js";
export { useActivity } from "./react/activity.js";
export {
  useChatState,
  useClientEvent,
  useConnection,
  useContextInfo,
  useEvents,
  useMessages,
  useStreamingText,
} from "./react/chat.js";
export { useClient, useOptionalClient } from "./react/context.js";
export { useChat, useConversations } from "./react/conversations.js";
export { useFeedback } from "./react/feedback.js";
export * from "./react/page.js";
export { type ProviderProps, useViewfinder, ViewfinderProvider } from "./react/provider.js";
export { Approval, type ApprovalProps } from "./widget/approval.js";
export { ChatWidget, type ChatWidgetProps } from "./widget/chat.js";
export { MessageFeedback, type MessageFeedbackProps } from "./widget/feedback.js";
export { FloatingChat } from "./widget/floating.js";
export { SchemaForm, type SchemaFormProps } from "./widget/form.js";
export { Frame, type FrameProps } from "./widget/frame.js";
export { History } from "./widget/history.js";
export { ChatInput, type ChatInputProps } from "./widget/input.js";
export type { Labels } from "./widget/labels.js";
export { Markdown, type MarkdownProps } from "./widget/markdown.js";
export { Message, type MessageProps } from "./widget/message.js";
export { MessageList } from "./widget/message-list.js";
export { Notices } from "./widget/notices.js";
export { Scroller } from "./widget/scroller.js";
export { StatusRow } from "./widget/status.js";
export { type RenderWait, Waits } from "./widget/waits.js";
