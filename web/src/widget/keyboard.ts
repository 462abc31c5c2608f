import type { KeyboardEvent as ReactKeyboardEvent } from "react";

/** Return the DOM event. React wraps it, while Preact passes it to handlers directly. */
export function getNativeEvent(event: ReactKeyboardEvent): KeyboardEvent {
  return event.nativeEvent ?? event;
}
