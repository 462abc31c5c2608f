import { type KeyboardEvent, useEffect, useRef, useState } from "react";
import { isWithdrawable } from "../client/state.js";
import { readStorage, writeStorage } from "../common/storage.js";
import { useChatState } from "../react/chat.js";
import { useClient } from "../react/context.js";
import { useStore } from "../react/page.js";
import { ChatWidget, type ChatWidgetProps } from "./chat.js";
import { IconButton } from "./icon.js";
import { INPUT_SELECTOR } from "./input.js";
import { getNativeEvent } from "./keyboard.js";
import { DEFAULT_LABELS } from "./labels.js";
import { adoptStyles } from "./styles.js";

const IS_OPEN_STORAGE_KEY = "viewfinder:open";

/** The chat behind a button in the window's corner. It opens when the user must answer a wait. */
export function FloatingChat(props: ChatWidgetProps) {
  const client = useClient(props.client);
  const rootRef = useRef<HTMLDivElement>(null);
  const [isOpen, setIsOpen] = useState(false);
  const waitId = useChatState(
    ({ pending }) => pending.find((wait) => wait.kind !== "page" && !isWithdrawable(wait))?.id,
    props,
  );
  const confirmation = useStore(client.page.confirmation);
  const promptId = confirmation?.id ?? waitId;
  useEffect(() => {
    adoptStyles(rootRef.current);
    if (promptId || readStorage("sessionStorage", IS_OPEN_STORAGE_KEY)) setIsOpen(true);
  }, [promptId]);

  function toggleChat(shouldOpen: boolean) {
    setIsOpen(shouldOpen);
    writeStorage("sessionStorage", IS_OPEN_STORAGE_KEY, shouldOpen);
    const selector = shouldOpen ? INPUT_SELECTOR : ".vf-launcher";
    requestAnimationFrame(() => rootRef.current?.querySelector<HTMLElement>(selector)?.focus());
  }

  function handleKeyDown(event: KeyboardEvent) {
    if (event.key === "Escape" && !getNativeEvent(event).isComposing) toggleChat(false);
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: Escape bubbles from the controls inside.
    <div
      ref={rootRef}
      className="vf-floating"
      data-open={isOpen}
      data-theme={props.theme}
      onKeyDown={handleKeyDown}
    >
      <ChatWidget {...props} onClose={() => toggleChat(false)} />
      <IconButton
        icon="chat"
        className="vf-launcher vf-round vf-primary"
        label={props.labels?.open ?? DEFAULT_LABELS.open}
        onClick={() => toggleChat(true)}
      />
    </div>
  );
}
