// The timing of the selected run's model calls, tool calls, waits and sub-agents.

import { createBadge, createElement, createPanel, setChildren } from "./dom.js";
import { formatDuration } from "./format.js";
import { buildConversationUrl } from "./routes.js";

const TICKS_PER_PAGE = 8;
const SUCCESSFUL_OUTCOMES = ["ok", "done", "waiting"];
const PROVIDER_PREFIX_PATTERN = /^\w+:/;

/** Create the panel. Call `renderSelection` when the selected tick of `conversation` changes. */
export function createWaterfallPanel(conversation) {
  const panel = createPanel("Waterfall");
  const element = createElement("div.dock", panel.element);

  function renderSelection() {
    const { selectedTick } = conversation;
    const runTicks = conversation.ticks.filter((tick) => tick.run === selectedTick.run);
    const pageIndex = Math.floor((selectedTick.number - runTicks[0].number) / TICKS_PER_PAGE);
    const ticks = runTicks.slice(pageIndex * TICKS_PER_PAGE, (pageIndex + 1) * TICKS_PER_PAGE);
    const timeRange = getTimeRange(ticks.flatMap((tick) => tick.spans));

    setChildren(
      panel.subtitle,
      `run ${selectedTick.run}`,
      ticks.length < runTicks.length && `, ticks ${ticks[0].number} to ${ticks.at(-1).number}`,
      ` · ${formatDuration(timeRange.end - timeRange.start)}`,
    );
    const rows = ticks.flatMap((tick) =>
      tick.spans.map((span) => createSpanRow(conversation, { tick, span, timeRange })),
    );
    setChildren(panel.body, createElement("div.spans", rows));
    element.scrollTop = panel.body.querySelector(".current").offsetTop - element.clientHeight / 2;
  }

  return { element, renderSelection };
}

function getTimeRange(spans) {
  const { start } = spans[0];
  const end = spans.reduce((latest, span) => Math.max(latest, span.end ?? span.start), start);
  return { start, end };
}

function createSpanRow(conversation, { tick, span, timeRange }) {
  const hasFailed = span.outcome !== undefined && !SUCCESSFUL_OUTCOMES.includes(span.outcome);
  return createElement(
    tick === conversation.selectedTick ? "div.span.current" : "div.span",
    { onclick: () => conversation.selectTick(tick.number) },
    createElement("span.dim", span.kind === "model" && tick.number),
    createSpanLabel(span, conversation.info.agent),
    createElement("span.lane", createSpanBar(span, timeRange)),
    createElement("span", hasFailed && createBadge(span.outcome, "failed")),
    createElement("span.dim", span.end ? formatDuration(span.end - span.start) : "open"),
  );
}

function createSpanLabel({ kind, name, conversation: childId }, agent) {
  if (childId) {
    return createElement("a.title", { href: buildConversationUrl({ agent, id: childId }) }, name);
  }
  const label = kind === "model" ? name.replace(PROVIDER_PREFIX_PATTERN, "") : name;
  return createElement("span.title", label);
}

/** Create the bar of `span`. An open span extends to the end of `timeRange`. */
function createSpanBar(span, timeRange) {
  const totalSeconds = timeRange.end - timeRange.start || 1;
  const offsetSeconds = span.start - timeRange.start;
  const durationSeconds = (span.end ?? timeRange.end) - span.start;
  const style = {
    left: `${(100 * offsetSeconds) / totalSeconds}%`,
    width: `${(100 * durationSeconds) / totalSeconds}%`,
  };
  return createElement(`i.${span.kind}`, { style, title: span.kind });
}
