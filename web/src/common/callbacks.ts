/** A function that reverses a registration or a subscription. */
export type Cleanup = () => void;

/** Return a function that calls each of `cleanups` in order. */
export function combineCleanups(cleanups: readonly Cleanup[]): Cleanup {
  return () => {
    for (const cleanup of cleanups) cleanup();
  };
}

/** Return the result of `callback`, or undefined if it throws. */
export function suppressErrors<T>(callback: () => T): T | undefined {
  try {
    return callback();
  } catch {
    return undefined;
  }
}
