// Cards for the parts of a request and for messages.

import { sendRequest } from "./api.js";
import { createComponentChip } from "./components.js";
import { createBadge, createElement, createExpandButton, downloadBlob } from "./dom.js";
import { formatEstimate } from "./format.js";
import { renderLongText } from "./text.js";

/** The media types that are shown inline. SVG is excluded, because it can contain scripts. */
const INLINE_IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export function createCard(labels, ...children) {
  const header = createElement("header", labels);
  return createElement("article.card", header, createElement("div.text", children));
}

/** Create the card of a request's `part`. `content`, if given, replaces the part's own content. */
export function createPartCard(conversation, part, { badge, content } = {}) {
  const { palette } = conversation;
  const labels = [
    badge,
    createElement("b", getPartLabel(part)),
    createElement("code", part.content.name),
    part.content.is_error && createBadge("error", "failed"),
    createElement("span.grow"),
    createComponentChip(palette, part.source),
    formatEstimate(part.tokens),
  ];
  const card = createCard(labels, content ?? renderPartContent(conversation, part));
  card.style.borderLeftColor = palette.getColor(part.source);
  card.classList.toggle("superseded", part.kind === "superseded");
  return card;
}

function getPartLabel({ kind, content }) {
  if (kind !== "message") return kind;
  return content.role === "tool" ? "result" : content.role;
}

function renderPartContent(conversation, { kind, content }) {
  switch (kind) {
    case "system":
      return renderLongText(content);
    case "tool":
      return [
        renderLongText(content.description),
        createExpandButton("Show schema", () =>
          createElement("div.dim", JSON.stringify(content.parameters, null, 2)),
        ),
      ];
    default:
      return renderMessageContent(conversation, content);
  }
}

/** Return one element for each part of `message`. */
export function renderMessageContent(conversation, message) {
  const parts = message.parts ?? [];
  return parts.map((part) => createElement("div", renderMessagePart(conversation, part)));
}

function renderMessagePart(conversation, part) {
  switch (part.type) {
    case "text":
      return renderLongText(part.text);
    case "reasoning": {
      const text = renderLongText(part.text ?? "(hidden)");
      return createElement("span.dim", createBadge("reasoning"), text);
    }
    case "tool_call": {
      const argumentText = part.invalid ?? JSON.stringify(part.arguments ?? {});
      return [createElement("span.key", part.name), "(", renderLongText(argumentText), ")"];
    }
    case "media":
      return renderMedia(conversation, part);
    default:
      return createElement("span.dim", renderLongText(JSON.stringify(part.provider)));
  }
}

/** A URL is shown as text and never fetched. A stored file is fetched on a click. */
function renderMedia(conversation, { media_type: mediaType, blob: hash, url, name }) {
  async function fetchFile() {
    const response = await sendRequest("file", { ...conversation.queryParameters, hash });
    return response.blob();
  }

  async function loadImage() {
    const src = URL.createObjectURL(await fetchFile());
    const alt = name ?? mediaType;
    return createElement("img", { src, alt, onload: () => URL.revokeObjectURL(src) });
  }

  async function downloadFile() {
    downloadBlob(await fetchFile(), name ?? hash);
  }

  const labels = [createBadge(mediaType), name];
  if (!hash) return [labels, url];
  if (INLINE_IMAGE_TYPES.includes(mediaType))
    return [labels, createExpandButton("Show", loadImage)];
  return [labels, createExpandButton("Download", downloadFile)];
}
