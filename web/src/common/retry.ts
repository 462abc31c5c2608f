import { type ApiError, NetworkError } from "./errors.js";

const BASE_BACKOFF_MS = 250;
const MAX_BACKOFF_MS = 10_000;
const DEFAULT_MAX_ATTEMPTS = 3;

/** Whether a request that failed with `error` might succeed if it is repeated. */
export function isTransientError(error: unknown): boolean {
  const { status } = error as ApiError;
  return status >= 500 || status === 429 || error instanceof NetworkError;
}

/** Wait with jitter, exponentially longer for each failure. The `online` event ends the wait. */
export function waitForBackoff(failureCount: number): Promise<void> {
  const maxDelayMs = Math.min(MAX_BACKOFF_MS, BASE_BACKOFF_MS * 2 ** failureCount);
  const delayMs = maxDelayMs * (0.5 + Math.random() / 2);
  return new Promise((resolve) => {
    function endWait() {
      globalThis.removeEventListener?.("online", endWait);
      resolve();
    }
    setTimeout(endWait, delayMs);
    globalThis.addEventListener?.("online", endWait);
  });
}

function shouldRetryByDefault(error: ApiError, attemptCount: number): boolean {
  return attemptCount < DEFAULT_MAX_ATTEMPTS && isTransientError(error);
}

/** Call the idempotent `sendRequest` until it succeeds, or `shouldRetry` rejects its error. */
export async function retryRequest<T>(
  sendRequest: () => Promise<T>,
  shouldRetry = shouldRetryByDefault,
): Promise<T> {
  for (let attemptCount = 1; ; attemptCount++) {
    try {
      return await sendRequest();
    } catch (error) {
      if (!shouldRetry(error as ApiError, attemptCount)) throw error;
    }
    await waitForBackoff(attemptCount);
  }
}
