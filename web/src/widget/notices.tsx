import { StreamError, type ViewfinderError } from "../common/errors.js";
import { useChatState } from "../react/chat.js";
import { useClient } from "../react/context.js";
import { useStore } from "../react/page.js";
import { IconButton } from "./icon.js";
import { getErrorLabel, useLabels } from "./settings.js";

/** Alerts for errors of the connection, the run and the page. */
export function Notices() {
  const client = useClient();
  const labels = useLabels();
  const error = useChatState((state) => state.error);
  const connection = useChatState((state) => state.id && state.connection);
  const pageProblem = useStore(client.page.problem);
  return (
    <div role="alert">
      {error && <ErrorNotice error={error} isDisconnected={connection === "closed"} />}
      {!error && connection === "reconnecting" && (
        <div className="vf-alert vf-quiet">{labels.reconnecting}</div>
      )}
      {pageProblem && <div className="vf-alert">{pageProblem}</div>}
    </div>
  );
}

interface ErrorNoticeProps {
  error: ViewfinderError;
  isDisconnected: boolean;
}

/** A failed run or a closed connection has a Retry button. Any other error can be dismissed. */
function ErrorNotice({ error, isDisconnected }: ErrorNoticeProps) {
  const client = useClient();
  const labels = useLabels();
  const hasRunFailed = error instanceof StreamError;
  return (
    <div className="vf-alert">
      <span className="vf-grow">{getErrorLabel(error, labels)}</span>
      {hasRunFailed || isDisconnected ? (
        <button
          type="button"
          className="vf-button"
          onClick={() => (hasRunFailed ? client.resume() : client.reconnect())}
        >
          {labels.retry}
        </button>
      ) : (
        <IconButton icon="close" label={labels.dismiss} onClick={() => client.clearError()} />
      )}
    </div>
  );
}
