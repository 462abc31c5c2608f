// Renders long text and line diffs, with their remainder behind a button.

import { createElement, createExpandButton } from "./dom.js";
import { formatInteger } from "./format.js";

const PREVIEW_LENGTH = 1200;
const MAX_UNTRUNCATED_LENGTH = 1800;
const MAX_BMP_CODE_POINT = 0xffff;
const DIFF_PAGE_SIZE = 200;
const TAGS_BY_SIGN = { "-": "del", "+": "ins" };

/** Return `text`, or if it is long, its start and a button that shows the rest. */
export function renderLongText(text) {
  if (text.length <= MAX_UNTRUNCATED_LENGTH) return text;
  const wouldSplitSurrogatePair = text.codePointAt(PREVIEW_LENGTH - 1) > MAX_BMP_CODE_POINT;
  const splitIndex = wouldSplitSurrogatePair ? PREVIEW_LENGTH + 1 : PREVIEW_LENGTH;
  const label = `Show ${formatInteger(text.length - splitIndex)} more characters`;
  return [text.slice(0, splitIndex), createExpandButton(label, () => text.slice(splitIndex))];
}

/** Render one page of `lines` from `startIndex`. Each line starts with "-", "+" or " ". */
export function renderDiffLines(lines, startIndex = 0) {
  const endIndex = Math.min(startIndex + DIFF_PAGE_SIZE, lines.length);
  const elements = [];
  for (let index = startIndex; index < endIndex; index++) {
    elements.push(createDiffLine(lines, index));
  }
  const remainingCount = lines.length - endIndex;
  if (remainingCount > 0) {
    const label = `Show more lines (${formatInteger(remainingCount)})`;
    elements.push(createExpandButton(label, () => renderDiffLines(lines, endIndex)));
  }
  return elements;
}

function createDiffLine(lines, index) {
  const sign = lines[index][0];
  const text = lines[index].slice(1);
  const otherText = findPairedLine(lines, index)?.slice(1);
  const content = otherText ? highlightChangedWords(text, otherText) : renderLongText(text);
  return createElement(TAGS_BY_SIGN[sign] ?? "div", content);
}

/** If the line at `index` is part of a one-for-one replacement, return the other line of it. */
function findPairedLine(lines, index) {
  const isRemoval = lines[index][0] === "-";
  const removalIndex = isRemoval ? index : index - 1;
  const [before, removal, addition, after] = [-1, 0, 1, 2].map(
    (offset) => lines[removalIndex + offset]?.[0],
  );
  const isPair = before !== "-" && removal === "-" && addition === "+" && after !== "+";
  if (!isPair) return null;
  return isRemoval ? lines[index + 1] : lines[index - 1];
}

/** Render `text`, marking the words between its common prefix and suffix with `otherText`. */
function highlightChangedWords(text, otherText) {
  const words = splitWords(text);
  const otherWords = splitWords(otherText);
  const maxCommonLength = Math.min(words.length, otherWords.length);
  let prefixLength = 0;
  while (prefixLength < maxCommonLength && words[prefixLength] === otherWords[prefixLength]) {
    prefixLength++;
  }
  let suffixLength = 0;
  while (
    prefixLength + suffixLength < maxCommonLength &&
    words.at(-1 - suffixLength) === otherWords.at(-1 - suffixLength)
  ) {
    suffixLength++;
  }
  const suffixStart = words.length - suffixLength;
  return [
    renderWords(words.slice(0, prefixLength)),
    createElement("mark", renderWords(words.slice(prefixLength, suffixStart))),
    renderWords(words.slice(suffixStart)),
  ];
}

/** Split `text` after each whitespace character, so that joining the words restores it. */
function splitWords(text) {
  return text.split(/(?<=\s)/);
}

function renderWords(words) {
  return renderLongText(words.join(""));
}
