// Formats numbers, durations and values as text.

const SECONDS_PER_MINUTE = 60;
const SECONDS_PER_HOUR = 3600;
const SECONDS_PER_DAY = 86_400;
const MAX_PREVIEW_LENGTH = 120;

const integerFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const compactFormat = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumFractionDigits: 1,
});

export function formatInteger(number) {
  return integerFormat.format(number);
}

/** Format `number` with a unit suffix, as in "1.2K". */
export function formatCompact(number) {
  return compactFormat.format(number);
}

/** Format a number that no provider counted. The page marks every such number with "≈". */
export function formatEstimate(number) {
  return `≈${formatInteger(number)}`;
}

/** Format `count` with the singular or plural of `noun`, as in "2 ticks". */
export function formatQuantity(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(part, total) {
  return `${total ? Math.round((100 * part) / total) : 0}%`;
}

export function formatDollars(amount) {
  if (amount >= 1) return `$${amount.toFixed(2)}`;
  if (amount >= 0.01) return `$${amount.toFixed(3)}`;
  return `$${amount.toFixed(5)}`;
}

export function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < SECONDS_PER_MINUTE) return `${seconds.toFixed(1)} s`;
  if (seconds < SECONDS_PER_HOUR) return `${Math.round(seconds / SECONDS_PER_MINUTE)} min`;
  if (seconds < SECONDS_PER_DAY) return `${Math.round(seconds / SECONDS_PER_HOUR)} h`;
  return `${Math.round(seconds / SECONDS_PER_DAY)} d`;
}

/** Format the time since `timestamp`, which is in Unix seconds. */
export function formatAge(timestamp) {
  const seconds = Date.now() / 1000 - timestamp;
  return seconds < SECONDS_PER_MINUTE ? "now" : formatDuration(seconds);
}

export function truncateText(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
}

/** Return the start of `value` as JSON. */
export function formatJsonPreview(value) {
  return truncateText(JSON.stringify(value) ?? "", MAX_PREVIEW_LENGTH);
}
