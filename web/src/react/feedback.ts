import { useMemo, useState } from "react";
import type { ViewfinderError } from "../common/errors.js";
import type { GiveFeedback } from "../protocol.js";
import { type HookOptions, useChatState } from "./chat.js";
import { useClient } from "./context.js";

/** Return the ratings by message id, and a function that submits one. */
export function useFeedback(options: HookOptions = {}) {
  const client = useClient(options.client);
  const messages = useChatState((state) => state.messages, options);
  const [isSubmitting, setIsSubmitting] = useState(false);
  const [error, setError] = useState<ViewfinderError | null>(null);
  const ratings = useMemo(
    () => Object.fromEntries(messages.flatMap(({ id, rating }) => (rating ? [[id, rating]] : []))),
    [messages],
  );

  /** Rate `feedback.message`, or else the last reply. Resolves with its id, or null on failure. */
  async function submitFeedback(feedback: GiveFeedback): Promise<string | null> {
    setIsSubmitting(true);
    setError(null);
    try {
      return await client.rate(feedback);
    } catch (requestError) {
      setError(requestError as ViewfinderError);
      return null;
    } finally {
      setIsSubmitting(false);
    }
  }

  return { ratings, submit: submitFeedback, isSubmitting, error };
}
