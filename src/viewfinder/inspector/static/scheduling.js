// Polling, and coalescing of repeated asynchronous work.

/**
 * Call `callback` now, and again `intervalMs` after each call settles. Calls are skipped while the
 * page is hidden, and stop once `element` is no longer in the document.
 */
export async function startPolling(element, intervalMs, callback) {
  async function pollOnce() {
    if (!element.isConnected) return;
    if (!document.hidden) await callback();
    setTimeout(pollOnce, intervalMs);
  }

  await callback();
  setTimeout(pollOnce, intervalMs);
}

/**
 * Wrap the async function `task` so that it never runs concurrently. Any number of calls during a
 * run cause one more run.
 */
export function coalesceCalls(task) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
