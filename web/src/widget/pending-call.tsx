import { getToolLabel } from "../client/activity.js";
import type { OpenWait } from "../protocol.js";
import { InlineMarkdown } from "./markdown.js";
import { useSettings } from "./settings.js";

interface PendingCallProps {
  wait: OpenWait;
  disabled: boolean;
  onWithdraw: () => void;
}

/** A detached wait that someone else must answer, with a button that withdraws it. */
export function PendingCall({ wait, disabled, onWithdraw }: PendingCallProps) {
  const { labels, toolLabels } = useSettings();
  const label = getToolLabel(toolLabels || undefined, wait.name, wait.arguments);
  return (
    <fieldset className="vf-card vf-pending" aria-label={`${labels.pending}: ${label}`}>
      <div className="vf-row">
        <div className="vf-grow">
          <strong>
            <InlineMarkdown disableLinks text={label} />
          </strong>
          <div className="vf-note">{labels.waiting}</div>
        </div>
        <button type="button" className="vf-button" disabled={disabled} onClick={onWithdraw}>
          {labels.withdraw}
        </button>
      </div>
    </fieldset>
  );
}
