import { getToolLabel, toSentenceCase } from "../client/activity.js";
import { CardButtons } from "./card-buttons.js";
import { InlineMarkdown } from "./markdown.js";
import { useSettings } from "./settings.js";

export interface ApprovalProps {
  name: string;
  args: Record<string, unknown> | null;
  reason?: string | null;
  preview?: unknown;
  disabled?: boolean;
  onApprove: () => void;
  onReject: () => void;
}

const BIDI_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;

/** Asks whether a call may run. Arguments are shown in full and verbatim, never as Markdown. */
export function Approval(props: ApprovalProps) {
  const { name, args, reason, preview, disabled, onApprove, onReject } = props;
  const { labels, toolLabels } = useSettings();
  return (
    <fieldset className="vf-card vf-approval" aria-label={labels.approval}>
      <div>
        <div className="vf-note">{labels.approval}</div>
        <strong>
          <InlineMarkdown disableLinks text={getToolLabel(toolLabels || undefined, name, args)} />
        </strong>
      </div>
      {reason && <div>{reason}</div>}
      <dl>
        {Object.entries(args ?? {}).map(([argumentName, value]) => (
          <div key={argumentName}>
            <dt>{toSentenceCase(argumentName)}</dt>
            <dd>{formatValue(value)}</dd>
          </div>
        ))}
      </dl>
      {preview != null && <pre>{formatValue(preview)}</pre>}
      <CardButtons
        cancelLabel={labels.reject}
        confirmLabel={labels.approve}
        disabled={disabled}
        onCancel={onReject}
        onConfirm={onApprove}
      />
    </fieldset>
  );
}

/** Return `value` as text. Bidirectional controls are escaped, since they would reorder it. */
function formatValue(value: unknown): string {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return text.replace(BIDI_CONTROLS, (control) => `\\u${control.charCodeAt(0).toString(16)}`);
}
