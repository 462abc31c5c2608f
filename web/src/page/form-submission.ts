/** Submits a form at most once. The server records each step in the conversation. */

import { getConversationPath } from "../common/paths.js";
import type { FormReply, FormStep } from "../protocol.js";
import type { PageTransport } from "./runtime.js";
import type { Values } from "./schema.js";

/** A URL to POST the values to, a function, or `"server"` for the server's own destination. */
export type SubmitTarget = string | ((values: Values) => unknown);

/** The target may have received the values, so the form must stay closed. */
class UnknownOutcomeError extends Error {
  constructor() {
    super("The form may have been submitted already, so it is not sent again.");
  }
}

/** Return the gateway path of the form `name` in the conversation `conversationId`. */
export function getFormPath(conversationId: string, name: string): string {
  return `${getConversationPath(conversationId)}/forms/${name}`;
}

/**
 * Send `values` to `target`, if the server grants the submission of the form at `formPath`.
 *
 * @returns The target's `result`. `granted` is false if the form had already been submitted.
 * @throws Error if the server or the target rejects the values, or the outcome is unknown.
 */
export async function submitValues(
  transport: PageTransport,
  formPath: string,
  target: SubmitTarget,
  values: Values,
): Promise<Pick<FormReply, "granted" | "result">> {
  const postStep = (step: FormStep["step"]) =>
    transport.request<FormReply>("POST", formPath, { step, values });

  const reply = await postStep(target === "server" ? "submit" : "begin");
  if (reply.error) throw new Error(reply.error);
  if (reply.status === "submitted") return reply;
  if (!reply.granted) throw new UnknownOutcomeError();
  let result: unknown;
  try {
    result = typeof target === "string" ? await postValues(target, values) : await target(values);
  } catch (error) {
    if (!(error instanceof UnknownOutcomeError)) await postStep("reopen");
    throw error;
  }
  // If this request is lost, the server still rejects a second submission.
  await postStep("done").catch(() => {});
  return { granted: true, result };
}

async function postValues(url: string, values: Values): Promise<unknown> {
  const response = await fetch(url, {
    method: "POST",
    credentials: "include",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(values),
  }).catch(() => {
    throw new UnknownOutcomeError();
  });
  // A proxy sends these after losing its connection to the app, which may have received the form.
  if (response.status === 502 || response.status === 504) throw new UnknownOutcomeError();
  if (!response.ok) throw new Error(`The form was refused with status ${response.status}.`);
  return response.json().catch(() => null);
}
