// Sends prompts to a gateway through the class that `useChat` wraps, and prints its final state as JSON.
import { AbstractChat, DefaultChatTransport, isToolUIPart } from "ai";

const [api, token, ...prompts] = process.argv.slice(2);
const state = {
  status: "ready",
  messages: [],
  pushMessage: (message) => state.messages.push(structuredClone(message)),
  popMessage: () => state.messages.pop(),
  replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
  snapshot: (value) => structuredClone(value),
};
class Chat extends AbstractChat {}
const errors = [];
const chat = new Chat({
  state,
  transport: new DefaultChatTransport({ api, headers: { authorization: `Bearer ${token}` } }),
  onError: (error) => errors.push(error.message),
});

for (const text of prompts) {
  await chat.sendMessage({ text });
  if (chat.error) await chat.regenerate();
  const approvalRequests = chat.lastMessage.parts.filter(
    (part) => isToolUIPart(part) && part.state === "approval-requested",
  );
  for (const { approval, input } of approvalRequests) {
    await chat.addToolApprovalResponse({ id: approval.id, approved: input.order !== "bad" });
  }
  if (approvalRequests.length) await chat.sendMessage();
}
console.log(JSON.stringify({ messages: chat.messages, errors }));
