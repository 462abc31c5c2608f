const POLL_INTERVAL_MS = 25;

/** Resolve after `delayMs`. */
export function waitForDelay(delayMs: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, delayMs));
}

/** Poll until `condition` is truthy. Resolves, and does not reject, when `timeoutMs` elapses. */
export async function waitUntil(condition: () => unknown, timeoutMs: number): Promise<void> {
  const deadline = Date.now() + timeoutMs;
  while (!condition() && Date.now() < deadline) await waitForDelay(POLL_INTERVAL_MS);
}
