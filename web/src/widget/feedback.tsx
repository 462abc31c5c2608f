import { useState } from "react";
import type { ViewfinderError } from "../common/errors.js";
import type { ChatMessage, GiveFeedback } from "../protocol.js";
import { useClient } from "../react/context.js";
import { CardButtons } from "./card-buttons.js";
import { IconButton } from "./icon.js";
import { type FeedbackOptions, getErrorLabel, useLabels } from "./settings.js";

const RATINGS = ["positive", "negative"] as const;
const REASONS = ["inaccurate", "incomplete", "information_not_found", "technical_issue"] as const;
const MAX_COMMENT_LENGTH = 5000;

export interface MessageFeedbackProps extends FeedbackOptions {
  message: ChatMessage;
}

/** Rating buttons for a reply. A rating is sent immediately; a negative one then asks for reasons. */
export function MessageFeedback(props: MessageFeedbackProps) {
  const { message, askWhy = true, onSubmit, onError } = props;
  const client = useClient();
  const labels = useLabels();
  const [isFormOpen, setIsFormOpen] = useState(false);
  const [statusText, setStatusText] = useState("");

  async function submitFeedback(fields: GiveFeedback) {
    const feedback = { ...fields, message: message.id };
    try {
      await client.rate(feedback);
    } catch (error) {
      setStatusText(getErrorLabel(error as ViewfinderError, labels));
      onError?.(error as ViewfinderError);
      return;
    }
    const isFromForm = !!feedback.reasons;
    setIsFormOpen(askWhy && !isFromForm && feedback.rating === "negative");
    setStatusText(isFromForm ? labels.thanks : "");
    onSubmit?.(feedback);
  }

  return (
    <>
      {RATINGS.map((rating) => (
        <IconButton
          key={rating}
          icon="thumb"
          className={`vf-${rating}`}
          label={labels[rating]}
          aria-pressed={message.rating === rating}
          onClick={() => submitFeedback({ rating })}
        />
      ))}
      {statusText && <span className="vf-note">{statusText}</span>}
      {isFormOpen && (
        <ReasonsForm onSubmit={submitFeedback} onCancel={() => setIsFormOpen(false)} />
      )}
    </>
  );
}

interface ReasonsFormProps {
  onSubmit: (feedback: GiveFeedback) => void;
  onCancel: () => void;
}

function ReasonsForm({ onSubmit, onCancel }: ReasonsFormProps) {
  const labels = useLabels();
  return (
    <form
      className="vf-card"
      onSubmit={(event) => {
        event.preventDefault();
        const formData = new FormData(event.currentTarget);
        const reasons = REASONS.filter((reason) => formData.has(reason));
        onSubmit({ rating: "negative", reasons, comment: `${formData.get("comment")}` });
      }}
    >
      <strong>{labels.why}</strong>
      <div className="vf-row">
        {REASONS.map((reason) => (
          <label key={reason} className="vf-chip">
            <input type="checkbox" name={reason} />
            {labels[reason]}
          </label>
        ))}
      </div>
      <label className="vf-field">
        {labels.comment}
        <textarea name="comment" maxLength={MAX_COMMENT_LENGTH} />
      </label>
      <CardButtons cancelLabel={labels.cancel} confirmLabel={labels.submit} onCancel={onCancel} />
    </form>
  );
}
