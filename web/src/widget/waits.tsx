import { type ReactNode, useState } from "react";
import { toSentenceCase } from "../client/activity.js";
import type { Answer } from "../client/client.js";
import { isWithdrawable } from "../client/state.js";
import type { FormRequest, OpenWait } from "../protocol.js";
import { useChatState } from "../react/chat.js";
import { useClient } from "../react/context.js";
import { useConfirmation } from "../react/page.js";
import { Approval } from "./approval.js";
import { SchemaForm } from "./form.js";
import { PendingCall } from "./pending-call.js";
import { useLabels } from "./settings.js";

/** Renders a wait in place of the widget. Return undefined to use the widget's default. */
export type RenderWait = (wait: OpenWait, answer: (answer: Answer) => void) => ReactNode;

/** The open approvals, forms and questions, and the page's pending confirmation. */
export function Waits({ renderWait }: { renderWait?: RenderWait }) {
  const pending = useChatState((state) => state.pending);
  const confirmation = useConfirmation();
  return (
    <>
      {pending
        .filter((wait) => wait.kind !== "page")
        .map((wait) => (
          <WaitCard key={wait.id} wait={wait} renderWait={renderWait} />
        ))}
      {confirmation && (
        <Approval
          key={confirmation.id}
          name={confirmation.name}
          args={confirmation.params}
          onApprove={confirmation.approve}
          onReject={confirmation.reject}
        />
      )}
    </>
  );
}

function WaitCard({ wait, renderWait }: { wait: OpenWait; renderWait?: RenderWait }) {
  const client = useClient();
  const labels = useLabels();
  const [disabled, setDisabled] = useState(false);

  async function submitAnswer(answer: Answer) {
    setDisabled(true);
    const isAccepted = await client.answer(wait.id, answer);
    setDisabled(isAccepted);
  }
  const rejectWait = () => submitAnswer({ approve: false });

  const customCard = renderWait?.(wait, submitAnswer);
  if (customCard !== undefined) return customCard;

  if (isWithdrawable(wait)) {
    return <PendingCall wait={wait} disabled={disabled} onWithdraw={rejectWait} />;
  }

  // `Object` makes null and primitive data safe to destructure.
  switch (wait.can_answer && wait.kind) {
    case "approval": {
      const { reason, preview } = Object(wait.data);
      return (
        <Approval
          name={wait.name}
          args={wait.arguments}
          reason={reason}
          preview={preview}
          disabled={disabled}
          onApprove={() => submitAnswer({ approve: true })}
          onReject={rejectWait}
        />
      );
    }
    case "form": {
      const { name, description, schema, values, error } = wait.data as FormRequest;
      return (
        <SchemaForm
          title={description || toSentenceCase(name)}
          schema={schema}
          values={values}
          error={error}
          disabled={disabled}
          onSubmit={(value) => submitAnswer({ value })}
          onCancel={rejectWait}
        />
      );
    }
    case "question": {
      const { text = wait.data, options } = Object(wait.data);
      const field = { title: labels.answer, enum: Array.isArray(options) ? options : undefined };
      return (
        <SchemaForm
          title={typeof text === "string" ? text : toSentenceCase(wait.name)}
          schema={{ properties: { value: field }, required: ["value"] }}
          disabled={disabled}
          onSubmit={({ value }) => submitAnswer({ value })}
          onCancel={rejectWait}
        />
      );
    }
    default:
      return <div className="vf-card vf-note">{labels.waiting}</div>;
  }
}
