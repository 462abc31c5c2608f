import type { ReactNode } from "react";
import { suppressErrors } from "../common/callbacks.js";

/** The base for relative URLs. It is a constant, so that a server parses them like a browser. */
const PLACEHOLDER_ORIGIN = "https://here.invalid";
const SAFE_PROTOCOL = /^(https?|mailto|tel):$/;

/** Parse `href`. Returns undefined if it is invalid, or its scheme could run code or open an app. */
export function parseSafeUrl(href: string): URL | undefined {
  const url = suppressErrors(() => new URL(href, PLACEHOLDER_ORIGIN));
  return url && SAFE_PROTOCOL.test(url.protocol) ? url : undefined;
}

/** A link to an untrusted `href`, from a model or a tool. An unsafe one renders as plain text. */
export function Link({ href, children }: { href?: string | null; children: ReactNode }): ReactNode {
  const url = href && parseSafeUrl(href);
  if (!url) return children;
  const isRelative = url.origin === PLACEHOLDER_ORIGIN;
  return (
    <a href={href} target={isRelative ? undefined : "_blank"} rel="noopener noreferrer">
      {children}
    </a>
  );
}
