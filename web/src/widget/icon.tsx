import { type ButtonHTMLAttributes, useState } from "react";
import { useLabels } from "./settings.js";

const ICON_PATHS = {
  send: "M12 19V5m-6 6 6-6 6 6",
  down: "M12 5v14m-6-6 6 6 6-6",
  stop: "M8 8h8v8H8z",
  plus: "M12 5v14M5 12h14",
  close: "m6 6 12 12M18 6 6 18",
  check: "m5 13 4 4L19 7",
  dash: "M6 12h12",
  clock: "M12 7v5l3 2m6-2a9 9 0 1 1-18 0 9 9 0 0 1 18 0",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  thumb: "M7 10v10H3V10h4l4-7c2 0 3 1.5 2.5 3.5L13 9h6a2 2 0 0 1 2 2.5l-2 7a2 2 0 0 1-2 1.5H7",
  paperclip: "m20 12-8 8a5 5 0 0 1-7-7l8-8a3 3 0 0 1 5 5l-8 8a1.4 1.4 0 0 1-2-2l7-7",
  pen: "m4 20 1-5L16 4l4 4L9 19z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  chat: "M4 5h16v12H9l-5 4z",
};

export type IconName = keyof typeof ICON_PATHS;

const COPIED_LABEL_DURATION_MS = 1500;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className="vf-icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={ICON_PATHS[name]} />
    </svg>
  );
}

interface IconButtonProps extends ButtonHTMLAttributes<HTMLButtonElement> {
  icon: IconName;
  /** The accessible name and the tooltip. */
  label: string;
}

export function IconButton({ icon, label, className = "", ...buttonProps }: IconButtonProps) {
  return (
    <button
      type="button"
      className={`vf-tool ${className}`}
      aria-label={label}
      title={label}
      {...buttonProps}
    >
      <Icon name={icon} />
    </button>
  );
}

export function CopyButton({ text }: { text: string }) {
  const labels = useLabels();
  const [isCopied, setIsCopied] = useState(false);

  async function copyText() {
    await navigator.clipboard.writeText(text);
    setIsCopied(true);
    setTimeout(() => setIsCopied(false), COPIED_LABEL_DURATION_MS);
  }

  // The Clipboard API exists only in secure contexts.
  if (globalThis.isSecureContext === false) return null;
  const label = isCopied ? labels.copied : labels.copy;
  return <IconButton icon={isCopied ? "check" : "copy"} label={label} onClick={copyText} />;
}
