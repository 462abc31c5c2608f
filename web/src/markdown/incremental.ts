import { type Block, parseBlocks } from "./blocks.js";

const BLOCKS_PER_GROUP = 32;
/** The two lines after a block determine where it ends, and the last line may be incomplete. */
const LOOKAHEAD_LINE_COUNT = 2;

const AFTER_LINE_ENDING = /(?<=\n|\r(?!\n))/;
const BOM_OR_LINE_ENDING = /^\uFEFF|\r?\n?$/g;

/** Parses a streamed text repeatedly, without parsing a finished block twice. */
export class IncrementalParser {
  #previousText = "";
  /** The offset in the text at which the first unfinished block starts. */
  #offset = 0;
  #fullGroups: Block[][] = [];
  /** The finished blocks that do not fill a group yet. */
  #finishedBlocks: Block[] = [];

  /**
   * Return the blocks of `text` in groups. While each `text` extends the previous one, finished
   * blocks and full groups keep their identity, so React does not render them again.
   */
  parseText(text: string): Block[][] {
    if (text.slice(0, this.#previousText.length) !== this.#previousText) this.#resetState();
    this.#previousText = text;

    const rawLines = text.slice(this.#offset).split(AFTER_LINE_ENDING);
    const blocks = parseBlocks(rawLines.map((line) => line.replace(BOM_OR_LINE_ENDING, "")));
    const firstUnfinished = blocks.findLast(
      ({ lineIndex }) => lineIndex < rawLines.length - LOOKAHEAD_LINE_COUNT,
    );
    if (firstUnfinished) {
      this.#offset += rawLines.slice(0, firstUnfinished.lineIndex).join("").length;
      for (const block of blocks.splice(0, blocks.indexOf(firstUnfinished))) {
        this.#addFinishedBlock(block);
      }
    }
    return [...this.#fullGroups, [...this.#finishedBlocks, ...blocks]];
  }

  #addFinishedBlock(block: Block): void {
    this.#finishedBlocks.push(block);
    if (this.#finishedBlocks.length === BLOCKS_PER_GROUP) {
      this.#fullGroups.push(this.#finishedBlocks);
      this.#finishedBlocks = [];
    }
  }

  #resetState(): void {
    this.#offset = 0;
    this.#fullGroups = [];
    this.#finishedBlocks = [];
  }
}
