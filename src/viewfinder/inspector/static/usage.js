// Reads and sums token counts. The API omits a count that is 0.

/** Sum `getValue(item)` over `items`, treating a missing value as 0. */
export function sumValues(items, getValue) {
  return items.reduce((total, item) => total + (getValue(item) ?? 0), 0);
}

/** Return the provider's count of the input tokens of `tick`, or 0 if it has none. */
export function getInputTokens(tick) {
  return tick.usage?.input_tokens ?? 0;
}

/** Return how many input tokens of `tick` the provider read from its cache. */
export function getCachedTokens(tick) {
  return tick.usage?.cache_read_tokens ?? 0;
}
