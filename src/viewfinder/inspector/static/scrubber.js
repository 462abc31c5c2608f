// The tick selector: a chart of all ticks with a cursor, a run menu and a legend.

import { createSwatch } from "./components.js";
import { createElement, setChildren } from "./dom.js";
import { formatCompact, truncateText } from "./format.js";
import { drawTickChart, getMaxRequestTokens } from "./tick-chart.js";

const MAX_TICK_WIDTH = 64;
const MIN_CURSOR_WIDTH = 2;
const MAX_RUN_TITLE_LENGTH = 60;
const PRIMARY_BUTTON = 1;

const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

/** Create the scrubber. Call `renderOutline` and `renderSelection` when `conversation` changes. */
export function createScrubber(conversation) {
  const canvas = createElement("canvas");
  const cursor = createElement("div.cursor");
  // The slider is invisible. It makes the chart focusable and accessible.
  const slider = createElement("input", {
    type: "range",
    min: 1,
    "aria-label": "Tick",
    oninput: () => conversation.selectTick(slider.valueAsNumber),
  });
  const pointerHandlers = { onpointerdown: startDrag, onpointermove: selectTickAtPointer };
  const track = createElement("div.track", pointerHandlers, canvas, cursor, slider);
  const scaleLabel = createElement("span");
  const axis = createElement("div.axis.dim", scaleLabel, createElement("span", "cached %"));
  const runMenu = createElement("select", { "aria-label": "Run", onchange: selectRunFromMenu });
  const element = createElement(
    "section.scrubber",
    createElement("div.metadata.dim", runMenu, renderLegend()),
    createElement("div.row", axis, track),
  );
  const optionsByRunNumber = new Map();
  let trackWidth = 0;

  function getTickWidth() {
    return Math.min(trackWidth / conversation.ticks.length, MAX_TICK_WIDTH);
  }

  function startDrag(event) {
    track.setPointerCapture(event.pointerId);
    selectTickAtPointer(event);
  }

  function selectTickAtPointer(event) {
    if (event.buttons !== PRIMARY_BUTTON) return;
    conversation.selectTick(Math.floor(event.offsetX / getTickWidth()) + 1);
  }

  function selectRunFromMenu() {
    const runNumber = runMenu.selectedIndex + 1;
    const firstTick = conversation.ticks.find((tick) => tick.run >= runNumber);
    if (firstTick) conversation.selectTick(firstTick.number);
    // A run that called no model has no tick, so the menu may have to revert.
    renderSelection();
  }

  function renderChart() {
    const { ticks } = conversation;
    const maxTokens = getMaxRequestTokens(ticks);
    setChildren(scaleLabel, `${formatCompact(maxTokens)} tokens`);
    drawTickChart(canvas, { ticks, maxTokens, width: trackWidth, tickWidth: getTickWidth() });
  }

  function renderRunOption(run) {
    let option = optionsByRunNumber.get(run.number);
    if (!option) {
      option = runMenu.appendChild(createElement("option"));
      optionsByRunNumber.set(run.number, option);
    }
    const label = formatRunLabel(run);
    if (option.text !== label) option.text = label;
  }

  function renderOutline() {
    slider.max = conversation.ticks.length;
    for (const run of conversation.runs) renderRunOption(run);
    renderChart();
    renderSelection();
  }

  function renderSelection() {
    const tick = conversation.selectedTick;
    if (!tick) return;
    const tickWidth = getTickWidth();
    slider.value = tick.number;
    runMenu.selectedIndex = tick.run - 1;
    cursor.style.width = `${Math.max(tickWidth, MIN_CURSOR_WIDTH)}px`;
    cursor.style.transform = `translateX(${(tick.number - 1) * tickWidth}px)`;
  }

  const resizeObserver = new ResizeObserver(([{ contentRect }]) => {
    trackWidth = contentRect.width;
    renderChart();
    renderSelection();
  });
  resizeObserver.observe(track);
  // Assigning the property removes the previous scrubber's handler.
  darkSchemeQuery.onchange = renderChart;

  return { element, renderOutline, renderSelection };
}

function formatRunLabel({ number, status, title }) {
  const statusSuffix = status === "done" ? "" : ` (${status ?? "not finished"})`;
  return `Run ${number}${statusSuffix}: ${truncateText(title ?? "resumed", MAX_RUN_TITLE_LENGTH)}`;
}

function renderLegend() {
  return [
    createLegendEntry("--cached", "cached"),
    createLegendEntry("--uncached", "not cached"),
    createLegendEntry("--danger", "cache break"),
    createElement("span.grow"),
    createKeyHint("tick", ["←", "→"]),
    createKeyHint("run", ["[", "]"]),
    createKeyHint("break", ["p", "n"]),
  ];
}

function createLegendEntry(colorProperty, label) {
  return createElement("span.chip", createSwatch(`var(${colorProperty})`), label);
}

function createKeyHint(label, keys) {
  const keyElements = keys.map((key) => createElement("kbd", key));
  return createElement("span.key-hint", keyElements, label);
}
