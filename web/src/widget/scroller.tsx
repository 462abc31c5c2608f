import { type ReactNode, useCallback, useEffect, useRef, useState } from "react";
import { useChatState } from "../react/chat.js";
import { IconButton } from "./icon.js";
import { useLabels } from "./settings.js";

/** Within this distance of the bottom, the scroller counts as being at the bottom. */
const BOTTOM_THRESHOLD_PX = 40;

/** Stays scrolled to the bottom as its content grows, unless the user has scrolled up. */
export function Scroller({ children }: { children: ReactNode }) {
  const labels = useLabels();
  const viewportRef = useRef<HTMLDivElement>(null);
  const scrollState = useRef({ isPinned: true, scrollTop: 0 });
  const [isScrolledUp, setIsScrolledUp] = useState(false);
  const lastSendingId = useChatState((state) => state.sending.at(-1)?.id);

  const pinToBottom = useCallback(() => {
    scrollState.current.isPinned = true;
    setIsScrolledUp(false);
    viewportRef.current?.scrollTo?.(0, viewportRef.current.scrollHeight);
  }, []);

  useEffect(() => {
    if (lastSendingId) pinToBottom();
  }, [lastSendingId, pinToBottom]);

  useEffect(() => {
    if (!globalThis.ResizeObserver) return;
    const observer = new ResizeObserver(() => {
      if (scrollState.current.isPinned) pinToBottom();
    });
    for (const element of [viewportRef.current, viewportRef.current?.firstElementChild]) {
      if (element) observer.observe(element);
    }
    return () => observer.disconnect();
  }, [pinToBottom]);

  function handleScroll({ scrollTop, scrollHeight, clientHeight }: HTMLElement) {
    const previous = scrollState.current;
    const isAtBottom = scrollHeight - scrollTop - clientHeight < BOTTOM_THRESHOLD_PX;
    // Growing content also moves the bottom away, so only scrolling up unpins.
    const isPinned = isAtBottom || (previous.isPinned && scrollTop >= previous.scrollTop);
    scrollState.current = { isPinned, scrollTop };
    setIsScrolledUp(!isPinned);
  }

  return (
    <div className="vf-body">
      <div
        ref={viewportRef}
        className="vf-scroll"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: a scrollable element must be focusable.
        tabIndex={0}
        onScroll={(event) => handleScroll(event.currentTarget)}
      >
        <div className="vf-thread">{children}</div>
      </div>
      {isScrolledUp && (
        <IconButton icon="down" className="vf-jump" label={labels.latest} onClick={pinToBottom} />
      )}
    </div>
  );
}
