// Keyboard navigation between ticks, runs and cache breaks.

const SHIFT_STEP = 10;

/** Move the selection if the keydown `event` is a navigation key. */
export function handleNavigationKey(conversation, event) {
  const isTyping = event.target.matches("input:not([type=range]), select");
  // Control with Alt is AltGr, which types brackets on many keyboard layouts.
  const isShortcut = event.metaKey || event.ctrlKey !== event.altKey;
  if (!conversation.selectedTick || isTyping || isShortcut) return;
  const targetNumber = getTargetTickNumber(conversation, event);
  if (targetNumber === null) return;
  event.preventDefault();
  conversation.selectTick(targetNumber);
}

/** Return the number of the tick that a key moves to, or null if it is not a navigation key. */
function getTargetTickNumber(conversation, { key, shiftKey }) {
  const { ticks, selectedTick } = conversation;
  const { number, run } = selectedTick;
  const step = shiftKey ? SHIFT_STEP : 1;
  switch (key) {
    case "ArrowLeft":
      return number - step;
    case "ArrowRight":
      return number + step;
    case "Home":
      return 1;
    case "End":
      return ticks.length;
    case "[": {
      // From the first tick of a run, this moves to the start of the previous run.
      const targetRun = conversation.getTick(number - 1)?.run ?? run;
      return ticks.find((tick) => tick.run === targetRun).number;
    }
    case "]":
      return ticks.find((tick) => tick.run > run)?.number ?? number;
    case "p":
      return ticks.findLast((tick) => tick.blame && tick.number < number)?.number ?? number;
    case "n":
      return ticks.find((tick) => tick.blame && tick.number > number)?.number ?? number;
    default:
      return null;
  }
}
