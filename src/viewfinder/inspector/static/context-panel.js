// The tokens and cost of a request, by component.

import { createComponentChip } from "./components.js";
import { createElement, createNote, createPanel, setChildren } from "./dom.js";
import {
  formatCompact,
  formatDollars,
  formatEstimate,
  formatInteger,
  formatPercent,
} from "./format.js";
import { getInputTokens, sumValues } from "./usage.js";

/** Create the panel. Call `renderTick` with each tick and its detail from the API. */
export function createContextPanel({ palette }) {
  const { element, subtitle, body } = createPanel("Context window");

  function renderTick(tick, { shares }) {
    const totals = {
      estimatedTokens: sumValues(shares, (share) => share.tokens),
      countedTokens: getInputTokens(tick),
      hasCost: shares.some((share) => share.cost !== null),
    };
    const groups = [...Map.groupBy(shares, (share) => share.source).values()];
    const segments = groups.flat().map((share) => createBarSegment(palette, share));
    const rows = groups.map((group) => createComponentRows(palette, group, totals));
    setChildren(subtitle, renderUtilization(totals, tick.window));
    setChildren(
      body,
      createElement("div.share-bar", segments),
      createElement("table", createHeaderRow(totals), rows),
      createTotalsNote(totals),
    );
  }

  return { element, renderTick };
}

function renderUtilization({ estimatedTokens, countedTokens }, windowSize) {
  const tokens = countedTokens || estimatedTokens;
  const tokenText = countedTokens ? formatInteger(tokens) : formatEstimate(tokens);
  if (!windowSize) return `${tokenText} tokens`;
  const gaugeFill = createElement("i", { style: { width: `${(100 * tokens) / windowSize}%` } });
  return [
    createElement("span.gauge", gaugeFill),
    `${tokenText} of ${formatCompact(windowSize)} tokens (${formatPercent(tokens, windowSize)})`,
  ];
}

function createBarSegment(palette, { source, kind, tokens }) {
  return createElement(kind === "superseded" ? "i.superseded" : "i", {
    style: { flexGrow: tokens, backgroundColor: palette.getColor(source) },
    title: `${source}, ${kind}: ${formatEstimate(tokens)} tokens`,
  });
}

function createHeaderRow({ hasCost }) {
  const titles = ["Component", "Tokens", "Share", "Cached"];
  if (hasCost) titles.push("Cost");
  const cells = titles.map((title) => createElement("th", title));
  return createElement("tr.dim", cells);
}

/** Create the row of one component's `shares`, and a sub-row for each if there are several. */
function createComponentRows(palette, shares, totals) {
  const chip = createComponentChip(palette, shares[0].source);
  const cells = createMetricCells(shares, totals);
  if (shares.length === 1) {
    const kindLabel = createElement("span.dim", ` ${shares[0].kind}`);
    return [createElement("tr", createElement("th", chip, kindLabel), cells)];
  }
  const subRows = shares.map((share) =>
    createElement(
      "tr.sub-row",
      createElement("th", share.kind),
      createMetricCells([share], totals),
    ),
  );
  return [createElement("tr", createElement("th", chip), cells), ...subRows];
}

function createMetricCells(shares, { estimatedTokens, countedTokens, hasCost }) {
  const tokens = sumValues(shares, (share) => share.tokens);
  const cachedTokens = sumValues(shares, (share) => share.cached);
  const cost = sumValues(shares, (share) => share.cost);
  return [
    createElement("td", formatEstimate(tokens)),
    createElement("td", formatPercent(tokens, estimatedTokens)),
    createElement("td", countedTokens ? formatPercent(cachedTokens, tokens) : "–"),
    hasCost && createElement("td", `≈${formatDollars(cost)}`),
  ];
}

function createTotalsNote({ estimatedTokens, countedTokens }) {
  return createNote(
    `These are estimates, ${formatEstimate(estimatedTokens)} tokens in all.`,
    countedTokens > 0 && ` The provider counted ${formatInteger(countedTokens)}.`,
  );
}
