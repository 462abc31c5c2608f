// Sends prompts to a gateway through @ag-ui/client, and prints the client's final state as JSON.
import { HttpAgent } from "@ag-ui/client";

const [url, token, ...prompts] = process.argv.slice(2);
const agent = new HttpAgent({ url, headers: { authorization: `Bearer ${token}` } });
const runOptions = {
  tools: [
    {
      name: "set_colour",
      description: "Set the page colour.",
      parameters: { type: "object", properties: { colour: { type: "string" } } },
    },
  ],
  context: [{ description: "The open page", value: "/invoices" }],
};
const outcomes = [];
const subscriber = {
  onRunFinishedEvent: ({ event }) => void outcomes.push(event.outcome),
  onRunErrorEvent: ({ event }) => void outcomes.push({ type: "error", code: event.code }),
};

const canAnswer = ({ metadata }) => metadata.wait.can_answer;

for (const content of prompts) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  // The client starts no run until each open interrupt is resolved or cancelled.
  let resume = outcomes
    .at(-1)
    ?.interrupts?.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
  for (;;) {
    await agent.runAgent({ ...runOptions, resume }, subscriber);
    const { interrupts, pendingToolCallIds } = outcomes.at(-1);
    if (!interrupts?.some(canAnswer) && !pendingToolCallIds) break;
    resume = interrupts?.map(({ id }) => ({
      interruptId: id,
      status: "resolved",
      payload: { approved: true },
    }));
    for (const toolCallId of pendingToolCallIds ?? []) {
      agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: "Painted." });
    }
  }
}
console.log(JSON.stringify({ messages: agent.messages, outcomes }));
