// Draws the scrubber's chart. From the top: cache break markers, token bars, and the cached share.

import { getCachedTokens, getInputTokens } from "./usage.js";

// All sizes are in CSS pixels.
const MARKER_HEIGHT = 4;
const MARKER_ROW_HEIGHT = 9;
const BAR_ROW_HEIGHT = 56;
const ROW_GAP = 6;
const LINE_ROW_HEIGHT = 22;
const LINE_ROW_PADDING = 2;
const LINE_WIDTH = 1.25;
const BAR_BASELINE = MARKER_ROW_HEIGHT + BAR_ROW_HEIGHT;
const CHART_HEIGHT = BAR_BASELINE + ROW_GAP + LINE_ROW_HEIGHT;
const MAX_GAPLESS_TICK_WIDTH = 5;

/** Return the size of the largest request of `ticks`, which is at least 1. */
export function getMaxRequestTokens(ticks) {
  return ticks.reduce((maximum, tick) => Math.max(maximum, getRequestTokens(tick)), 1);
}

/** Resize `canvas` to `width`, and draw `ticks`. A bar of `maxTokens` has the full height. */
export function drawTickChart(canvas, { ticks, maxTokens, width, tickWidth }) {
  canvas.width = width * devicePixelRatio;
  canvas.height = CHART_HEIGHT * devicePixelRatio;
  const context = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const chart = { context, ticks, tickWidth };

  drawBars(chart, {
    color: style.getPropertyValue("--uncached"),
    baseline: BAR_BASELINE,
    getHeight: (tick) => Math.max((BAR_ROW_HEIGHT * getRequestTokens(tick)) / maxTokens, 1),
  });
  drawBars(chart, {
    color: style.getPropertyValue("--cached"),
    baseline: BAR_BASELINE,
    getHeight: (tick) => (BAR_ROW_HEIGHT * getCachedTokens(tick)) / maxTokens,
  });
  drawBars(chart, {
    color: style.getPropertyValue("--danger"),
    baseline: MARKER_HEIGHT,
    getHeight: (tick) => (tick.blame ? MARKER_HEIGHT : 0),
  });
  drawCachedShareLine(chart, {
    color: style.getPropertyValue("--accent"),
    backgroundColor: style.getPropertyValue("--surface"),
  });
}

function drawBars({ context, ticks, tickWidth }, { color, baseline, getHeight }) {
  const gap = tickWidth > MAX_GAPLESS_TICK_WIDTH ? 1 : 0;
  context.fillStyle = color;
  for (const [index, tick] of ticks.entries()) {
    const height = getHeight(tick);
    const left = toDevicePixels(index * tickWidth + gap);
    const right = toDevicePixels((index + 1) * tickWidth - gap);
    const top = toDevicePixels(baseline - height);
    context.fillRect(left, top, Math.max(right - left, 1), toDevicePixels(height));
  }
}

function drawCachedShareLine({ context, ticks, tickWidth }, { color, backgroundColor }) {
  context.fillStyle = backgroundColor;
  context.fillRect(
    0,
    toDevicePixels(CHART_HEIGHT - LINE_ROW_HEIGHT),
    toDevicePixels(ticks.length * tickWidth),
    toDevicePixels(LINE_ROW_HEIGHT),
  );

  const baseline = CHART_HEIGHT - LINE_ROW_PADDING;
  const maxHeight = LINE_ROW_HEIGHT - 2 * LINE_ROW_PADDING;
  context.strokeStyle = color;
  context.lineWidth = LINE_WIDTH * devicePixelRatio;
  context.lineJoin = "round";
  for (const [index, tick] of ticks.entries()) {
    const cachedShare = Math.min(getCachedTokens(tick) / (getRequestTokens(tick) || 1), 1);
    const y = toDevicePixels(baseline - maxHeight * cachedShare);
    context.lineTo(toDevicePixels(index * tickWidth), y);
    context.lineTo(toDevicePixels((index + 1) * tickWidth), y);
  }
  context.stroke();
}

function getRequestTokens(tick) {
  return getInputTokens(tick) || tick.estimate;
}

function toDevicePixels(cssPixels) {
  return Math.round(cssPixels * devicePixelRatio);
}
