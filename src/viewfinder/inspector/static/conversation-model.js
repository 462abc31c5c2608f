// The client-side state of one conversation.

import { ComponentPalette } from "./components.js";

/** The outline of a conversation, and its selected tick. Dispatches "select" when that changes. */
export class ConversationModel extends EventTarget {
  /** The API's `ConversationInfo`, or null until the first update. */
  info = null;
  /** The sequence number of the last event that the outline includes. */
  seq = 0;
  forkedFromId = null;
  runs = [];
  ticks = [];
  selectedTick = null;
  palette = new ComponentPalette();

  constructor({ agent, id }) {
    super();
    /** The query parameters that identify the conversation in an API request. */
    this.queryParameters = agent ? { agent, id } : { id };
  }

  /** Whether the last tick is selected, or none yet. The page then follows new ticks. */
  get isFollowingLatest() {
    return !this.selectedTick || this.selectedTick === this.ticks.at(-1);
  }

  /** Merge a response of the outline endpoint. A tick that changed becomes a new object. */
  applyOutlineUpdate(update) {
    this.info = update.info;
    this.seq = update.seq;
    this.forkedFromId = update.forked_from;
    for (const run of update.runs) this.runs[run.number - 1] = run;
    for (const tick of update.ticks) this.ticks[tick.number - 1] = tick;
  }

  /** Return the tick with `number`, which starts at 1, or undefined. */
  getTick(number) {
    return this.ticks[number - 1];
  }

  /** Select the tick with `number`, clamped to the valid range. */
  selectTick(number) {
    const tick = this.getTick(Math.min(Math.max(number, 1), this.ticks.length));
    if (!tick || tick === this.selectedTick) return;
    this.selectedTick = tick;
    this.dispatchEvent(new Event("select"));
  }
}
