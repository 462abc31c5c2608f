import { useState } from "react";
import {
  type Activity,
  type ActivityOptions,
  getActivities,
  getToolLabel,
} from "../client/activity.js";
import type { Answer } from "../client/client.js";
import { type HookOptions, useChatState } from "./chat.js";
import { useClient } from "./context.js";
import { useStore } from "./page.js";

const isAwaitingApproval = ({ status }: Activity) => status === "awaiting-approval";

/** Return the steps of server tools and page actions, with functions that answer their waits. */
export function useActivity(options: ActivityOptions & HookOptions = {}) {
  const client = useClient(options.client);
  const state = useChatState((state) => state, options);
  const confirmation = useStore(client.page.confirmation);
  const [clearedIds, setClearedIds] = useState(new Set<string>());

  const activities = getActivities(state, options);
  if (confirmation) {
    activities.push({
      id: confirmation.id,
      label: getToolLabel(options.labelFor, confirmation.name, confirmation.params),
      kind: "confirmation",
      status: "awaiting-approval",
    });
  }
  const items = activities.filter(
    (item) => item.wait || isAwaitingApproval(item) || !clearedIds.has(item.id),
  );

  /** Resolve with whether `answer` was accepted. The step must be of `expectedKind`, if given. */
  async function answerActivity(id: string, answer: Answer, expectedKind?: Activity["kind"]) {
    if (id === confirmation?.id && expectedKind !== "form") {
      if (answer.approve) confirmation.approve();
      else confirmation.reject();
      return true;
    }
    const activity = activities.find((candidate) => candidate.id === id);
    if (!activity?.wait || (expectedKind && activity.kind !== expectedKind)) return false;
    return client.answer(activity.wait.id, answer);
  }

  return {
    items,
    latest: items.at(-1) ?? null,
    isAwaitingApproval: items.some(isAwaitingApproval),
    approve: (id: string) => answerActivity(id, { approve: true }, "confirmation"),
    reject: (id: string, reason?: string) => answerActivity(id, { approve: false, reason }),
    submitForm: (id: string, value: unknown) => answerActivity(id, { value }, "form"),
    clear: () => setClearedIds(new Set(activities.map(({ id }) => id))),
  };
}
