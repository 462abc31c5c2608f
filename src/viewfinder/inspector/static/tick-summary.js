// The metrics and alerts of the selected tick.

import { describeCacheBreak, renderBlamedComponent } from "./cache-breaks.js";
import { createAlert, createElement } from "./dom.js";
import {
  formatDollars,
  formatDuration,
  formatEstimate,
  formatInteger,
  formatPercent,
} from "./format.js";
import { getCachedTokens, getInputTokens } from "./usage.js";

/** Return the number, model, duration, tokens, cost and time of the selected tick. */
export function renderTickSummary({ selectedTick: tick, ticks }) {
  const [modelSpan] = tick.spans;
  return [
    createMetric(`Tick ${formatInteger(tick.number)}`, `of ${formatInteger(ticks.length)}`),
    createElement("code", tick.model),
    modelSpan.end && createElement("span", formatDuration(modelSpan.end - modelSpan.start)),
    renderTokenMetrics(tick),
    tick.cost != null && createElement("b", formatDollars(tick.cost)),
    createElement("time.dim", new Date(modelSpan.start * 1000).toLocaleString()),
  ];
}

function renderTokenMetrics(tick) {
  const inputTokens = getInputTokens(tick);
  if (inputTokens === 0) return createMetric(formatEstimate(tick.estimate), "in, estimated");
  return [
    createMetric(formatInteger(inputTokens), "in"),
    createMetric(formatPercent(getCachedTokens(tick), inputTokens), "cached"),
    createMetric(formatInteger(tick.usage.output_tokens ?? 0), "out"),
  ];
}

function createMetric(value, label) {
  return createElement("span", createElement("b", value), ` ${label}`);
}

/** Return the selected tick's cache status, and alerts for an altered request or missing reply. */
export function renderTickAlerts(conversation) {
  const tick = conversation.selectedTick;
  return [
    createCacheAlert(tick),
    tick.altered &&
      createAlert(
        "waiting",
        "Middleware altered this request",
        "What is shown is the request as it was laid out, before that change.",
      ),
    !tick.usage && createAlert("failed", "No reply", describeMissingReply(conversation, tick)),
  ];
}

function createCacheAlert(tick) {
  if (tick.blame) {
    const component = renderBlamedComponent(tick.blame);
    return createAlert("break", "Cache break", component, " ", describeCacheBreak(tick));
  }
  const description =
    tick.number === 1
      ? "This is the first request."
      : "This request begins with the whole of the one before.";
  return createAlert("neutral", "No cache break", description);
}

function describeMissingReply(conversation, tick) {
  // The outcome of a run applies only to its last tick.
  const isLastTickOfRun = conversation.getTick(tick.number + 1)?.run !== tick.run;
  const run = isLastTickOfRun ? conversation.runs[tick.run - 1] : null;
  if (run?.status === "aborted") return "The run was aborted.";
  return run?.failure?.message ?? "It was refused or cut short.";
}
